"""Runs a nest in its own function, compiled within its whole file, where there is no program to run it in.

There the compiler knows what it knows in the user's build: local arrays, constants, fresh allocations and
inlined helpers. A checking build first shows that the function reaches the nest with the sizes that the
search timed.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.side_effects import filled_before
from loopwright.frontend.source.tokens import for_display, is_name, tokenize
from loopwright.ir import tree
from loopwright.ir.nest import Nest
from loopwright.ir.refusal import Refusal
from loopwright.measure.build.file_library import FileLibraries
from loopwright.measure.build.toolchain import BuildFailed, Library, Toolchain, runtime_source
from loopwright.measure.check.callers import Uncallable
from loopwright.measure.harness import MAX_RUN_SECONDS, Harness, Input, RunFailed
from loopwright.measure.inputs.capture import size_expressions, snapshot_name
from loopwright.measure.inputs.function_entry import entry_point, watched_live_ins, with_size_reports
from loopwright.measure.inputs.function_inputs import FunctionInputs
from loopwright.measure.inputs.recipe import Call, Recipe
from loopwright.measure.inputs.sizes import USUAL_WORK, Sizes, Values, work
from loopwright.measure.inputs.slices import Slicer
from loopwright.measure.profile.clocks import Clocks
from loopwright.measure.reading import Reading, mean_of
from loopwright.tuning.tasks import TuningTask

_FEW = 4  # for an integer that the nest does not use: a count of steps, or another nest's size
_PATIENCE = 1 / 8  # of the time that is left; slower calls of the function would give too few readings
_ENOUGH = 2e-3  # seconds in the nest; a function is called again until a reading has as many
_LONGEST_REPEATING = 0.05  # seconds of calls
_DWARFING = 20  # times the nest's own work
_NEVER = "__extension__({ volatile int loopwright_never = 0; loopwright_never; })"
_LEAKED_KILOBYTES = 512 << 10  # a function may return memory that its caller would free


class NoContext(Exception):
    """The message says why the function cannot be run on these inputs."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    """One way to call the function. function.c describes the last three fields."""

    input: Input
    integers: int
    longest_row: int
    own_memory: bool


@dataclass(slots=True)
class _Process:
    """Holds the inputs of one of the recipe's calls."""

    harness: Harness
    kilobytes: float  # of memory, after one call
    seconds: float  # of one call, with the restoring of its inputs


class FunctionRuns:
    """All builds run in the same processes, on the same memory."""

    def __init__(self, build: Callable[[Rewrite, float], Library], clocks: Clocks) -> None:
        self._build, self._clocks = build, clocks
        self.processes: list[_Process] = []

    @property
    def seconds(self) -> float:
        """About what one reading costs. The rest of the function may take far longer than the nest."""
        return sum(process.seconds for process in self.processes)

    def close(self) -> None:
        for process in self.processes:
            process.harness.close()

    def runner(self, rewrite: Rewrite, deadline: float) -> Callable[[float], Reading]:
        """Builds the file with the rewrite in place; raises BuildFailed or OutOfTime.

        The result takes a deadline, and gives the mean of one pass through the nest. It raises RunFailed
        or OutOfTime.
        """
        return partial(self._read, self._build(rewrite, deadline), {})

    def _read(self, library: Library, repeats: dict[int, int], deadline: float) -> Reading:
        """`repeats` has an entry for each process that has run this library before."""
        readings = []
        for at, process in enumerate(self.processes):
            if at not in repeats:  # the first call loads the code, and touches the file's globals
                first = self._call(process, library, 1, deadline)
                wanted = min(_ENOUGH / (first.seconds * first.passes), _LONGEST_REPEATING / process.seconds)
                repeats[at] = max(int(wanted), 1)
            readings.append(self._call(process, library, repeats[at], deadline))
            if process.harness.notes(deadline).get("kilobytes", 0) > process.kilobytes + _LEAKED_KILOBYTES:
                process.harness.close()
        return mean_of(readings, [process.harness.input.calls for process in self.processes])

    def _call(self, process: _Process, library: Library, repeats: int, deadline: float) -> Reading:
        process.harness.start(deadline)
        self._clocks.reset()
        limit = min(5 + 20 * repeats * process.seconds, MAX_RUN_SECONDS)
        process.harness.time(library, repeats, limit, deadline)
        reading = self._clocks.read().readings[0]
        if reading is None:
            raise RunFailed("crashed", "the function did not get through the nest")
        return reading


