"""Fills a state-action table: from sequences that are given, and by wandering in what was explored."""

import math
import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from loopwright.model.strategy.exploration import Exploration
from loopwright.model.strategy.table import INITIAL, Table
from loopwright.model.strategy.walk import MAX_STEPS, walk
from loopwright.transform.rules.abstraction import Abstraction

BEST, OTHER = 100.0, 1.0
# Costs within these factors do not tell which is the better: one port of a short call is timed roughly.
_TIE, _SIMULATED_TIE = 2.0, 1.1
_ROUNDS = 60
_WASTED_STATE, _FAILURE = 0.05, 3.0  # in the logarithm of a time
Step = tuple[Abstraction, str]


def teach(table: Table, sequence: Sequence[Step], reward: float) -> None:
    """One episode that ends in a final state. Its last step is updated first, so the reward reaches all."""
    following = INITIAL
    for state, action in reversed(sequence):
        table.update(state, action, reward, following)
        reward, following = 0.0, table.value(state, action)


class Map:
    """An exploration as one group's translator saw it: its final states are those that it took."""

    def __init__(self, exploration: Exploration, group: str, area_weight: float) -> None:
        self.visits, self._tie = exploration.visits, _SIMULATED_TIE if group == "fpga" else _TIE
        taken = [at for at, visit in enumerate(self.visits) if visit.accepted.get(group)]
        alike = {v.abstraction: v.costs[group].weighed(area_weight) for v in self.visits if group in v.costs}
        # Where nothing could be timed, every final state is as good as any other.
        self.costs = {at: alike.get(self.visits[at].abstraction, math.inf) if alike else 1.0 for at in taken}
        self.best = min(self.costs.values(), default=math.inf)
        self.ways: dict[int, list[Step]] = {0: []}
        waiting = deque([0])
        while waiting:
            if (at := waiting.popleft()) not in self.costs:
                for action, to in self.visits[at].moves:
                    if to not in self.ways:
                        waiting.append(to)
                    self.ways.setdefault(to, [*self.ways[at], (self.visits[at].abstraction, action)])
        self.open = [at for at in self.ways if at not in self.costs and self.visits[at].moves]

    @property
    def teaches(self) -> bool:
        return 0 not in self.costs and self.best < math.inf

    def reward(self, final: int) -> float:
        return BEST if self.costs[final] <= self._tie * self.best else OTHER

    def follow(self, table: Table) -> None:
        """Trains the table on the shortest sequence to each final state, the best last."""
        for final in sorted((at for at in self.costs if at in self.ways), key=self.reward):
            teach(table, self.ways[final], self.reward(final))

    def wander(self, table: Table, chance: random.Random) -> None:
        """Trains the table on one episode: from a random state by a random action, and then by the best."""
        at, steps = chance.choice(self.open), list[Step]()
        while at not in self.costs and self.visits[at].moves and len(steps) < MAX_STEPS:
            visit = self.visits[at]
            moves = chance.sample(visit.moves, len(visit.moves))
            action, at = max(moves, key=lambda m: table.value(visit.abstraction, m[0])) if steps else moves[0]
            steps.append((visit.abstraction, action))
        teach(table, steps, self.reward(at) if at in self.costs else 0.0)

    def loss(self, table: Table) -> float:
        """What the table's walk gives away against the best final state, and a little for each step."""
        names = sorted({action for visit in self.visits for action, _ in visit.moves})
        states = walk(_Recorded(self, 0), lambda state: table.preferences(state.abstraction, names))
        for seen, state in enumerate(islice(states, len(self.visits))):
            if state.identity in self.costs:
                regret = math.log(self.costs[state.identity] / self.best)
                return min(regret, _FAILURE / 2) + _WASTED_STATE * seen
        return _FAILURE


@dataclass(frozen=True, slots=True)
class _Recorded:
    whole: Map
    identity: int

    @property
    def abstraction(self) -> Abstraction:
        return self.whole.visits[self.identity].abstraction

    def moves(self, action: str) -> "Iterator[_Recorded]":
        return (
            _Recorded(self.whole, to) for own, to in self.whole.visits[self.identity].moves if own == action
        )


def learn_table(start: Table, maps: Sequence[tuple[Map, float]]) -> Table:
    """Each map has a weight, which is its chance of a turn in a round.

    At this learning rate a value is mostly its last few episodes, and programs that share a state disagree,
    so the table is the mean over the later rounds.
    """
    table, chance = Table(start.rows), random.Random(0)
    sums: dict[Abstraction, dict[str, list[float]]] = {}
    for done in range(_ROUNDS):
        for each, weight in chance.sample(maps, len(maps)):
            if each.teaches and chance.random() < weight:
                for _ in each.open:
                    each.wander(table, chance)
                each.follow(table)
        for state, row in table.rows.items() if done >= _ROUNDS // 3 else ():
            for action, value in row.items():
                sums.setdefault(state, {}).setdefault(action, []).append(value)
    return Table({s: {a: max(sum(v) / len(v), 0.001) for a, v in row.items()} for s, row in sums.items()})
