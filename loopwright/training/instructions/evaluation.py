"""Leaves out each program in turn, and has llvm-mca judge every scheduler's orders of its blocks."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from loopwright.instructions.dependences import random_order
from loopwright.instructions.mca import Mca
from loopwright.instructions.problem import Partial, Problem
from loopwright.instructions.reordering import region
from loopwright.instructions.schedulers import CriticalPath, Preference, schedule
from loopwright.model.extra import learn_extra
from loopwright.training.instructions.dataset import Sample
from loopwright.training.instructions.learners import LEARNERS, learn
from loopwright.training.instructions.search import SMALL, Exhaustive, beam_search
from loopwright.training.instructions.training_samples import TrainingSamples

COMPILER, SEARCH = "compiler", "search"
Tally = Counter[str]


@dataclass(frozen=True, slots=True)
class Ratio:
    mean: float  # geometric, over the programs
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Row:
    """One scheduler's results, with no falling back to the compiler's order. Executions weight the cycles."""

    cycles: Mapping[str, int]  # for `relevant` blocks, which have a choice; `all`; `small`; and `unweighted`
    ratios: Mapping[str, Ratio]  # of those to the compiler's
    optimal_choices: float  # of the decisions in small blocks
    optimal_telling_choices: float  # of those among them in which some candidate is not optimal
    optimal_blocks: float  # of the small ones that have a choice
    agreement: float  # the share of blocks with a choice for which the simulator gives llvm-mca's cycles
    error: float  # the mean of its relative errors on those


def fold(training: TrainingSamples, left_out: str) -> dict[str, Tally]:
    """Judges each scheduler on one program, after training the learners on all the others."""
    others = [training.examples(name) for name in training.programs if name != left_out]
    preferences: dict[str, Preference] = {learner: learn(learner, others) for learner in LEARNERS}
    preferences["critical path"] = CriticalPath()
    return judge(training.samples(left_out), preferences, training.machine.mca)


def table(folds: Sequence[Mapping[str, Mapping[str, int]]]) -> dict[str, Row]:
    columns = {name: [Counter(each[name]) for each in folds] for name in folds[0]}
    return {name: _row(own, columns[COMPILER]) for name, own in columns.items()}


def judge(samples: Sequence[Sample], preferences: Mapping[str, Preference], mca: Mca) -> dict[str, Tally]:
    chance = random.Random(0)
    tallies: dict[str, Tally] = defaultdict(Counter)
    orders: dict[Problem, dict[str, list[int]]] = {}
    for problem, count in Counter(sample.problem for sample in samples).items():
        original = list(range(problem.size))
        if not problem.has_choice:
            orders[problem] = dict.fromkeys((SEARCH, *preferences, COMPILER, "random"), original)
            continue
        exhaustive = Exhaustive(problem) if problem.size <= SMALL else None
        orders[problem] = {
            SEARCH: exhaustive.order() if exhaustive else beam_search(problem),
            **{name: schedule(problem, preference) for name, preference in preferences.items()},
            COMPILER: original,
            "random": random_order(problem.before, chance),
        }
        if exhaustive:
            for name, order in orders[problem].items():
                tallies[name].update({key: count * each for key, each in _choices(exhaustive, order).items()})
    every = ((at, *order) for at, sample in enumerate(samples) for order in orders[sample.problem].values())
    asked = list(dict.fromkeys(every))
    regions = [region(samples[at].block, order) for at, *order in asked]
    judged = dict(zip(asked, mca.cycles(regions), strict=True))
    for at, sample in enumerate(samples):
        problem = sample.problem
        for name, order in orders[problem].items():
            cycles, tally = judged[at, *order], tallies[name]
            tally["unweighted"] += cycles
            tally["all"] += cycles * sample.executions
            tally["small"] += cycles * sample.executions * (problem.size <= SMALL)
            if problem.has_choice:
                tally["relevant"] += cycles * sample.executions
                error = abs(problem.cycles(order) - cycles)
                tally.update(
                    {"compared": 1, "agreed": int(not error), "error in ppm": error * 10**6 // cycles}
                )
    return dict(tallies)


def _choices(exhaustive: Exhaustive, order: Sequence[int]) -> Tally:
    """A choice is optimal if no other candidate could have led to a better schedule from there."""
    tally, partial = Counter({"blocks": 1}), Partial(exhaustive.problem)
    for chosen in order:
        if len(partial.available) > 1:
            outcomes = exhaustive.outcomes(partial)
            tally["choices"] += 1
            tally["telling"] += len(set(outcomes.values())) > 1
            tally["mistakes"] += outcomes[chosen] > min(outcomes.values())
        partial.take(chosen)
    tally["flawed"] = int(tally["mistakes"] > 0)
    return tally


def _row(own: Sequence[Tally], compiler: Sequence[Tally]) -> Row:
    total, columns = sum(own, Counter[str]()), ("relevant", "all", "small", "unweighted")
    ratios = {
        column: geometric(
            [each[column] / base[column] for each, base in zip(own, compiler, strict=True) if base[column]]
        )
        for column in columns
    }

    def share(part: str, whole: str) -> float:
        return total[part] / total[whole] if total[whole] else math.nan

    return Row(
        {column: total[column] for column in columns},
        ratios,
        1 - share("mistakes", "choices"),
        1 - share("mistakes", "telling"),
        1 - share("flawed", "blocks"),
        share("agreed", "compared"),
        share("error in ppm", "compared") / 10**6,
    )


def geometric(ratios: Sequence[float]) -> Ratio:
    """The geometric mean, with the 95% interval that Student's t gives for the mean of the logarithms."""
    if len(ratios) < 2:
        return Ratio(ratios[0] if ratios else math.nan, math.nan, math.nan)
    with learn_extra("a confidence interval"):
        from scipy import stats
    logarithms = np.log(ratios)
    half = stats.t.ppf(0.975, len(ratios) - 1) * stats.sem(logarithms)
    return Ratio(*(math.exp(logarithms.mean() + side * half) for side in (0, -1, 1)))
