"""Tunes one nest: ranks, measures in batches, and confirms the winner."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median

from loopwright.analysis.annotations import assumed, guarantee_of
from loopwright.analysis.nests import Found
from loopwright.backends.c import Rewrite, render
from loopwright.backends.guards import pays_for_guard
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.race import CONFIRMING, PLAYOFF, SCREENING
from loopwright.measure.sizes import Values
from loopwright.measure.target import Target
from loopwright.measure.toolchain import OutOfTime
from loopwright.measure.verdict import Verdict
from loopwright.model.ranker import LIKELY, Model, Ranker
from loopwright.transform.likeness import Likeness
from loopwright.transform.schedule import Schedule
from loopwright.transform.space import Space
from loopwright.transform.unfuse import unfusings
from loopwright.tuning.build_check import BuildCheck, unbuildable
from loopwright.tuning.disk_reserve import until_disk_is_full
from loopwright.tuning.explain import structural_refusals
from loopwright.tuning.lessons import Lesson
from loopwright.tuning.observer import Observer
from loopwright.tuning.opening import reported
from loopwright.tuning.request import Options
from loopwright.tuning.result import Candidate, LoopReport, Measurement
from loopwright.tuning.sampling import sampled
from loopwright.tuning.search import Search
from loopwright.tuning.sharing import Sharing

MIN_GAIN = 1.05  # code placement alone moves a timing by a few per cent
_BATCH = 8
_FIRST_GUESS = 0.4  # seconds to build a variant
_CONFIRMATION = 10  # what one costs at the least, in samples of the original
SURE_GAIN = 1.03  # what the whole interval must exceed
FINALISTS = 4
_CLOSE, _TIE = 1.1, 1.03  # the shortest patch this close to the best is a finalist; and then it wins
_SURVEY_SHARE, _SURVEY_SECONDS, _EXPLORE_SECONDS = 0.1, 3.0, 0.4
_WHOLE_SHARE = 0.6  # of a nest's time, at most, is kept back for whole calls; they may need more
_WHOLE_ROUNDS, _WHOLE_LIMIT = 0.25, 1.5  # of the budget: how far further rounds, and the first, may run over
_GRACE, _LONG_BUDGET = 0.08, 600.0
_NOTHING_LEGAL = "no transformation is legal here"
_MOST_REJECTED = 12  # variants that the user's flags may reject before the original is kept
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
        self,
        found: Found,
        nest: Nest,
        values: Values,
        target: Target,
        options: Options,
        observer: Observer,
        model: Model,
        check: BuildCheck | None = None,
    ) -> None:
        """With `check`, only a variant that builds in the user's file is recommended."""
        self._check = check
        self._rejected: dict[Schedule, str] = {}  # with the compiler's errors
        self._found, self._options, self._observer = found, options, observer
        self._values = values
        self._ranker = Ranker(model, nest, values, target, options.threads)
        self._search = Search(Space(nest, options.space), self._ranker, options)
        self._likeness, self._version = Likeness(nest), model.version
        self._screened: dict[Schedule, Measurement] = {}  # the results before any was timed on whole calls
        self._rewrites: dict[Schedule, Rewrite] = {}
        self._waiting: list[Schedule] = []  # proposed, and for this worker to measure
        self._fusing_known = False
        self.cut_short = False  # the budget ended the search
        self.out_of_room = False  # a full disk did

    def lesson(self, timed: Values) -> Lesson:
        return Lesson(self._ranker, self._search.space, self._screened, timed)

    def _written(self, schedule: Schedule) -> Rewrite | None:
        if schedule not in self._rewrites:
            try:
                self._rewrites[schedule] = render(self._search.space.nest(schedule))
            except Refusal:
                self._search.discard(schedule)
        return self._rewrites.get(schedule)

    def _builds(self, schedule: Schedule) -> bool:
        if self._check and (error := self._check.error_with([self._rewrites[schedule]])):
            self._rejected[schedule] = error
        return schedule not in self._rejected

    def _first_that_builds(self, schedules: Iterable[Schedule]) -> Schedule | None:
        """Where two with the same kinds of step were rejected, the others of that kind are passed over."""
        failures = Counter[frozenset[str]]()
        for schedule in schedules:
            kinds = frozenset(step.name for step in schedule.steps)
            if failures[kinds] < 2 and failures.total() < _MOST_REJECTED and self._written(schedule):
                if self._builds(schedule):
                    return schedule
                failures[kinds] += 1
        return None

    def _keep_unbuildable(self) -> Tuned:
        return self._keep(unbuildable("the faster variants", next(iter(self._rejected.values()))))

    def _variant(self, schedule: Schedule) -> Variant:
        return Variant(self._rewrites[schedule].text, self._search.space.nest(schedule).reassociated)

    def predict(self, deadline: float) -> Tuned:
        search = self._search
        search.survey(deadline)
        futile = [s for s in search.ranking() if not pays_for_guard(search.space.nest(s), self._values)]
        for schedule in futile:
            search.discard(schedule)
        ranking = search.ranking()
        best = self._first_that_builds(ranking)
        if self._rejected:
            if best is None or search.predicted[best] <= self._options.threshold:
                return self._keep_unbuildable()
            for schedule in ranking[: ranking.index(best)]:
                search.discard(schedule)
        if best is None:
            return self._keep("at these sizes a guard would cost too much" if futile else _NOTHING_LEGAL)
        if search.predicted[best] <= self._options.threshold:
            return self._keep(self._unpromising())
        chance = search.chances.get(best)
        if chance is not None and chance < LIKELY and self._options.threshold > 1:
            doubt = f"the best candidate has only a {chance:.0%} chance of being faster"
            return self._keep(f"{doubt}; --mode dynamic measures it, and --threshold 1 takes it unmeasured")
        return self._recommend(best, None)

    def measure(
        self,
        bench: Bench,
        recorded: Sequence[Measurement],
        sharing: Sharing,
        deadline: float,
        progress: Callable[[str], None],
        suggested: Iterable[Schedule] = (),
    ) -> Tuned:
        """`suggested` are measured first, after what won on similar nests."""
        search, mode = self._search, self._options.mode
        started = time.monotonic()
        allowed = deadline - started
        search.observe(measurement for measurement in recorded if not measurement.confirmation)
        if mode == "search":
            precedents = self._observer.precedents(self._likeness.digest)
            search.suggest(filter(None, map(self._likeness.adopted, precedents)))
            search.suggest(suggested)
        if mode == "sample":
            search.enlist(sampled(search, self._options.top_k, random.Random(self._found.line)))
        elif mode != "exhaustive":
            share = _SURVEY_SHARE if mode == "search" else 3 * _SURVEY_SHARE
            search.survey(started + min(share * allowed, _SURVEY_SECONDS))
        with until_disk_is_full(bench.folder, self._stop_for_room):
            self._measure_batches(bench, sharing, deadline, allowed, progress)
        search.observe(sharing.end())
        self._screened = dict(search.results)
        progress("confirming the best variant")
        # A search is wasted unless its winner is confirmed, so that may run a little over.
        return self._decide(bench, deadline, _GRACE * min(self._options.seconds, _LONG_BUDGET))

    def _measure_batches(
        self, bench: Bench, sharing: Sharing, deadline: float, allowed: float, progress: Callable[[str], None]
    ) -> None:
        search = self._search
        each = _FIRST_GUESS + 2 * bench.track.sample_cost  # seconds for one variant, as of the last batch
        while True:
            self._gather(sharing)
            now, baseline = time.monotonic(), SCREENING.least * bench.track.pace_cost
            stop = deadline - self._kept_back(bench, each, allowed)
            room = (stop - now - baseline) / each
            # Without a first batch, or a second that rounds as the original, there is nothing to confirm.
            owed = not search.results or self._owes_retries(deadline)
            room = max(room, 2) if owed else room
            batch = self._next(sharing, int(min(room, _BATCH)), each, stop) if room >= 1 else []
            if not batch:
                self.cut_short = room < 1
                break
            progress(f"{len(search.results)} variants measured, best {search.best:.2f}x")
            batch = [schedule for schedule in batch if self._written(schedule)]
            until = (max(stop, now) + deadline) / 2 if owed else stop
            verdicts = bench.measure([self._variant(schedule) for schedule in batch], until)
            search.observe(self._record(batch, verdicts, confirmation=False))
            if self._options.mode in ("search", "dynamic"):
                inexact = [s for s, v in zip(batch, verdicts, strict=True) if v and v.status == "inexact"]
                self._waiting += self._fused_as_original(bench, inexact, deadline)
            if None in verdicts and not self._owes_retries(deadline):
                self.cut_short = True
                break
            each = max(time.monotonic() - now - baseline, 0.01) / max(len(batch), 1)

    def _stop_for_room(self) -> bool:
        """Whether a search that has filled the disk has a variant worth confirming."""
        self.out_of_room = self._search.best > MIN_GAIN
        return self.out_of_room

    def _owes_retries(self, deadline: float) -> bool:
        """Whether no variant has passed, and some are waiting to be tried again with `unfuse`."""
        search = self._search
        return bool(search.prefix and self._waiting) and not search.leaders() and time.monotonic() < deadline

    def _fused_as_original(self, bench: Bench, schedules: list[Schedule], deadline: float) -> list[Schedule]:
        """The schedules again, with those sums kept unfused that the compiler does not fuse in the original.

        A sum is known to be unfused in the original if `unfuse` alone changes none of its results.
        """
        search = self._search
        if schedules and not self._fusing_known and not search.space.root.reassociate:
            self._fusing_known = True
            for step in unfusings(search.space.root):
                probe = Schedule((*search.prefix, step))
                if self._written(probe) and bench.rounds_alike(self._variant(probe), deadline):
                    search.prefix = probe.steps
        return search.prefixed(schedules)

    def _kept_back(self, bench: Bench, each: float, allowed: float) -> float:
        """Seconds for the playoff and the confirmation."""
        track, best = bench.track, self._search.best
        finalists = track.sample_cost * min(FINALISTS / best, 2)
        playoff = PLAYOFF.least * (track.pace_cost + finalists) + each
        if bench.whole:
            return min(playoff + bench.whole.expense(best), _WHOLE_SHARE * allowed)
        return min(playoff + CONFIRMING.least * (track.sample_cost + finalists), allowed / 3)

    def _gather(self, sharing: Sharing) -> None:
        arrived, returned = sharing.gather()
        self._search.observe(arrived)
        self._waiting = [s for s in (*self._waiting, *returned) if s not in self._search.results]

    def _next(self, sharing: Sharing, count: int, each: float, stop: float) -> list[Schedule]:
        """This worker's next batch. It is proposed together with those of idle workers, as one step."""
        search, now = self._search, time.monotonic()
        if not self._waiting:
            demand = sharing.demand(each, stop - now)
            wanted = count + sum(demand)
            if self._options.mode == "dynamic":
                wanted = min(wanted, self._options.top_k - len(search.results) - len(sharing))
            proposed = search.propose(wanted, min(now + _EXPLORE_SECONDS, stop)) if wanted > 0 else []
            self._waiting = sharing.deal(proposed, search.predicted, count, len(demand), each, stop - now)
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch or sharing.take_back(count)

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
                model=self._version,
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
            return self._keep(self._no_gain())
        if (first := self._first_that_builds(gaining)) is None:
            return self._keep_unbuildable()
        gaining = gaining[gaining.index(first) :]
        # The confirmation comes first where there is not time for both. Whole calls run over if they must.
        needed, playoff = _CONFIRMATION * bench.track.sample_cost, PLAYOFF.least * bench.track.pace_cost
        spare = deadline - time.monotonic() - needed
        if bench.whole:
            spare = max(min(spare, 4 * needed), needed)
        ranked = gaining[:1] if spare < playoff else self._play_off(bench, gaining, time.monotonic() + spare)
        ranked = list(filter(self._builds, ranked)) or [first]
        try:
            confirm = self._confirm_whole if bench.whole else self._confirm
            winner, verdict = confirm(bench, ranked, deadline, grace)
        except OutOfTime:
            winner, verdict = ranked[0], None
        if verdict is None:
            return self._keep("the budget ended before the best variant could be confirmed; raise --budget")
        search.observe(self._record([winner], [verdict], confirmation=True))
        if verdict.speedup is None or verdict.interval is None:
            return self._keep(f"the best variant failed its last check: {verdict.detail}")
        if verdict.speedup < MIN_GAIN or verdict.interval[0] < SURE_GAIN:
            return self._keep("timed again, the best variant showed no gain beyond the noise")
        if anonymous := self._likeness.anonymous(winner):
            self._observer.won(self._likeness.digest, anonymous)
        return self._recommend(winner, verdict.speedup)

    def _confirm(
        self, bench: Bench, ranked: list[Schedule], deadline: float, grace: float
    ) -> tuple[Schedule, Verdict | None]:
        winner = self._variant(ranked[0])
        verdict = (
            bench.verify(winner, deadline + grace) or bench.retime([winner], CONFIRMING, deadline, grace)[0]
        )
        return ranked[0], None if verdict and 0 < len(verdict.samples) < SCREENING.least else verdict

    def _confirm_whole(
        self, bench: Bench, ranked: list[Schedule], deadline: float, grace: float
    ) -> tuple[Schedule, Verdict | None]:
        budget, winner = self._options.seconds, ranked[0]
        due, limit = (
            deadline + _WHOLE_ROUNDS * budget,
            max(deadline, time.monotonic()) + _WHOLE_LIMIT * budget,
        )
        if ranked[1:]:
            timed = bench.time_whole(list(map(self._variant, ranked)), deadline + grace, limit)
            winner = self._choose(
                {s: timed[self._variant(s)] for s in ranked if self._variant(s) in timed}, winner
            )
        verdict = bench.confirm_whole(self._variant(winner), due, limit)
        if verdict.status == "inexact" and (alike := self._rounding_alike(bench, winner, limit)):
            self._search.observe(self._record([winner], [verdict], confirmation=False))
            return alike, bench.confirm_whole(self._variant(alike), due, limit)
        return winner, verdict

    def _rounding_alike(self, bench: Bench, failed: Schedule, deadline: float) -> Schedule | None:
        """The fastest variant with the original's very bits, where a whole call magnified a slice's error."""
        search = self._search
        again = [s for s in self._fused_as_original(bench, [failed], deadline) if self._written(s)]
        verdicts = bench.measure([self._variant(schedule) for schedule in again], deadline)
        search.observe(self._record(again, verdicts, confirmation=False))
        alike = (s for s in search.leaders() if s != failed and search.results[s].max_error == 0)
        return next((s for s in alike if search.measured(s) > MIN_GAIN and self._written(s)), None)

    def _choose(self, seconds: dict[Schedule, float], default: Schedule) -> Schedule:
        tied = [schedule for schedule in seconds if seconds[schedule] <= _TIE * min(seconds.values())]
        return min(tied, key=lambda schedule: len(self._rewrites[schedule].text), default=default)

    def _play_off(self, bench: Bench, gaining: list[Schedule], deadline: float) -> list[Schedule]:
        """Each batch had its own baseline, so the leaders meet once more. The winner comes first."""
        search = self._search
        least = {schedule: min(search.results[schedule].samples, default=math.inf) for schedule in gaining}
        pairs = zip(sorted(gaining, key=least.__getitem__), gaining, strict=True)
        ranked = list(dict.fromkeys(schedule for pair in pairs for schedule in pair))
        close = (schedule for schedule in ranked if least[schedule] <= _CLOSE * least[ranked[0]])
        shortest = min(close, key=lambda schedule: len(self._rewrites[schedule].text))
        finalists = list(dict.fromkeys([ranked[0], shortest, *ranked]))[:FINALISTS]
        if not finalists[1:]:
            return finalists
        verdicts = bench.retime([self._variant(schedule) for schedule in finalists], PLAYOFF, deadline)
        search.observe(self._record(finalists, verdicts, confirmation=False))
        # Disturbance only ever adds time, so a variant's quickest sample counts as much as its usual one.
        seconds = {
            schedule: math.sqrt(median(verdict.samples) * min(least[schedule], *verdict.samples))
            for schedule, verdict in zip(finalists, verdicts, strict=True)
            if verdict and verdict.samples
        }
        winner = self._choose(seconds, finalists[0])
        return list(dict.fromkeys([winner, *sorted(seconds, key=seconds.__getitem__)]))

    def _no_gain(self) -> str:
        results = self._search.results.values()
        errors = [result.max_error or 0 for result in results if result.status == "inexact"]
        if not errors:
            return f"none of the {len(results)} variants measured is faster beyond the noise"
        return (
            f"at these flags {len(errors)} of the {len(results)} variants round differently, which moves the"
            f" results by up to {max(errors):.2g}, and no other is faster beyond the noise; with"
            " -ffp-contract=off, no multiply and add are fused"
        )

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
        return LoopReport(
            found.function,
            found.line,
            found.label,
            refusals,
            tuple(candidates),
            reason=reason,
            assumed=assumed(search.space.root),
        )

    def _candidate(self, rank: int, schedule: Schedule) -> Candidate:
        result, chance = self._search.results.get(schedule), self._search.chances.get(schedule)
        guarantee = guarantee_of(self._search.space.root)
        if result is None:
            predicted = self._search.predicted[schedule]
            return Candidate(
                rank, str(schedule), predicted, None, None, "predicted", guarantee, None, None, chance
            )
        if schedule in self._rejected:
            result = replace(
                result, status="compile_error", detail=unbuildable("it", self._rejected[schedule])
            )
        outcome = result.speedup, result.interval, result.status
        return Candidate(
            rank,
            str(schedule),
            result.predicted,
            *outcome,
            guarantee,
            result.max_error,
            result.detail,
            chance,
        )
