"""A job that measures: it finds inputs, shares the budget among the nests, and has the winners confirmed."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from loopwright.measure.build.toolchain import OutOfTime, Toolchain
from loopwright.measure.inputs.sizes import work
from loopwright.measure.target import Target
from loopwright.sandbox import Runner
from loopwright.tuning import payoff
from loopwright.tuning.batch_dispatch import Dispatcher
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.candidates.fusion import Fusion
from loopwright.tuning.disk_reserve import no_room, until_disk_is_full
from loopwright.tuning.distributed import Peers
from loopwright.tuning.inputs import Inputs, Unmeasurable
from loopwright.tuning.jobs.base import OUT_OF_TIME, PICK_IT, Job
from loopwright.tuning.load_source import LoadedSource
from loopwright.tuning.observer import Observer
from loopwright.tuning.program.capturing import Capturer
from loopwright.tuning.program.confirmation import Confirmer, Winner
from loopwright.tuning.reports import Tuned, bare_report, without_patch
from loopwright.tuning.request import Request
from loopwright.tuning.result import Measurement
from loopwright.tuning.tasks import TuningTask, reason_to_skip

if TYPE_CHECKING:
    from loopwright.tuning.candidates.library_calls import Calls

_NOTABLE = 0.1  # of the budget
_RUNS_SHARE = 0.4  # of the time for searching, at most, is kept back for runs
_MORE_ROOM = "free some space in the temporary folder, or name another with TMPDIR"
_LEAST_SECONDS = 4.0  # that a nest needs, to be worth starting while another is waiting


class MeasuredJob(Job):
    def __init__(
        self,
        request: Request,
        runner: Runner,
        observer: Observer,
        recorded: Sequence[Measurement],
        peers: Peers,
    ) -> None:
        super().__init__(request, runner, observer)
        self._recorded, self._peers = recorded, peers
        self._opening = 0.0  # seconds that reading the source and finding inputs took
        self._out_of_room = False  # the disk of the temporary folder is full
        self._calls: Calls | None = None
        self._winners: list[Winner] = []  # every nest that was searched
        self._apart: dict[int, Tuned] = {}  # the parts of runs that were not, before a run covered them

    def run(self, opened: LoadedSource, tasks: list[TuningTask], target: Target, check: BuildCheck) -> None:
        options = self._request.options
        if not tasks and not options.library:
            return
        self._check = check
        with self._runner.scratch() as folder:
            toolchain = Toolchain(opened.program.compiler, self._runner, folder, options.threads)
            capturer = Capturer(toolchain, opened.program, self._request, self._deadline)
            self._progress("finding inputs")
            if options.library:
                from loopwright.tuning.candidates import library_calls  # most jobs can do without loading it

                self._calls = library_calls.Calls(
                    self._request, opened.program, toolchain, self._observer, self._recorded
                )
                self.notes += self._calls.notes
            if options.reorder_instructions:
                from loopwright.tuning.candidates import instruction_order

                self.reorderer = instruction_order.Reorderer(opened.program, self._runner, self._observer)
            capturer.capture(tasks) if tasks else toolchain.build_harness()
            self._opening = time.monotonic() - self._started
            if capturer.deadline > self._deadline:  # what did not count is no progress either
                self._started += capturer.deadline - self._deadline
            self._deadline, self.notes = capturer.deadline, self.notes + capturer.notes
            every_nest = [task.nest for task in tasks]
            self._confirmer = Confirmer(toolchain, opened.program, capturer, options.seconds, every_nest)
            for task in (task for task in tasks if not task.parts):
                remedy = None if task.skipped else PICK_IT
                self._keep(task, task.skipped or OUT_OF_TIME.format("measured"), remedy)
            nests = [s for s in tasks if not s.parts and not s.skipped]
            runs = [s for s in tasks if s.parts and not (s.skipped or reason_to_skip(s))]
            confirming = self._confirmer.kept_back(self._deadline - time.monotonic())
            kept_back, left = 0.0, self._deadline - confirming - time.monotonic()
            # A run starts from its parts' winners, so it comes after them, and never leaves them no time.
            if runs and left > 2 * _LEAST_SECONDS:
                share = sum(map(_weight, runs)) / sum(map(_weight, [*nests, *runs]))
                kept_back = max(left * min(share, _RUNS_SHARE), _LEAST_SECONDS)
            self._in_turn(toolchain, nests, target, kept_back + confirming)
            calls = self._calls
            runs = [run for run in runs if not (calls and calls.within(run))]
            self._in_turn(toolchain, runs, target, confirming)
            self._confirm()
            self.keep_what_builds(check)
            if calls:
                if not self._out_of_room:
                    self.spanning = calls.across(tasks, self.tuned, self._progress)
                self.patched, self.flags = calls.patched(self.rewrites())

    def _in_turn(
        self, toolchain: Toolchain, tasks: list[TuningTask], target: Target, kept_back: float
    ) -> None:
        waiting = sorted(((_weight(s), s) for s in tasks), key=lambda pair: -pair[0])
        for at, (weight, task) in enumerate(waiting):
            left = self._deadline - kept_back - time.monotonic()
            if self._out_of_room:
                break
            if (at or task.parts) and left < min(_LEAST_SECONDS, self._request.options.seconds / 5) / 2:
                break
            # The heaviest nest comes first, and the time that it leaves goes to the others.
            rivals = waiting[at : at + max(1, int(min(left, 1e9) // _LEAST_SECONDS))]
            share = left * weight / sum(other for other, _ in rivals)
            share = min(max(share, _LEAST_SECONDS), left - _LEAST_SECONDS * (len(rivals) - 1))
            with until_disk_is_full(toolchain.folder, self._stop_for_room):
                self._measure_one(toolchain, task, target, time.monotonic() + share)
            if self._out_of_room:
                for left_out in (each for _, each in waiting[at:]):
                    self._keep(left_out, "there was no room to measure it", _MORE_ROOM)

    def _stop_for_room(self) -> bool:
        """Whether a job that has filled the disk has patches to keep."""
        self._out_of_room = bool(self.rewrites())
        return self._out_of_room

    def _keep(self, task: TuningTask, reason: str, remedy: str | None = None) -> None:
        """Keeps a nest's original. Its time still counts, so that the job's speedup is not overstated."""
        seconds = None if task.parts else task.profile.seconds or None
        self.tuned[id(task.found)] = Tuned(bare_report(task.found, reason, remedy, seconds=seconds))

    def _measure_one(self, toolchain: Toolchain, task: TuningTask, target: Target, deadline: float) -> None:
        found, options, started = task.found, self._request.options, time.monotonic()
        lines = f"lines {found.line} to {found.last_line}" if task.parts else f"line {found.line}"
        place = f"{found.function}, {lines}"
        fusion = Fusion(task, [self.tuned[id(part.found)] for part in task.parts])
        self._progress(f"{place}: preparing")
        try:
            prepared = Inputs(toolchain, task, deadline).choose(options.seconds)
        except Unmeasurable as reason:
            self._keep(task, str(reason), reason.remedy)
            return
        except OutOfTime:
            return
        setup = self._opening + time.monotonic() - started
        dispatcher = Dispatcher(self._peers, task.place, prepared.recipe, setup, self.model.version)
        with closing(prepared.bench) as bench:
            if objection := fusion.objection(prepared):
                self._keep(task, objection)
                return
            deciding = self._calls.measure(task, bench) if self._calls else None
            tuner = self._tuner(found, task.nest, prepared.values, target, self._check)
            tuned = tuner.measure(
                bench,
                self._recorded,
                dispatcher,
                fusion.prepare(bench, deadline),
                lambda activity: self._progress(f"{place}: {activity}"),
                fusion.seeds(),
                self._confirmer.reaches(task),
                task.profile.seconds,
            )
            tuned = fusion.decide(tuned, bench, deadline)
            if fusion.contested:  # no other finalist has beaten the parts' patches
                tuner.driver.dismiss_finalists()
            outcome = deciding(tuned) if deciding else tuned
            winner = Winner(task, prepared, tuner, outcome, deciding, tuned.report.recommended)
            if not self._confirmer.reaches(task):
                self._confirmer.alone(winner, deadline)
        if bench.whole and (over := time.monotonic() - deadline) > 0:
            self._deadline += over  # the other nests keep their time
            if over > _NOTABLE * options.seconds:
                self.notes.append(f"Confirming {place} on whole calls took {over:.0f} s beyond the budget.")
        if tuner.driver.cut_short and options.mode == "exhaustive":
            self.notes.append(f"The budget ended before the whole space of {place} was measured.")
        if tuner.driver.out_of_room:
            self.notes.append(f"The temporary folder filled, which ended the search of {place} early.")
        seconds = task.profile.seconds or bench.timer.seconds
        if bench.whole and any(shape.unfinished for shape in task.profile.shapes):
            seconds = max(seconds, bench.whole.cost)
        report = replace(winner.tuned.report, inputs=prepared.origin, seconds=seconds)
        if (timed := prepared.timed) is not None:  # an empty mapping, until it is asked
            samples = tuner.samples(timed)
            if example := samples.example():
                self._observer.sampled(task.place, example)
            report = replace(report, sample=samples.sample() if options.mode == "sample" else None)
        self.tuned[id(found)] = winner.tuned = replace(winner.tuned, report=report)
        self._winners.append(winner)
        if task.parts:
            self._settle(winner)

    def _settle(self, run: Winner) -> None:
        """Gives the patch and the time either to a run or to its parts."""
        own = {id(winner.task): winner.tuned for winner in self._winners}
        parts = [
            own.get(id(part)) or self._apart.setdefault(id(part), self.tuned[id(part.found)])
            for part in run.task.parts
        ]
        owners = (id(each.found) for each in (*run.task.parts, run.task))
        self.tuned.update(zip(owners, Fusion(run.task, parts).settle(run.tuned), strict=True))

    def _confirm(self) -> None:
        """Times the winners that wait for the program, together. A run that loses uncovers its parts."""
        started = time.monotonic()
        while waiting := [w for w in self._winners if w.waiting and self.tuned[id(w.task.found)].rewrite]:
            try:
                self._confirmer.in_program(waiting, self._deadline, self._progress)
            except OSError as error:  # the patches that have been confirmed are kept
                reason = f"its best variant could not be confirmed, since {no_room(error)}"
                for each in (each for each in waiting if each.waiting):
                    report = without_patch(each.tuned.report, reason, measured=False)
                    each.tuned = Tuned(replace(report, remedy=_MORE_ROOM))
            self.tuned |= {id(each.task.found): each.tuned for each in waiting}
            for run in (each for each in self._winners if each.task.parts):
                self._settle(run)
        over = time.monotonic() - max(self._deadline, started)
        if over > 2 * _NOTABLE * self._request.options.seconds and self._request.rehearsal is None:
            self.notes.append(f"Confirming in the program took {over:.0f} s beyond the budget.")
        self.notes += self._confirmer.notes
        for winner in self._winners:
            self._finish(winner)

    def _finish(self, winner: Winner) -> None:
        place, key = winner.task.where, id(winner.task.found)
        report, patched = self.tuned[key].report, self.tuned[key].rewrite
        # The schedule that beat a library's call may since have lost its place.
        displaced = report.recommended != winner.searched and (patched or not report.recommended)
        if winner.against_library and displaced and not (report.part_of or self._out_of_room):
            with closing(winner.prepared.bench):
                self.tuned[key] = winner.against_library(self.tuned[key])
            report = self.tuned[key].report
        if any(candidate.status == "wrong" for candidate in report.candidates):
            self.notes.append(f"A variant of {place} was wrong and is not used. That is a bug in Loopwright.")
        if self.tuned[key].rewrite and report.confirmed_in != "program" and not winner.task.profile.seconds:
            what = "start its threads" if "parallel(" in (report.recommended or "") else "set up its buffers"
            start = payoff.Startup(winner.tuner.kind.startup_seconds, what, in_program=False)
            self.notes += [f"{place}: {note}" for note in payoff.first_call([report], start, "patch")]
        if self.reorderer and not (report.part_of or self._out_of_room):
            self._progress(f"{place}: reordering instructions")
            with closing(winner.prepared.bench) as bench:
                self.tuned[key] = self.reorderer.measure(winner.task, self.tuned[key], bench)


def _weight(task: TuningTask) -> float:
    """A nest's claim on the budget: by its time in the program, or else by its depth and size."""
    if task.profile.seconds:
        return math.sqrt(task.profile.seconds)
    sizes = task.generator.sizes
    return math.pow(work(task.nest.body, sizes.at(200)) + 1, 0.25) / 1000
