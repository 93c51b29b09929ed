"""Tunes one nest: ranks, measures in batches, and confirms the winner."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from loopwright.analysis.nests import Found
from loopwright.backends.c import Rewrite, render
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.measure.bench import CONFIRMING, Bench, Rounds, Variant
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

MIN_GAIN = 1.04  # code placement alone moves a timing by a few per cent
_BATCH = 8
_FINALISTS, _PLAYOFF = 4, Rounds(5, 9)
_SURVEY_SHARE, _SURVEY_SECONDS, _EXPLORE_SECONDS = 0.1, 3.0, 0.4
_GRACE = 0.1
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
            return self._keep("no transformation is legal here")
        if search.predicted[best] <= self._options.threshold:
            return self._keep(f"no predicted speedup passes the threshold of {self._options.threshold:g}x")
        return self._recommend(best, None)

    def measure(
        self, bench: Bench, recorded: Sequence[Measurement], deadline: float, progress: Callable[[str], None]
    ) -> Tuned:
        search, mode = self._search, self._options.mode
        started = time.monotonic()
        search.observe(measurement for measurement in recorded if not measurement.confirmation)
        if mode != "exhaustive":
            search.survey(
                started
                + min(_SURVEY_SHARE * (deadline - started) * (1 + 2 * (mode == "dynamic")), _SURVEY_SECONDS)
            )
        # A search is wasted unless its winner is confirmed, so that may run a little over.
        grace = _GRACE * (deadline - started)
        while True:
            best = max([1.0, *(search.results[leader].speedup or 0 for leader in search.leaders()[:1])])
            # Time is kept back for the playoff and the confirmation.
            final = bench.round_seconds * (
                _PLAYOFF.least * (1 + _FINALISTS / best) + CONFIRMING.least * (1 + 1 / best)
            )
            stop = deadline - min(final + 2 * bench.build_seconds + 0.3, (deadline - started) / 3)
            if time.monotonic() > stop - 2 * bench.round_seconds and search.results:
                self.cut_short = True
                break
            batch = search.propose(_BATCH, min(time.monotonic() + _EXPLORE_SECONDS, stop))
            if not batch:
                break
            progress(f"{len(search.results)} variants measured, best {best:.2f}x")
            batch = [schedule for schedule in batch if self._written(schedule)]
            verdicts = bench.measure(
                [self._variant(schedule) for schedule in batch],
                stop if search.results else (stop + deadline) / 2,
            )
            measured = self._record(batch, verdicts, confirmation=False)
            search.observe(measured)
            if batch and not measured:
                self.cut_short = True
                break
        progress("confirming the best variant")
        return self._decide(bench, deadline + grace)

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

    def _decide(self, bench: Bench, deadline: float) -> Tuned:
        search, results = self._search, self._search.results
        if not results:
            if self.cut_short:
                return self._keep("the budget ended before any variant was measured; raise --budget")
            threshold = f"no predicted speedup passes the threshold of {self._options.threshold:g}x"
            return self._keep(threshold if search.predicted else "no transformation is legal here")
        gaining = [s for s in search.leaders() if (results[s].speedup or 0) > MIN_GAIN and self._written(s)]
        if not gaining:
            return self._keep(f"none of the {len(results)} variants measured is faster beyond the noise")
        # Batches have their own baselines, so the leaders meet once more before one is chosen.
        quickest = sorted(gaining, key=lambda schedule: min(results[schedule].samples, default=1e9))
        finalists = list(dict.fromkeys(s for pair in zip(quickest, gaining, strict=True) for s in pair))[
            :_FINALISTS
        ]
        if finalists[1:]:
            verdicts = bench.retime(
                [self._variant(s) for s in finalists], _PLAYOFF, (time.monotonic() + deadline) / 2
            )
            search.observe(self._record(finalists, verdicts, confirmation=False))
            top = max(results[schedule].speedup or 0 for schedule in finalists)
            # Of two that are as fast, the shorter patch is the better.
            finalists.sort(
                key=lambda s: ((results[s].speedup or 0) < 0.98 * top, len(self._rewrites[s].text))
            )
        winner = finalists[0]
        try:
            failure = bench.verify(self._variant(winner), deadline)
        except OutOfTime:
            return self._keep("the budget ended before the best variant could be verified; raise --budget")
        verdicts = [failure] if failure else bench.retime([self._variant(winner)], CONFIRMING, deadline)
        confirmed = self._record([winner], verdicts, confirmation=True)
        if not confirmed or (confirmed[0].interval and len(confirmed[0].samples) < 3):
            return self._keep("the budget ended before the best variant could be timed again; raise --budget")
        search.observe(confirmed)
        final = confirmed[0]
        if failure:
            return self._keep(f"the best variant failed its last check: {failure.detail}")
        if (
            final.status != "verified"
            or (final.speedup or 0) < MIN_GAIN
            or (final.interval or (0,))[0] <= 1.01
        ):
            return self._keep("timed again, the best variant showed no gain beyond the noise")
        return self._recommend(winner, final.speedup)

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
        measured = sorted(search.results, key=lambda s: (s != winner, -(search.results[s].speedup or 0)))
        predicted = [schedule for schedule in search.ranking() if schedule not in search.results]
        candidates = []
        for rank, schedule in enumerate([*measured, *predicted[: max(0, _LISTED - len(measured))]], 1):
            result = search.results.get(schedule)
            outcome = (
                (result.speedup, result.interval, result.status) if result else (None, None, "predicted")
            )
            error, detail = (result.max_error, result.detail) if result else (None, None)
            score = search.predicted.get(schedule) or (result.predicted if result else 0)
            candidates.append(Candidate(rank, str(schedule), score, *outcome, "proved", error, detail))  # type: ignore[arg-type]
        refusals = tuple(map(reported, (*found.refusals, *structural_refusals(search.space.root))))
        return LoopReport(found.function, found.line, found.label, refusals, tuple(candidates), reason=reason)