def function_runs(
    toolchain: Toolchain,
    program: Program,
    task: TuningTask,
    recipe: Recipe,
    deadline: float,
    others: Sequence[Nest] = (),
) -> FunctionRuns:
    """Raises NoContext, or OutOfTime. The toolchain's folder must hold the harness and the snapshots.

    `others` are the file's nests. One that would dwarf the task at its sizes is compiled, but not run.
    """
    try:
        return _SetUp(toolchain, program, task, recipe, deadline).runs(others)
    except Uncallable as failure:
        raise NoContext(str(failure)) from None
    except Refusal as refusal:
        raise NoContext(f"a helper cannot be read: {refusal.reason}") from None
    except BuildFailed as failure:
        raise NoContext(f"a call of the function does not build: {failure}") from None


class _SetUp:
    def __init__(
        self, toolchain: Toolchain, program: Program, task: TuningTask, recipe: Recipe, deadline: float
    ) -> None:
        assert task.found.loops is not None
        self._toolchain, self._program, self._task = toolchain, program, task
        self._recipe, self._deadline = recipe, deadline
        self._loops, self._function = task.found.loops, task.found.loops.function
        self._roots = (task.found.node, *task.found.following)
        self._sizes = size_expressions(task.nest, task.outline)
        self._patience = _PATIENCE * min(deadline - time.monotonic(), MAX_RUN_SECONDS)
        accesses = tree.accesses(task.nest.body)
        self._depends_on_data = task.generator.sizes.irregular or not all(
            access.exact and access.always for access in accesses
        )
        # What the function keeps from one call to the next may lead a second call elsewhere.
        self._remembers = any(not variable.automatic for _, variable in self._function.assignments)
        self._setup: Library | None = None

    def runs(self, others: Sequence[Nest]) -> FunctionRuns:
        toolchain, program, task, deadline = self._toolchain, self._program, self._task, self._deadline
        if program.fragment or self._function.name == "main":
            raise NoContext("it is a bare loop" if program.fragment else "it is in `main`")
        calls: Sequence[Call | None] = self._recipe.calls or [None]
        if self._recipe.calls and self._depends_on_data and (name := self._computed_before()):
            computed = "which the function computes from other data"
            raise NoContext(f"the nest's time depends on `{name}`, {computed}")
        timed = [self._timed_sizes(call) for call in calls]
        shared = {
            name: size for name, size in timed[0].items() if all(each.get(name) == size for each in timed)
        }
        inputs = FunctionInputs(program, self._function, self._roots, task.outline, shared)
        ending = f"\n{entry_point(self._function, task.outline, inputs)}".encode("latin-1")
        site = task.nest.site
        reporting = Rewrite(site, with_size_reports(task.outline, list(self._sizes.values()), site.text), ())
        skipped = list(self._skipped(others, timed[0]))
        libraries = FileLibraries(toolchain, program)
        builds: list[Callable[[], Any]] = [
            partial(
                libraries.compile, apply_rewrites(program.source, [reporting, *skipped]) + ending, deadline
            ),
            partial(toolchain.library, runtime_source("function.c"), "helper", deadline),
        ]
        compiled, runtime = toolchain.together(builds)
        checker = libraries.link(compiled, runtime, deadline)
        clocks = Clocks(toolchain.subfolder(), 1 + len(skipped))

        def build(rewrite: Rewrite, due: float) -> Library:
            source = clocks.around(program.source, [rewrite, *skipped]) + ending
            return libraries.link(libraries.compile(source, due), runtime, due)

        runs = FunctionRuns(build, clocks)
        try:
            for call in calls:
                runs.processes.append(self._start(call, checker, inputs.makes_up_integers))
        except BaseException:
            runs.close()
            raise
        return runs

    def _skipped(self, others: Sequence[Nest], sizes: Mapping[str, float]) -> Iterator[Rewrite]:
        """Sizes that suit a single loop would keep a triple one beside it busy for hours."""
        own, values = self._task.nest, Values(sizes, _FEW)
        most = _DWARFING * max(work(own.body, values), USUAL_WORK / 4)
        scratch = self._read_names() & {
            v.name for v in self._function.variables.values() if v.storage == "auto" and v.type.target
        }
        taken = [own.site]
        for nest in sorted(others, key=lambda each: len(each.site.text)):
            site, earlier = nest.site, nest.site.start < own.site.start
            overlaps = any(site.start < other.end and other.start < site.end for other in taken)
            if overlaps or site.function != own.site.function:
                continue
            needed = self._depends_on_data or not scratch.isdisjoint(tokenize(site.text))
            if work(nest.body, values) > most and not (earlier and needed):
                taken.append(site)
                yield Rewrite(site, f"{{ if ({_NEVER}) {{\n{site.text}\n}} }}", ())

    def _timed_sizes(self, call: Call | None) -> Mapping[str, float]:
        return call.timed_sizes if call else self._recipe.sizes

    def _start(self, call: Call | None, checker: Library, free_integers: bool) -> _Process:
        """The first attempt that reaches the nest as the search ran it."""
        reasons, slow = [], math.inf
        for attempt in self._attempts(call):
            if attempt.integers >= slow or (attempt.integers != _FEW and not free_integers):
                continue
            settings = f"{attempt.integers} {attempt.longest_row} {int(attempt.own_memory)}"
            toolchain = self._toolchain
            environment = {**toolchain.environment, "LOOPWRIGHT_CALL": settings}
            launching = toolchain.launching(toolchain.launcher, environment, toolchain.threads)
            harness = Harness(launching, attempt.input, {"timed": checker})
            try:
                harness.start(self._deadline, self._patience)
                reason = self._difference(call, attempt, notes := harness.notes(self._deadline))
                if not reason and self._remembers:
                    harness.time(checker, 1, self._patience, self._deadline)
                    reason = self._difference(call, attempt, harness.notes(self._deadline))
                if not reason:
                    return _Process(harness, notes.get("kilobytes", 0), harness.seconds["timed"])
            except RunFailed as failure:
                reason = f"the function fails on made-up arguments: {failure.detail}"
                if failure.status == "timeout":  # only fewer steps are worth one more wait
                    slow = _FEW if slow == math.inf else -math.inf
            except BaseException:
                harness.close()
                raise
            harness.close()
            reasons.append(reason)
        raise NoContext(reasons[0])

    def _attempts(self, call: Call | None) -> Iterator[_Attempt]:
        sizes = self._timed_sizes(call)
        largest = int(max([*sizes.values(), 0 if call else self._recipe.scale, _FEW]))
        known, values = self._task.generator.sizes, Values(sizes, largest)
        spans = (known.span(extent.elements, values) for extent in known.extents if extent.rows)
        row = max((span[1] - min(span[0], 0) + 1 for span in spans if span), default=largest)
        for given in self._inputs(call, largest):
            # An integer may also choose between nests, or be checked against the nest's sizes.
            for integers in dict.fromkeys((_FEW, 1, 0, largest)):
                yield _Attempt(given, integers, row, own_memory=False)
                if integers == _FEW and given.made_up and not self._depends_on_data:
                    yield _Attempt(given, integers, row, own_memory=True)

    def _inputs(self, call: Call | None, largest: int) -> Iterator[Input]:
        """A snapshot holds only the bytes that the nest touches, which is too few for other loops."""
        task, generator = self._task, self._task.generator
        values = Values(self._recipe.sizes, self._recipe.scale)
        if call:
            inside = {loop for root in self._roots for loop in self._loops.within(root)}
            if self._depends_on_data or inside.issuperset(self._function.loops):
                cut = Slicer(task.nest, task.outline).words(call.cut)
                command = f"load {snapshot_name(task.number, call.shape)}{cut}"
                yield Input(command, str(call.shape), call.weight)
            if self._depends_on_data:
                return
            values = Sizes(task.nest, {**generator.sizes.fixed, **self._timed_sizes(call)}).at(largest)
        self._setup = self._setup or self._toolchain.library(generator.source, "helper", self._deadline)
        made = generator.input(self._setup, values, 0, signed=False)
        yield Input(made.command, made.description, call.weight if call else 1.0)

    def _difference(self, call: Call | None, attempt: _Attempt, notes: Mapping[str, float]) -> str | None:
        """How the function's run of the nest differs from the search's."""
        if not notes.get("passes"):
            return "the function does not reach the nest on made-up arguments"
        timed = self._timed_sizes(call)
        for at, name in enumerate(self._sizes):
            seen = {notes.get(f"least{at}", math.nan), notes.get(f"most{at}", math.nan)}
            if name in timed and (others := seen - {timed[name]}):
                found, wanted = (f"{for_display(name)}={size:.10g}" for size in (min(others), timed[name]))
                return f"the function reaches the nest with {found}, not {wanted}"
        replayed = not attempt.input.made_up and self._depends_on_data
        steering = self._read_names() if replayed else self._task.generator.in_headers
        differing = int(notes.get("differing", 0))
        for at, live_in in enumerate(watched_live_ins(self._task.outline)):
            if differing >> at & 1 and (live_in.name in steering or (replayed and live_in.type.is_number)):
                name = for_display(live_in.name)
                return f"the nest's time depends on `{name}`, which differs in the function"
        return None

    def _read_names(self) -> set[str]:
        """The variables and fields through which the nest reads memory."""
        reads = (access for access in tree.accesses(self._task.nest.body) if not access.writes)
        texts = (access.text if access.base.kind == "unknown" else access.base.text for access in reads)
        return {word for text in texts for word in tokenize(text) if is_name(word)}

    def _computed_before(self) -> str | None:
        """An array that the nest reads, and that the function first fills from data beyond the snapshot."""
        read, filled = self._read_names(), filled_before(self._function, self._roots[0])
        return next((for_display(name) for name in filled if name in read), None)
