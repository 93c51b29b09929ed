"""Gets real inputs: by running the user's program, or from a bundle that such a run left."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from loopwright.frontend.c.program import Program
from loopwright.measure.build import units
from loopwright.measure.build.toolchain import BuildFailed, OutOfTime, Toolchain
from loopwright.measure.inputs import bundle
from loopwright.measure.inputs.capture import Capture, Profile, representatives, snapshot_name
from loopwright.measure.inputs.first_accesses import first_accesses
from loopwright.measure.inputs.recipe import Call
from loopwright.measure.inputs.tracing import build_traced
from loopwright.measure.profile import launch
from loopwright.sandbox import Outcome, Runner
from loopwright.tuning.load_source import open_request
from loopwright.tuning.request import Request
from loopwright.tuning.tasks import TuningTask, reason_to_skip, tasks_of

LONGEST_RUN = 3600.0
PORT_BUDGET = 15.0  # at least: as with its first design, a port runs over for its inputs
_COLD = 0.03  # of the time in all nests
_MINOR = 0.02  # of a whole program's time
# These are shares of the budget.
_STARTING = 0.3  # for the program to reach a nest
_PROFILING = 0.2  # for it to run on from there
_SLOW_CALL = 1 / 25  # after such a call, a lone nest has shown enough
_LATE = 1 / 50  # a nest that is reached later, or takes longer, is not worth another run
_PATIENT = 60.0  # seconds; from this budget on, the start may take twice the budget, and is not counted
_FEW = 4  # nests; with more, snapshots that nobody asked for would cost more than they save
_QUICK_CALL = 0.02  # seconds; tracing every access of a quicker call costs less than finding the first ones


@dataclass(frozen=True, slots=True)
class Captured:
    calls: str  # no two runs give the same bytes, but this text is the same wherever the calls are
    private_notes: tuple[str, ...]  # these quote the program or its build, so they are not in the bundle
    # What it takes to build and run the program again, for as long as its folder is kept.
    program: Program
    tasks: Sequence[TuningTask]
    toolchain: Toolchain
    capturer: "Capturer"


def has_program(request: Request, program: Program) -> bool:
    return bool(request.options.run) or (_has_main(program) and not request.options.args)


def _has_main(program: Program) -> bool:
    return program.unit.definition("main") is not None and not program.fragment


def capture_bundle(
    request: Request, runner: Runner, path: Path, kept: ExitStack | None = None
) -> Captured | None:
    """Writes the inputs for a job that runs elsewhere; None where there is no program to take them from.

    With `kept`, the program's folder lasts until that is closed.
    """
    opened = open_request(request, runner)
    if request.options.to and has_program(request, opened.program):
        from loopwright.tuning.preparation.prepared_file import PreparedFile, with_platforms

        # The worker will look for the prepared loops.
        prepared = PreparedFile(request, opened, with_platforms(request, runner)[1], runner, None)
        opened, (tasks, _) = prepared.opened, prepared.tasks()
    else:
        tasks, _ = tasks_of(opened.found, request)
    if not tasks or not has_program(request, opened.program):
        return None
    with ExitStack() as own:
        folder = (kept or own).enter_context(runner.scratch())
        toolchain = Toolchain(opened.program.compiler, runner, folder, request.options.threads)
        capturer = Capturer(toolchain, opened.program, request, math.inf)
        capturer.run(tasks, portable=True)
        capturer.pack(tasks, path)
    calls = repr([(s.place, sorted(str(call.shape) for call in s.profile.calls)) for s in tasks])
    return Captured(calls, tuple(capturer.private_notes), opened.program, tasks, toolchain, capturer)


class Capturer:
    """Fills in tasks' profiles from the program or from a bundle, and builds the harness meanwhile."""

    def __init__(self, toolchain: Toolchain, program: Program, request: Request, deadline: float) -> None:
        self._toolchain, self._program, self._request = toolchain, program, request
        if request.view:  # the program is built again after this job
            toolchain.headers = Path(tempfile.mkdtemp(dir=request.view.scratch))
        self.deadline = deadline  # moves later by what does not count, such as the user's own build
        least = PORT_BUDGET if request.options.to else 0.0
        self._budget = min(max(request.options.seconds, least), LONGEST_RUN)
        self.notes: list[str] = []
        self.private_notes: list[str] = []  # those of the notes that must not leave this machine
        self.launched: launch.UserProgram | None = None  # the program, where it was run here
        self.ending = ""  # how that run ended
        self.run_seconds = 0.0  # that it ran for
        self.free_run_seconds = 0.0  # how long a run may take that costs none of the budget
        self.counted_build_seconds = self.counted_run_seconds = 0.0  # what one of each costs of the budget

    def capture(self, tasks: Sequence[TuningTask]) -> None:
        if self._request.inputs is not None:
            self.notes += self._unpack(tasks, self._request.inputs)
        elif has_program(self._request, self._program):
            self.run(tasks)
        else:
            self._toolchain.build_harness()

    def recapture(self, task: TuningTask, calls: Sequence[Call]) -> None:
        """Gets the snapshots of just these calls, which another worker chose."""
        if not calls:
            self._toolchain.build_harness()
        elif self._request.inputs is not None:
            self._unpack([task], self._request.inputs)
        else:
            capture, program = self._prepare([task])
            if program and self._original(task):
                limit = min(self.deadline - time.monotonic(), LONGEST_RUN)
                capture.snapshot(program, {0: calls}, limit, hurry=True, slow=_LATE * self._budget)

    def run(self, tasks: Sequence[TuningTask], portable: bool = False) -> None:
        """A `portable` snapshot leaves this machine, so it holds only the bytes that its nest reads."""
        started, budget, rehearsal = time.monotonic(), self._budget, self._request.rehearsal
        capture, program = self._prepare(tasks)
        if program is None:
            return
        if self._request.options.build:
            self.deadline += time.monotonic() - started
        else:
            self.counted_build_seconds = time.monotonic() - started
        nests = [task for task in tasks if not task.parts]
        slow = _SLOW_CALL * budget if len(nests) == 1 else 0.0
        late = _LATE * budget if len(nests) <= _FEW and not portable else 0.0
        if rehearsal is None:
            patient = budget >= _PATIENT
            limit = (2 if patient else _STARTING) * budget
            outcome = capture.profile(program, limit, _PROFILING * budget, slow, late)
            uncounted = capture.start_seconds if patient else 0.0
        else:
            self.free_run_seconds = 5 * rehearsal + 30
            outcome = capture.profile(program, self.free_run_seconds)
            uncounted = outcome.seconds
        self.deadline += uncounted
        self.launched, self.ending, self.run_seconds = program, outcome.describe(), outcome.seconds
        self.counted_run_seconds = outcome.seconds if rehearsal is None else 0.0
        self._note(program, outcome, capture.profiles, slow)
        self._sort_out(nests, outcome, 0.0 if rehearsal is None else _MINOR * outcome.seconds)
        for run in (task for task in tasks if task.parts):
            _take_parts_time(run)
            run.skipped = None if self._request.options.to else reason_to_skip(run)
        hot = [task for task in tasks if task.profile.shapes and not task.skipped]
        build = self._traced if portable else self._original
        built = self._toolchain.together([partial(build, task) for task in hot])
        chosen = {s.number: representatives(s.profile.shapes) for s, ok in zip(hot, built, strict=True) if ok}
        limit = 2 * outcome.seconds + (2 if portable else _PROFILING) * budget
        # A run is recorded before its parts, and must not use up their time.
        limit *= len(hot) / max(sum(not task.parts for task in hot), 1) or 1
        hurry = outcome.status == "timeout" or outcome.seconds > _PROFILING * budget / 4
        started = time.monotonic()
        capture.snapshot(program, chosen, limit, hurry, _LATE * budget, traced=portable)
        self.deadline += min(uncounted, time.monotonic() - started)

    def _prepare(self, tasks: Sequence[TuningTask]) -> tuple[Capture, launch.UserProgram | None]:
        capture = Capture(self._toolchain, self._program.source, [(s.nest, s.outline) for s in tasks])
        for number, (task, profile) in enumerate(zip(tasks, capture.profiles, strict=True)):
            task.number, task.profile = number, profile
        builds: list[Callable[[], launch.UserProgram | None]] = [
            self._toolchain.build_harness,
            partial(self._build, capture),
        ]
        return capture, self._toolchain.together(builds)[1]

    def _build(self, capture: Capture) -> launch.UserProgram | None:
        request, toolchain, options = self._request, self._toolchain, self._request.options
        if options.run:
            file = request.folder / Path(request.name).name
            commands = options.build, options.run
            main = _has_main(self._program)
            return launch.by_commands(toolchain, capture.instrumented(), file, *commands, main, request.view)
        try:
            return launch.own_main(toolchain, capture.instrumented(), request.folder, self._budget / 3)
        except BuildFailed as failure:
            self._note_privately(
                f"The file does not build by itself ({failure}); --build and --run would give real inputs."
            )
            return None

    def _original(self, task: TuningTask) -> bool:
        try:
            source = units.nest_unit(task.outline, task.nest.site.text)
            name = f"nest{task.number}.so"
            task.built = self._toolchain.library(source, "timed", self.deadline, name)
        except (BuildFailed, OutOfTime):
            return False
        return True

    def _traced(self, task: TuningTask) -> bool:
        nest, outline, name = task.nest, task.outline, f"traced{task.number}.so"
        clang = self._program.unit.predefined("__clang__") is not None
        slow = any(shape.each > _QUICK_CALL or shape.open_ended for shape in task.profile.shapes)
        listed = task.found.with_every_read() if slow else None
        for text in filter(None, (first_accesses(listed, outline) if listed else None, nest.site.text)):
            with suppress(BuildFailed):
                build_traced(self._toolchain, nest, outline, text, clang, self.deadline, name)
                return True
        flag = "-fsanitize=kernel-address"
        task.profile.problem = f"the compiler could not build it with {flag}, which finds its bytes"
        return False

    def _note_privately(self, note: str) -> None:
        self.notes.append(note)
        self.private_notes.append(note)

    def _note(
        self, program: launch.UserProgram, outcome: Outcome, profiles: Sequence[Profile], slow: float
    ) -> None:
        shapes = [shape for profile in profiles for shape in profile.shapes]
        if outcome.status == "timeout":
            if not (slow and len(shapes) == 1 and shapes[0].open_ended):
                stopped = f"The program was stopped after {outcome.seconds:.2g} s"
                self.notes.append(f"{stopped}; a larger --budget lets it run longer.")
        elif outcome.status != "ok":
            lines = outcome.stderr.decode(errors="replace").strip().splitlines()
            said = f" ({lines[-1][:200]})" if lines and outcome.status == "failed" else ""
            self._note_privately(f"The program {outcome.describe()}{said}{program.explain(outcome)}.")

    @staticmethod
    def _sort_out(tasks: Sequence[TuningTask], outcome: Outcome, least: float) -> None:
        total = sum(task.profile.seconds for task in tasks)
        for task in tasks:
            profile = task.profile
            cold = profile.seconds < _COLD * total
            if outcome.status == "crashed" and any(shape.unfinished for shape in profile.shapes):
                task.skipped = f"the original crashes: the program {outcome.describe()} while in this nest"
            elif cold and profile.shapes and not any(shape.unfinished for shape in profile.shapes):
                share = f"{profile.seconds / total:.1%} of all loops' time"
                task.skipped = f"it takes {share} when the program is run; --line picks it out"
            elif 0 < profile.seconds < least:
                task.skipped = f"it takes {profile.seconds / outcome.seconds:.1%} of the program's time"
            elif cold and outcome.status == "ok":
                task.skipped = "it is never reached when the program is run"
            elif not profile.shapes:
                profile.problem = "the program did not reach it"

    def pack(self, tasks: Sequence[TuningTask], path: Path) -> None:
        """Writes a bundle, leaving out the largest snapshots until the rest fit."""
        files = {
            self._toolchain.folder / snapshot_name(task.number, call.shape): (task, call)
            for task in tasks
            for call in task.profile.calls
        }
        notes = [note for note in self.notes if note not in self.private_notes]
        while not bundle.write(
            path, list(map(_entry, tasks)), list(files), list(map(bundle.printable, notes))
        ):
            task, call = files.pop(max(files, key=lambda file: file.stat().st_size))
            task.profile.calls.remove(call)
            task.profile.problem = "its snapshot is too large to upload"
            notes.append(
                f"The snapshot of {task.where}, with {call.shape}"
                f" was left out: a server takes {bundle.MAX_BUNDLE_BYTES >> 20} MiB of compressed inputs."
            )

    def _unpack(self, tasks: Sequence[TuningTask], path: Path) -> Sequence[str]:
        for number, task in enumerate(tasks):
            task.number = number
            task.profile.problem = "it reads differently on the machine where the inputs were captured"
        known = {(*task.place, bundle.signature(task.outline)): task for task in tasks}

        def owner(entry: bundle.Entry) -> TuningTask | None:
            return known.get((entry.function, entry.line, entry.label, entry.signature))

        def place(entry: bundle.Entry, call: Call) -> Path | None:
            task = owner(entry)
            return self._toolchain.folder / snapshot_name(task.number, call.shape) if task else None

        header = bundle.read(path, place)
        for entry in header.entries:
            if its := owner(entry):
                its.profile = Profile(list(entry.shapes), list(entry.calls), entry.problem, elsewhere=True)
                its.skipped = entry.skipped
        self._toolchain.build_harness()
        return header.notes


def _take_parts_time(run: TuningTask) -> None:
    """Scales a run's times to the sum of its parts', since its own clock also counted their probes."""
    profile, seconds = run.profile, sum(part.profile.seconds for part in run.parts)
    if seconds and profile.shapes:
        scale = seconds / profile.seconds
        profile.shapes = [replace(each, seconds=max(each.seconds * scale, 1e-9)) for each in profile.shapes]


def _entry(task: TuningTask) -> bundle.Entry:
    profile, signature = task.profile, bundle.signature(task.outline)
    skipped, problem = (text and bundle.printable(text) for text in (task.skipped, profile.problem))
    return bundle.Entry(*task.place, signature, tuple(profile.shapes), tuple(profile.calls), skipped, problem)
