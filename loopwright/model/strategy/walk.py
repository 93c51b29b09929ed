"""Follows a strategy from state to state, on real code or on a record of it."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import count
from typing import Protocol, Self, TypeVar

from loopwright.transform.rules.abstraction import Abstraction

MAX_STEPS = 12
_STEP = 0.02  # so that, of two ways that are liked alike, the longer waits
_OTHER_PLACE = 0.25  # for the same action on a later loop or variable


class State(Protocol):
    @property
    def abstraction(self) -> Abstraction: ...

    @property
    def identity(self) -> Hashable:
        """Equal for the same code, however it was reached."""

    def moves(self, action: str) -> Iterator[Self]:
        """What the action gives in each place where it applies, the outer loops first."""


S = TypeVar("S", bound=State)


def walk(start: S, preferences: Callable[[S], Mapping[str, float]]) -> Iterator[S]:
    """Yields the states after `start`, taking the best action that applies while that is as good as any.

    Where only poor ones are left, it goes back to the best that it passed over. Cycles are cut: no code comes
    twice, and no sequence returns to an abstraction that it has left.
    """
    order, seen = count(), {start.identity}
    waiting: list[tuple[float, int, Iterator[S], tuple[Abstraction, ...]]] = []

    def enter(state: S, doubt: float, behind: tuple[Abstraction, ...]) -> None:
        path = (*behind, state.abstraction)
        for action, share in preferences(state).items() if len(path) <= MAX_STEPS else ():
            own = doubt + _STEP - math.log(max(share, 1e-6))
            heapq.heappush(waiting, (own, next(order), state.moves(action), path))

    enter(start, 0.0, ())
    while waiting:
        doubt, _, moves, path = heapq.heappop(waiting)
        for state in moves:
            if state.identity in seen or (state.abstraction != path[-1] and state.abstraction in path):
                continue
            seen.add(state.identity)
            yield state
            heapq.heappush(waiting, (doubt + _OTHER_PLACE, next(order), moves, path))
            # What was gained by a step is not doubted again at each later one.
            enter(state, doubt / 2, path)
            break
