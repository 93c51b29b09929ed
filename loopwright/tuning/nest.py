"""Tunes one nest: has its schedules ranked, and measured by the driver, and reports the outcome."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from loopwright.analysis.annotations import describe_claims, guarantee_of
from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.guards import pays_for_guard
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.measure.bench import Bench
from loopwright.measure.inputs.sizes import Values
from loopwright.measure.target import Target
from loopwright.measure.verdict import Context, Verdict
from loopwright.model.ranker import LIKELY, Model, Ranker
from loopwright.search.sampling import sample_schedules
from loopwright.search.space import Space
from loopwright.search.strategy import Search
from loopwright.search.structural_hash import StructuralHash
from loopwright.transform.schedule import Schedule
from loopwright.tuning.batch_dispatch import Dispatcher
from loopwright.tuning.build_check import BuildCheck, unbuildable
from loopwright.tuning.candidates.schedules import ScheduleCode, Schedules
from loopwright.tuning.driver import MOST_REJECTED, Decision, Driver
from loopwright.tuning.explain import structural_refusals
from loopwright.tuning.observer import Observer
from loopwright.tuning.reports import Tuned, apply_decision, bare_report, to_report
from loopwright.tuning.request import Options
from loopwright.tuning.result import Candidate, LoopReport, Measurement, rank_candidates
from loopwright.tuning.training_samples import TrainingSamples

_SURVEY_SHARE, _SURVEY_SECONDS = 0.1, 3.0
_GRACE, _LONG_BUDGET = 0.08, 600.0
_NOTHING_LEGAL = "no transformation is legal here"
_LISTED = 20  # candidates that were only predicted


class NestTuner:
    def __init__(
        self,
        found: FoundNest,
        nest: Nest,
        values: Values,
        target: Target,
        options: Options,
        observer: Observer,
        model: Model,
        check: BuildCheck | None = None,
    ) -> None:
        """With `check`, only a variant that builds in the user's file is recommended."""
        self._found, self._options, self._observer, self._values = found, options, observer, values
        self._ranker = Ranker(model, nest, values, target, options.threads)
        self._search = Search(Space(nest, options.space), self._ranker, options)
        build_error = (lambda rewrite: check.error_with([rewrite])) if check else None
        self._printed = ScheduleCode(self._search, build_error)
        self._hash, self._version = StructuralHash(nest), model.version
        self._screened: dict[Schedule, Measurement] = {}  # the results before any was timed on whole calls
        self._grace = _GRACE * min(options.seconds, _LONG_BUDGET)

    def samples(self, timed: Values) -> TrainingSamples:
        return TrainingSamples(self._ranker, self._search.space, self._screened, timed)

    def predict(self, deadline: float) -> Tuned:
        search, printed, threshold = self._search, self._printed, self._options.threshold
        search.survey(deadline)
        futile = [s for s in search.ranking() if not pays_for_guard(search.space.nest(s), self._values)]
        for schedule in futile:
            search.discard(schedule)
        ranking, best, errors = search.ranking(), None, []
        writable = (s for s in ranking if not printed.hopeless(s) and printed.writable(s))
        for schedule in islice(writable, MOST_REJECTED):
            if not (error := printed.rejection(schedule)):
                best = schedule
                break
            errors.append(error)
        if errors and (best is None or search.predicted[best] <= threshold):
            return self._unmeasured(unbuildable("the faster variants", errors[0]))
        if best is None:
            reason = "at these sizes a guard would cost too much" if futile else _NOTHING_LEGAL
            return self._unmeasured(reason)
        for schedule in ranking[: ranking.index(best)]:
            search.discard(schedule)
        if search.predicted[best] <= threshold:
            return self._unmeasured(self._unpromising())
        chance = search.chances.get(best)
        if chance is not None and chance < LIKELY and threshold > 1:
            doubt = f"the best candidate has only a {chance:.0%} chance of being faster"
            advice = "--mode dynamic measures it, and --threshold 1 takes it unmeasured"
            return self._unmeasured(f"{doubt}; {advice}")
        return self._recommend(replace(self._report([]), recommended=str(best)), best)

    def measure(
        self,
        bench: Bench,
        recorded: Sequence[Measurement],
        dispatcher: Dispatcher,
        deadline: float,
        progress: Callable[[str], None],
        suggested: Iterable[Schedule] = (),
        in_program: bool = False,
        program_seconds: float = 0.0,
    ) -> Tuned:
        """Searches the nest's schedules. The winner has no speedup until `judge` or `confirm` gives it one.

        `suggested` are measured first, after the schedules that won on similar nests. See `Schedules` for
        `in_program` and `program_seconds`.
        """
        search, mode, found, started = self._search, self._options.mode, self._found, time.monotonic()
        self.kind = Schedules(bench, search, self._printed, self._options, self._version)
        self.kind.in_program, self.kind.program_seconds = in_program, program_seconds
        place = found.function, found.line, found.label
        self.driver = Driver(self.kind, place, self._observer, progress, recorded, dispatcher)
        if mode == "search":
            records = self._observer.tuning_records(self._hash.digest)
            search.suggest(filter(None, map(self._hash.adopted, records)))
            search.suggest(suggested)
        if mode == "sample":
            search.enlist(sample_schedules(search, self._options.top_k, random.Random(found.line)))
        elif mode != "exhaustive":
            share = _SURVEY_SHARE if mode == "search" else 3 * _SURVEY_SHARE
            search.survey(started + min(share * (deadline - started), _SURVEY_SECONDS))
        self.driver.search(deadline)
        self._screened = dict(search.results)
        decision = self.driver.choose(deadline, self._grace)
        reason = self._unpromising() if search.predicted else _NOTHING_LEGAL
        if search.predicted and not (decision.winner or decision.reason):
            decision = replace(decision, remedy="lower --threshold, or use --mode search")
        return self._outcome(replace(self._report(self._measured(decision)), reason=reason), decision)

    def screened(self, tuned: Tuned) -> float | None:
        """The speedup that the search found for its winner."""
        return self.driver.results[tuned.report.recommended or ""].speedup

    def judge(self, tuned: Tuned, verdict: Verdict, context: Context, deadline: float) -> Tuned:
        """Takes in a timing of the winner. If that shows no gain, the next finalist may take its place."""
        return self._revised(tuned, self.driver.judge(verdict, context, deadline, self._grace))

    def confirm(self, tuned: Tuned, deadline: float) -> Tuned:
        """Times the winner as a nest by itself."""
        return self._revised(tuned, self.driver.confirm(deadline, self._grace))

    def _revised(self, tuned: Tuned, decision: Decision) -> Tuned:
        """Updates the report after a decision, keeping candidates of other kinds that have joined it."""
        own = self._measured(decision)
        others = [each for each in tuned.report.candidates if each.schedule not in self.driver.results]
        report = replace(tuned.report, candidates=rank_candidates([*own, *others], decision.winner))
        winner = self.kind.schedule(decision.winner) if decision.winner and decision.confirmed else None
        if winner and (anonymous := self._hash.anonymous(winner)):
            self._observer.won(self._hash.digest, anonymous)
        if decision.winner == report.recommended:
            return replace(tuned, report=apply_decision(report, decision))
        return self._outcome(report, decision)

    def _outcome(self, report: LoopReport, decision: Decision) -> Tuned:
        report = apply_decision(report, decision)
        if not decision.winner:
            return Tuned(report)
        return self._recommend(report, self.kind.schedule(decision.winner))

    def _unpromising(self) -> str:
        return f"no predicted speedup passes the threshold of {self._options.threshold:g}x"

    def _recommend(self, report: LoopReport, schedule: Schedule) -> Tuned:
        nest = self._search.space.nest(schedule)
        masked = any(loop.masked for loop in tree.loops(nest.body))
        reasons = ["several iterations run side by side in vectors"] if masked else self._ranker.reasons(nest)
        listed = ", and ".join(filter(None, (", ".join(reasons[:-1]), *reasons[-1:])))
        reason, rewrite = listed or "the compiler makes better code of this form", self._printed[schedule]
        return Tuned(replace(report, reason=reason, guards=rewrite.guards), rewrite)

    def _unmeasured(self, reason: str) -> Tuned:
        return Tuned(replace(self._report([]), reason=reason))

    def _measured(self, decision: Decision) -> list[Candidate]:
        search = self._search
        guarantee = guarantee_of(search.space.root)
        listed = self.driver.candidates(decision.winner, lambda _: guarantee)
        return [
            replace(each, chance=search.chances.get(self.kind.schedule(each.schedule))) for each in listed
        ]

    def _report(self, measured: Sequence[Candidate]) -> LoopReport:
        search, found = self._search, self._found
        root, unmeasured = search.space.root, (s for s in search.ranking() if s not in search.results)
        listed = enumerate(islice(unmeasured, max(0, _LISTED - len(measured))), len(measured) + 1)
        guarantee, chances = guarantee_of(root), search.chances
        predicted = (
            replace(Candidate.unmeasured(rank, str(s), search.predicted[s], guarantee), chance=chances.get(s))
            for rank, s in listed
        )
        report = bare_report(found, "", candidates=(*measured, *predicted), assumed=describe_claims(root))
        return replace(report, refusals=(*report.refusals, *map(to_report, structural_refusals(root))))
