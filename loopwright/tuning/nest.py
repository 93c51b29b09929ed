"""Tunes one nest: ranks, measures in batches, and confirms the winner."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median

from loopwright.analysis.nests import Found
from loopwright.backends.c import Rewrite, render
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.race import CONFIRMING, PLAYOFF, SCREENING
from loopwright.measure.sizes import Values
from loopwright.measure.target import Target
from loopwright.measure.toolchain import OutOfTime
from loopwright.measure.verdict import Verdict
from loopwright.model.analytic import AnalyticRanker
from loopwright.transform.schedule import Schedule
from loopwright.transform.space import Space
from loopwright.tuning.explain import structural_refusals
from loopwright.tuning.observer import Observer
from loopwright.tuning.opening import reported
from loopwright.tuning.request import Options
from loopwright.tuning.result import Candidate, LoopReport, Measurement
from loopwright.tuning.search import Search

MIN_GAIN = 1.05  # code placement alone moves a timing by a few per cent
_BATCH = 8
_FIRST_GUESS = 0.4  # seconds to build a variant
_CONFIRMATION = 10  # what one costs at the least, in samples of the original
_SURE_GAIN = 1.03  # what the whole interval must exceed
_FINALISTS = 4
_CLOSE, _TIE = 1.1, 1.03  # the shortest patch this close to the best is a finalist; and then it wins
_SURVEY_SHARE, _SURVEY_SECONDS, _EXPLORE_SECONDS = 0.1, 3.0, 0.4
_GRACE, _LONG_BUDGET = 0.08, 600.0
_NOTHING_LEGAL = "no transformation is legal here"
_LISTED = 20  # candidates that were only predicted


@dataclass(frozen=True, slots=True)
class Tuned:
    report: LoopReport
    rewrite: Rewrite | None = None


def untuned(found: Found, reason: str) -> Tuned:
    refusals = tuple(map(reported, found.refusals))
    return Tuned(LoopReport(found.function, found.line, found.label, refusals, reason=reason))


class NestTuner:
    def __init__(
        self, found: Found, nest: Nest, values: Values, target: Target, options: Options, observer: Observer
    ) -> None:
        self._found, self._options, self._observer = found, options, observer
        self._ranker = AnalyticRanker(nest, values, target)
        self._search = Search(Space(nest, options.space, target.vector_bytes), self._ranker, options)
        self._rewrites: dict[Schedule, Rewrite] = {}
        self.cut_short = False  # the budget ended the search

    def _written(self, schedule: Schedule) -> Rewrite | None:
        if schedule not in self._rewrites:
            try:
                self._rewrites[schedule] = render(self._search.space.nest(schedule))
            except Refusal:
                self._search.discard(schedule)
        return self._rewrites.get(schedule)

    def _variant(self, schedule: Schedule) -> Variant:
        return Variant(self._rewrites[schedule].text, self._search.space.nest(schedule).reassociated)

    def predict(self, deadline: float) -> Tuned:
        search = self._search
        search.survey(min(deadline, time.monotonic() + _SURVEY_SECONDS))
        best = next((schedule for schedule in search.ranking() if self._written(schedule)), None)
        if best is None:
            return self._keep(_NOTHING_LEGAL)
        if search.predicted[best] <= self._options.threshold:
            return self._keep(self._unpromising())
        return self._recommend(best, None)

    def measure(
        self, bench: Bench, recorded: Sequence[Measurement], deadline: float, progress: Callable[[str], None]
    ) -> Tuned:
        search, mode = self._search, self._options.mode
        started = time.monotonic()
        allowed = deadline - started
        search.observe(measurement for measurement in recorded if not measurement.confirmation)
        if mode != "exhaustive":
            share = _SURVEY_SHARE if mode == "search" else 3 * _SURVEY_SHARE
            search.survey(started + min(share * allowed, _SURVEY_SECONDS))
        each = _FIRST_GUESS + 2 * bench.track.sample_cost  # seconds for one variant, as of the last batch
        while True:
            now, best, sample = time.monotonic(), search.best, bench.track.sample_cost
            # Time is kept back for the playoff and the confirmation.
            final = sample * (PLAYOFF.least + CONFIRMING.least) * (1 + min(_FINALISTS / best, 2)) + each
            stop = deadline - min(final, allowed / 3)
            room = (stop - now - SCREENING.least * sample) / each
            room = room if search.results else max(room, 2)
            batch = (
                search.propose(int(min(room, _BATCH)), min(now + _EXPLORE_SECONDS, stop)) if room >= 1 else []
            )
            if not batch:
                self.cut_short = room < 1
                break
            progress(f"{len(search.results)} variants measured, best {best:.2f}x")
            batch = [schedule for schedule in batch if self._written(schedule)]
            # The first batch may take longer, since without it there is nothing to confirm.
            until = stop if search.results else (stop + deadline) / 2
            verdicts = bench.measure([self._variant(schedule) for schedule in batch], until)
            search.observe(self._record(batch, verdicts, confirmation=False))
            if None in verdicts:
                self.cut_short = True
                break
            each = max(time.monotonic() - now - SCREENING.least * sample, 0.01) / max(len(batch), 1)
        progress("confirming the best variant")
        # A search is wasted unless its winner is confirmed, so that may run a little over.
        return self._decide(bench, deadline, _GRACE * min(self._options.seconds, _LONG_BUDGET))

    def _record(
        self, batch: Sequence[Schedule], verdicts: Sequence[Verdict | None], confirmation: bool
    ) -> list[Measurement]:
        found, predicted = self._found, self._search.predicted
        measurements = [
            Measurement(
                found.function,
                found.line,
                found.label,
                str(schedule),
                predicted=predicted[schedule],
                confirmation=confirmation,
                **asdict(verdict),
            )
            for schedule, verdict in zip(batch, verdicts, strict=True)
            if verdict is not None
        ]
        for measurement in measurements:
            self._observer.measured(measurement)
        return measurements

    def _decide(self, bench: Bench, deadline: float, grace: float) -> Tuned:
        search = self._search
        if not search.results:
            if self.cut_short:
                return self._keep("the budget ended before any variant was measured; raise --budget")
            return self._keep(self._unpromising() if search.predicted else _NOTHING_LEGAL)
        gaining = [s for s in search.leaders() if search.measured(s) > MIN_GAIN and self._written(s)]
        if not gaining:
            return self._keep(
                f"none of the {len(search.results)} variants measured is faster beyond the noise"
            )
        # The confirmation comes first where there is not time for both.
        spare = deadline - time.monotonic() - _CONFIRMATION * bench.track.sample_cost
        hurried = spare < PLAYOFF.least * bench.track.sample_cost
        winner = gaining[0] if hurried else self._play_off(bench, gaining, time.monotonic() + spare)
        try:
            failure = bench.verify(self._variant(winner), deadline + grace)
            (verdict,) = (
                [failure] if failure else bench.retime([self._variant(winner)], CONFIRMING, deadline, grace)
            )
        except OutOfTime:
            verdict = None
        if verdict is None or 0 < len(verdict.samples) < SCREENING.least:
            return self._keep("the budget ended before the best variant could be confirmed; raise --budget")
        search.observe(self._record([winner], [verdict], confirmation=True))
        if verdict.speedup is None or verdict.interval is None:
            return self._keep(f"the best variant failed its last check: {verdict.detail}")
        if verdict.speedup < MIN_GAIN or verdict.interval[0] < _SURE_GAIN:
            return self._keep("timed again, the best variant showed no gain beyond the noise")
        return self._recommend(winner, verdict.speedup)

    def _play_off(self, bench: Bench, gaining: list[Schedule], deadline: float) -> Schedule:
        """Each batch had its own baseline, so the leaders meet once more before one is chosen."""
        search = self._search
        least = {schedule: min(search.results[schedule].samples, default=math.inf) for schedule in gaining}
        pairs = zip(sorted(gaining, key=least.__getitem__), gaining, strict=True)
        ranked = list(dict.fromkeys(schedule for pair in pairs for schedule in pair))
        close = (schedule for schedule in ranked if least[schedule] <= _CLOSE * least[ranked[0]])
        shortest = min(close, key=lambda schedule: len(self._rewrites[schedule].text))
        finalists = list(dict.fromkeys([ranked[0], shortest, *ranked]))[:_FINALISTS]
        if not finalists[1:]:
            return finalists[0]
        verdicts = bench.retime([self._variant(schedule) for schedule in finalists], PLAYOFF, deadline)
        search.observe(self._record(finalists, verdicts, confirmation=False))
        # Disturbance only ever adds time, so a variant's quickest sample counts as much as its usual one.
        seconds = {
            schedule: math.sqrt(median(verdict.samples) * min(least[schedule], *verdict.samples))
            for schedule, verdict in zip(finalists, verdicts, strict=True)
            if verdict and verdict.samples
        }
        tied = [schedule for schedule in seconds if seconds[schedule] <= _TIE * min(seconds.values())]
        return min(tied, key=lambda schedule: len(self._rewrites[schedule].text), default=finalists[0])

    def _unpromising(self) -> str:
        return f"no predicted speedup passes the threshold of {self._options.threshold:g}x"

    def _recommend(self, schedule: Schedule, speedup: float | None) -> Tuned:
        reasons = self._ranker.reasons(self._search.space.nest(schedule))
        listed = ", and ".join(filter(None, (", ".join(reasons[:-1]), *reasons[-1:])))
        reason = listed or "the compiler makes better code of this form"
        rewrite = self._rewrites[schedule]
        report = replace(
            self._report(reason, schedule), recommended=str(schedule), speedup=speedup, guards=rewrite.guards
        )
        return Tuned(report, rewrite)

    def _keep(self, reason: str) -> Tuned:
        return Tuned(
            replace(self._report(reason, None), speedup=None if self._options.mode == "static" else 1.0)
        )

    def _report(self, reason: str, winner: Schedule | None) -> LoopReport:
        search, found = self._search, self._found
        measured = sorted(search.results, key=lambda s: (s != winner, -search.measured(s)))
        predicted = [schedule for schedule in search.ranking() if schedule not in search.results]
        listed = [*measured, *predicted[: max(0, _LISTED - len(measured))]]
        candidates = [self._candidate(rank, schedule) for rank, schedule in enumerate(listed, 1)]
        refusals = tuple(map(reported, (*found.refusals, *structural_refusals(search.space.root))))
        return LoopReport(found.function, found.line, found.label, refusals, tuple(candidates), reason=reason)

    def _candidate(self, rank: int, schedule: Schedule) -> Candidate:
        result = self._search.results.get(schedule)
        if result is None:
            predicted = self._search.predicted[schedule]
            return Candidate(rank, str(schedule), predicted, None, None, "predicted", "proved", None)
        outcome = result.speedup, result.interval, result.status
        return Candidate(
            rank, str(schedule), result.predicted, *outcome, "proved", result.max_error, result.detail
        )
