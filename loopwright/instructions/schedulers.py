"""The greedy scheduler, and the preferences by which it chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loopwright.instructions import features
from loopwright.instructions.features import Floats
from loopwright.instructions.problem import Partial, Problem

Chooser = Callable[[Partial, Sequence[int]], int]


class Preference(Protocol):
    def chooser(self, problem: Problem) -> Chooser:
        """Picks one of several candidates; the earliest, where it prefers none."""


def schedule(problem: Problem, preference: Preference) -> list[int]:
    partial, choose = Partial(problem), preference.chooser(problem)
    while available := partial.available:
        partial.take(choose(partial, partial.candidates()) if len(available) > 1 else available[0])
    return partial.order


class CriticalPath:
    """The textbook list scheduler: of the instructions that can start soonest, it takes the longest path."""

    def chooser(self, problem: Problem) -> Chooser:
        ranks = problem.ranks
        return lambda partial, candidates: min(
            candidates, key=lambda at: (partial.core.earliest(at), ranks[at])
        )


@dataclass(frozen=True, slots=True, eq=False)
class Relation:
    """A preference over the five features. Their values are so few that a learner's answers are listed."""

    classes: Sequence[str]
    prefers: NDArray[np.bool_]  # for each cell, whether the first of the pair is the better

    def chooser(self, problem: Problem) -> Chooser:
        classes = features.classes_of(problem, self.classes)

        def choose(partial: Partial, candidates: Sequence[int]) -> int:
            seen, odd, best = features.paper(partial, candidates, classes), len(partial.order) & 1, 0
            for at in range(1, len(seen)):
                if self.prefers[features.cell(odd, seen[at], seen[best])]:
                    best = at
            return candidates[best]

        return choose


@dataclass(frozen=True, slots=True, eq=False)
class Scorer:
    """A network that scores each candidate by the richer features, so that its preference is transitive."""

    first: Floats  # a row for each of FIXED and then of CHANGING
    first_bias: Floats
    second: Floats
    second_bias: Floats
    output: Floats

    def chooser(self, problem: Problem) -> Chooser:
        split = len(features.FIXED)
        settled, weights = features.fixed(problem) @ self.first[:split] + self.first_bias, self.first[split:]

        def choose(partial: Partial, candidates: Sequence[int]) -> int:
            hidden = np.maximum(
                features.changing(partial, candidates) @ weights + settled.take(candidates, 0), 0
            )
            scores = (np.maximum(hidden @ self.second + self.second_bias, 0) @ self.output).tolist()
            least = max(scores) - _TIE
            return next(
                (at for at, score in zip(candidates, scores, strict=True) if score >= least), candidates[0]
            )

        return choose


_TIE = 1e-4  # equal candidates may be rounded differently in different rows of a product
