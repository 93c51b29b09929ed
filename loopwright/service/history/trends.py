"""Summaries of a user's history. Each reads a bounded number of rows, however many are stored."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median, quantiles

from loopwright.service.access.users import User
from loopwright.service.history.lookup import format_cursor, is_id, parse_cursor, require_target
from loopwright.store import measurements, outcomes
from loopwright.store.database import Database
from loopwright.store.outcomes import Outcome
from loopwright.store.selection import Selection
from loopwright.tuning.result import Measurement

SUMMARISED = 1000  # how many loops a summary covers
JUDGED = 500  # how many measurements a model's predictions are compared with
_COMPARED = 500
_NOISE_FROM = 50  # measurements
_LEAST_SAMPLES = 4  # a measurement with fewer samples shows no spread
_MOST_WORDS = 8
_MOST_GROUPS, _SMALLEST_GROUP = 16, 10
_STEP = re.compile(r"\b(\w+)\(")


@dataclass(frozen=True, slots=True)
class Loops:
    """Timed loops, newest first."""

    page: list[Outcome]
    summarised: list[Outcome]  # the page's loops, and older ones
    before: str | None  # the cursor of the next page; None on the last page
    searched_to: float | None  # the time of the oldest row read, if a search stopped before the end


@dataclass(frozen=True, slots=True)
class Transformation:
    name: str
    wins: int  # how many winning schedules have this step
    speedup: float  # the geometric mean of those schedules' speedups


@dataclass(frozen=True, slots=True)
class LoopTiming:
    latest: Outcome
    runs: int  # how often the loop was timed with the same target, compiler, setting and inputs


@dataclass(frozen=True, slots=True)
class Prediction:
    model: str  # the model's version
    schedule: str
    predicted: float
    measured: float


@dataclass(frozen=True, slots=True)
class Accuracy:
    model: str
    count: int
    error: float  # the factor by which a prediction is typically off
    direction: float  # the share of predictions that were right about gain or loss


class Trends:
    def __init__(self, database: Database, user: User) -> None:
        self._database, self._owner = database, user.confined_to

    def loops(
        self, selection: Selection, search: str = "", *, limit: int, before: str | None = None
    ) -> Loops:
        """Each word of `search` must be in the file's or function's name, the toolchain or the schedule."""
        words = search.split()[:_MOST_WORDS]
        with self._database.read() as connection:
            require_target(connection, selection.target)
            found, horizon = outcomes.search(
                connection, selection, self._owner, words, limit=SUMMARISED, before=parse_cursor(before)
            )
        rest = (found[limit - 1].created, found[limit - 1].number) if len(found) > limit else horizon
        searched_to = horizon[0] if horizon and len(found) < SUMMARISED else None
        return Loops(found[:limit], found, format_cursor(rest), searched_to)

    def compare_loop(self, job_id: str, position: int) -> list[LoopTiming]:
        """The owner's latest timing of a job's loop for each target, compiler, setting and inputs."""
        if not is_id(job_id):
            return []
        with self._database.read() as connection:
            found = outcomes.of_same_loop(connection, job_id, position, self._owner, _COMPARED)
        alike: dict[tuple[str, ...], list[Outcome]] = defaultdict(list)
        for each in found:
            alike[each.target, each.compiler, each.setting, each.inputs or ""].append(each)
        return [LoopTiming(runs[0], len(runs)) for _, runs in sorted(alike.items())]

    def predictions(self, target: str) -> list[Prediction]:
        """The predictions among the newest measurements. A winner counts once, though it is timed twice."""
        return [
            Prediction(each.model, each.schedule, each.predicted, each.speedup)
            for each in self._newest(target, JUDGED)
            if each.predicted and each.speedup and each.status in ("verified", "slower")
            if each.model and not each.confirmation
        ]

    def noise(self, target: str) -> float | None:
        """The usual spread of the originals' newest timings: the interquartile range over the median."""
        timings = (each.baseline_samples for each in self._newest(target, _NOISE_FROM))
        quartiles = (quantiles(each, n=4) for each in timings if len(each) >= _LEAST_SAMPLES)
        spreads = [(high - low) / middle for low, middle, high in quartiles if middle > 0]
        return median(spreads) if spreads else None

    def _newest(self, target: str, limit: int) -> list[Measurement]:
        with self._database.read() as connection:
            require_target(connection, target)
            found = measurements.search(connection, Selection(target), self._owner, limit=limit, before=None)
        return [stored.measurement for stored in found]


def winning_transformations(loops: Sequence[Outcome]) -> list[Transformation]:
    """The steps in the winning schedules, the commonest first."""
    speedups: dict[str, list[float]] = defaultdict(list)
    for loop in (loop for loop in loops if loop.speedup > 1):  # a port is delivered even if it is slower
        for name in set(_STEP.findall(loop.schedule or "")):
            speedups[name].append(loop.speedup)
    found = [Transformation(name, len(own), geometric_mean(own)) for name, own in speedups.items()]
    return sorted(found, key=lambda each: (-each.wins, -each.speedup, each.name))


def moving_average(loops: Sequence[Outcome]) -> list[tuple[float, float]]:
    """The mean time and speedup of consecutive groups of loops. Empty where the loops are few."""
    count = min(_MOST_GROUPS, len(loops) // _SMALLEST_GROUP)
    runs = (loops[at * len(loops) // count : (at + 1) * len(loops) // count] for at in range(count))
    return [(fmean(x.created for x in run), geometric_mean(x.speedup for x in run)) for run in runs]


def accuracies(predictions: Sequence[Prediction]) -> list[Accuracy]:
    by_model: dict[str, list[Prediction]] = defaultdict(list)
    for each in predictions:
        by_model[each.model].append(each)
    return [
        Accuracy(
            model,
            len(own),
            geometric_mean(
                max(each.predicted / each.measured, each.measured / each.predicted) for each in own
            ),
            sum((each.predicted > 1) == (each.measured > 1) for each in own) / len(own),
        )
        for model, own in by_model.items()
    ]
