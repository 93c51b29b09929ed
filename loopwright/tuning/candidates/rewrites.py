"""Candidates that replace a nest with other C, which a bench builds, checks and times."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from loopwright.measure.bench import Bench, Variant
from loopwright.measure.timing.paired_timing import speedup
from loopwright.measure.timing.rounds import CONFIRMING, PLAYOFF, Rounds
from loopwright.measure.verdict import Verdict
from loopwright.tuning.candidate_kind import Kind
from loopwright.tuning.result import Measurement

WHOLE_LIMIT = 1.5  # of the budget: how far runs of a slow original may go over it
_WHOLE_ROUNDS = 0.25  # and how far those may that only narrow an interval
_WHOLE_SHARE = 0.6  # of a nest's time, at most, is kept back for whole calls; they may need more
_CONFIRMATION = 10  # what one costs at the least, in samples of the original
_PAIRED_RUNS = 10  # of the original: how long two variants may take against each other on whole calls
_LISTED_RUNS = 20  # and the budget of a listed variant


class Rewrites(Kind):
    def __init__(self, bench: Bench, budget: float) -> None:
        """`budget` is the job's, in seconds."""
        self.bench, self.folder, self._budget = bench, bench.folder, budget

    @abstractmethod
    def variant(self, name: str) -> Variant:
        """The code of a writable candidate."""

    def measure(self, names: Sequence[str], deadline: float) -> Sequence[Verdict | None]:
        return self.bench.measure(list(map(self.variant, names)), deadline)

    def retime(
        self, names: Sequence[str], rounds: Rounds, deadline: float, grace: float = 0.0
    ) -> Sequence[Verdict | None]:
        return self.bench.retime(list(map(self.variant, names)), rounds, deadline, grace)

    def _limit(self, deadline: float) -> float:
        return max(deadline, time.monotonic()) + WHOLE_LIMIT * self._budget

    def check(self, name: str, deadline: float, grace: float) -> Verdict | None:
        if self.bench.whole:
            return self.bench.check_whole(self.variant(name), self._limit(deadline))
        return self.bench.verify(self.variant(name), deadline + grace)

    def checked_error(self, name: str, screened: Measurement) -> float | None:
        return self.bench.whole_error(self.variant(name)) if self.bench.whole else screened.max_error

    def confirm(self, name: str, deadline: float, grace: float) -> Verdict | None:
        if self.bench.whole:
            due = deadline + _WHOLE_ROUNDS * self._budget
            return self.bench.confirm_whole(self.variant(name), due, self._limit(deadline))
        return super().confirm(name, deadline, grace)

    def last_timing(self, finalists: Sequence[str], deadline: float, grace: float) -> dict[str, float]:
        if not self.bench.whole:
            return {}
        variants = {name: self.variant(name) for name in finalists}
        timed = self.bench.time_whole(list(variants.values()), deadline + grace, self._limit(deadline))
        return {name: timed[variant] for name, variant in variants.items() if variant in timed}

    def length(self, name: str) -> int:
        return len(self.variant(name).text)

    @property
    def baseline_seconds(self) -> float:
        return self.bench.timer.pace_cost

    def kept_back(self, best: float, each: float, allowed: float) -> float:
        timer = self.bench.timer
        finalists = timer.sample_cost * min(self.finalists / best, 2)
        playoff = PLAYOFF.least * (timer.pace_cost + finalists) + each
        if self.bench.whole:
            return min(playoff + self.bench.whole.expense(best), _WHOLE_SHARE * allowed)
        return min(playoff + self.confirming_seconds(finalists), allowed / 3)

    def confirming_seconds(self, finalists: float) -> float:
        """The least time for a confirmation, if one sample of each finalist takes `finalists` in all."""
        return CONFIRMING.least * (self.bench.timer.sample_cost + finalists)

    def playoff_seconds(self, left: float) -> float:
        """The confirmation comes first where there is not time for both. Whole calls may run over."""
        needed = _CONFIRMATION * self.bench.timer.sample_cost
        spare = max(min(left - needed, 4 * needed), needed) if self.bench.whole else left - needed
        return spare if spare >= PLAYOFF.least * self.baseline_seconds else 0.0


class FixedVariants(Rewrites):
    """Variants that come from outside any search. They are measured whatever the job's budget."""

    def __init__(self, bench: Bench, variants: Mapping[str, Variant]) -> None:
        self.allowance = 5 + CONFIRMING.least * 3 * bench.timer.sample_cost  # seconds for one step
        super().__init__(bench, self.allowance + (_LISTED_RUNS * bench.whole.cost if bench.whole else 0))
        self._variants = variants

    def learn(self, result: Measurement) -> bool:
        return result.schedule in self._variants

    def variant(self, name: str) -> Variant:
        return self._variants[name]


class BatchVariants(FixedVariants):
    """Variants that another worker's search proposed, with its predictions."""

    def __init__(
        self,
        bench: Bench,
        variants: Mapping[str, Variant],
        predicted: Mapping[str, float | None],
        model: str | None,
    ) -> None:
        super().__init__(bench, variants)
        self._predicted, self._model = predicted, model

    def completed(self, result: Measurement) -> Measurement:
        return replace(result, predicted=self._predicted[result.schedule], model=self._model)


def gain_over(bench: Bench, first: Variant, second: Variant, deadline: float) -> float | None:
    """How much faster `first` is than `second`; 1.0 if the gain is in doubt, and None if it was not timed."""
    grace = 3 * PLAYOFF.least * bench.timer.sample_cost
    new, old = bench.retime([first, second], PLAYOFF, max(deadline, time.monotonic() + grace), grace)
    if not (new and old and len(new.samples) > 1 and len(old.samples) > 1):
        return None
    if bench.whole:
        limit = max(deadline, time.monotonic()) + _PAIRED_RUNS * bench.whole.cost + grace
        seconds = bench.time_whole([first, second], limit, limit)
        return seconds[second] / seconds[first] if len(seconds) == 2 else None
    ratio, (low, _) = speedup(old.samples, new.samples)
    return ratio if low > 1 else 1.0
