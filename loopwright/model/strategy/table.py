"""The state-action table of one kind of machine."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

from loopwright.transform.rules.abstraction import Abstraction

RATE, DISCOUNT, INITIAL = 0.5, 0.6, 1.0
_NEIGHBOURS = 5
_UNTRIED = 0.7  # the preference for an action that no state knows: above a detour's, which is DISCOUNT


class Table:
    def __init__(self, rows: Mapping[Abstraction, Mapping[str, float]] | None = None) -> None:
        self.rows = {state: dict(row) for state, row in (rows or {}).items()}

    def value(self, state: Abstraction, action: str) -> float:
        return self.rows.get(state, {}).get(action, INITIAL)

    def best(self, state: Abstraction) -> float:
        return max(self.rows.get(state, {}).values(), default=INITIAL)

    def update(self, state: Abstraction, action: str, reward: float, following: float) -> None:
        """`following` is the value of the next state and action; a final state's stays INITIAL."""
        old = self.value(state, action)
        self.rows.setdefault(state, {})[action] = old + RATE * (reward + DISCOUNT * following - old)

    def preferences(self, state: Abstraction, actions: Iterable[str]) -> dict[str, float]:
        """Each action's value as a share of the best one's, here or else in the nearest states that tried it.

        Shares carry over between states where values do not, since those fall with distance from the end.
        """
        distances = {other: _distance(state, other) for other in self.rows}
        found = {}
        for action in actions:
            known = (other for other, row in self.rows.items() if action in row)
            near = heapq.nsmallest(_NEIGHBOURS, known, key=distances.__getitem__)
            near = near[:1] if near and not distances[near[0]] else near
            weights = [1 / (1 + distances[other]) ** 2 for other in near]
            shares = (self.rows[other][action] / self.best(other) for other in near)
            total = sum(weight * share for weight, share in zip(weights, shares, strict=True))
            found[action] = total / sum(weights) if near else _UNTRIED
        return found


def _distance(one: Sequence[int], other: Sequence[int]) -> float:
    """Whether a function has any of something says more than how many."""
    return sum(
        (bool(a) != bool(b)) + min(abs(a - b), 3) / 3 for a, b in zip(one, other, strict=True) if a != b
    )
