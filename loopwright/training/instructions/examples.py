"""Preferences for the learners: which of two candidates a teacher would schedule first."""

import base64
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.instructions import features
from loopwright.instructions.features import Floats
from loopwright.instructions.problem import Partial, Problem
from loopwright.training.instructions.dataset import Sample
from loopwright.training.instructions.search import SMALL, Exhaustive, beam_search

_WAYS = 3  # partial schedules of one length, of a small block
_LONGEST = 150  # instructions, of a block for the beam search
_LONG_INSTRUCTIONS = 3000  # of one program, that the beam search schedules
_DECISIONS, _ALTERNATIVES = 16, 4  # of one long block; and of one decision
_ARRAYS: dict[str, tuple[Any, tuple[int, ...]]] = {
    "triples": (np.int64, (9,)),
    "pairs": (np.float32, (2, len(features.FIXED) + len(features.CHANGING))),
    "regrets": (np.float32, ()),
    "long": (np.bool_, ()),
}


@dataclass(frozen=True, slots=True)
class Examples:
    """The training examples from one program."""

    classes: Counter[str]  # how often each was seen, in the order in which `triples` numbers them
    triples: NDArray[np.int64]  # of small blocks: odd, then four features of the better and of the worse
    pairs: Floats  # [pair, better or worse, feature]
    regrets: Floats  # the cycles that the worse one costs
    long: NDArray[np.bool_]  # whether the pair is from the beam search

    def to_json(self) -> dict[str, Any]:
        arrays = {name: base64.b64encode(getattr(self, name).tobytes()).decode() for name in _ARRAYS}
        return {"classes": self.classes, **arrays}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Examples":
        arrays = {
            name: np.frombuffer(base64.b64decode(stored[name]), kind).reshape(-1, *shape)
            for name, (kind, shape) in _ARRAYS.items()
        }
        return Examples(Counter(stored["classes"]), **arrays)


def examples(samples: Sequence[Sample], chance: random.Random) -> Examples:
    """A pair is taken only where one can lead to a better schedule than any that the other is known to."""
    problems = [each for each in dict.fromkeys(sample.problem for sample in samples) if each.has_choice]
    small = [each for each in problems if each.size <= SMALL]
    classes = Counter(features.class_name(timing) for problem in small for timing in problem.timings)
    numbers = {name: at for at, name in enumerate(classes)}
    triples, pairs, regrets, long = (list[Any]() for _ in _ARRAYS)
    for problem in (*small, *_some_long(problems, chance)):
        is_small, fixed = problem.size <= SMALL, features.fixed(problem)
        own = [numbers.get(features.class_name(timing), 0) for timing in problem.timings]
        decisions = Exhaustive(problem).decisions(_WAYS) if is_small else _departures(problem, chance)
        for partial, outcomes in decisions:
            candidates = partial.candidates()
            rich = np.hstack([fixed[candidates], features.changing(partial, candidates)])
            paper = features.paper(partial, candidates, own)
            for better, worse in _preferred(outcomes):
                first, second = candidates.index(better), candidates.index(worse)
                pairs.append(rich[[first, second]])
                regrets.append(outcomes[worse] - outcomes[better])
                long.append(not is_small)
                if is_small:
                    triples.append((len(partial.order) & 1, *paper[first], *paper[second]))
    lists = zip((triples, pairs, regrets, long), _ARRAYS.values(), strict=True)
    return Examples(classes, *(np.array(each, kind).reshape(-1, *shape) for each, (kind, shape) in lists))


def _preferred(outcomes: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    best = min(outcomes.values())
    better = (at for at in outcomes if outcomes[at] == best)
    return ((one, other) for one in better for other in outcomes if outcomes[other] > best)


def _some_long(problems: Sequence[Problem], chance: random.Random) -> Iterator[Problem]:
    long = [each for each in problems if SMALL < each.size <= _LONGEST]
    chance.shuffle(long)
    spent = 0
    for problem in long:
        if (spent := spent + problem.size) > _LONG_INSTRUCTIONS:
            return
        yield problem


def _departures(problem: Problem, chance: random.Random) -> Iterator[tuple[Partial, dict[int, int]]]:
    """Along the beam's best schedule, what it costs to bring another candidate forward."""
    order = beam_search(problem)
    cycles, partial = problem.cycles(order), Partial(problem)
    steps = set(chance.sample(range(problem.size), min(problem.size, _DECISIONS)))
    for step, chosen in enumerate(order):
        others = [at for at in partial.candidates() if at != chosen]
        if step in steps and others:
            outcomes = {chosen: cycles}
            for other in chance.sample(others, min(len(others), _ALTERNATIVES)):
                rest = (at for at in order[step:] if at != other)
                outcomes[other] = partial.core.copy().run([other, *rest])
            yield partial, outcomes
        partial.take(chosen)


def count_cells(programs: Sequence[Examples]) -> tuple[list[str], NDArray[np.int64], NDArray[np.int64]]:
    """The commonest classes; and the examples and counter-examples in each cell, one of both to a triple."""
    total = sum((each.classes for each in programs), Counter[str]())
    classes = [name for name, _ in total.most_common(features.CLASSES - 1)]
    positive, negative = np.zeros((2, features.CELLS), np.int64)
    for program in programs:
        rare = features.CLASSES - 1
        numbers = np.array(
            [classes.index(name) if name in classes else rare for name in program.classes], int
        )
        odd, better, worse = program.triples[:, 0], program.triples[:, 1:5], program.triples[:, 5:]
        for counts, first, second in ((positive, better, worse), (negative, worse, better)):
            signs = np.sign(second[:, 1:] - first[:, 1:]) + 1
            cells = np.ravel_multi_index(
                (odd, numbers[first[:, 0]], numbers[second[:, 0]], *signs.T), features.SHAPE
            )
            counts += np.bincount(cells, minlength=features.CELLS)
    return classes, positive, negative
