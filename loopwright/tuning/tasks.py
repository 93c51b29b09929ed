"""The nests that can be run by themselves, with what is known of each."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

from loopwright.analysis.nests import FoundNest, adjacent_runs, join_nests
from loopwright.errors import InputError
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.ir.refusal import Refusal
from loopwright.measure.build.toolchain import Library
from loopwright.measure.inputs.capture import Profile
from loopwright.measure.inputs.generate import Generator
from loopwright.measure.inputs.sizes import USUAL_WORK
from loopwright.search.adjacent_nests import reused_arrays, streams
from loopwright.tuning.adjacent_nests import promising
from loopwright.tuning.request import Options, Request
from loopwright.tuning.result import Place

_RUNS = 3  # of one function
_LARGE = 512 << 10  # bytes; less stays in the second-level cache from one nest to the next


@dataclass(slots=True)
class TuningTask:
    """A nest that is to be tuned."""

    found: FoundNest
    nest: Nest
    outline: Outline
    generator: Generator
    profile: Profile = field(default_factory=Profile)
    number: int = 0  # in the names of its snapshots
    built: Library | None = None  # the original
    skipped: str | None = None
    unseen_seconds: float = 0.0  # about how long its calls went on after the program was stopped
    parts: "tuple[TuningTask, ...]" = ()  # where it is a run of other tasks

    @staticmethod
    def of(found: FoundNest, nest: Nest, options: Options) -> "TuningTask":
        outline = found.outline()
        return TuningTask(found, nest, outline, Generator(nest, outline, options.args))

    @property
    def place(self) -> Place:
        """What names it in records."""
        return self.found.function, self.found.line, self.found.label


def tasks_of(
    found: list[FoundNest], request: Request, strict: bool = True
) -> tuple[list[TuningTask], dict[int, Refusal]]:
    """And, by the id of their `Found`, why the others cannot be run by themselves."""
    tasks, refused = [], {}
    for each in found:
        if each.nest is not None:
            try:
                tasks.append(TuningTask.of(each, each.nest, request.options))
            except Refusal as refusal:
                refused[id(each)] = refusal
    known = {name for task in tasks for name in task.generator.names}
    for name in request.options.args if tasks and strict else ():
        if name not in known:
            listed = f"the loops take {', '.join(sorted(known))}" if known else "the loops take none"
            raise InputError(f"--arg {name} names no input; {listed}; a macro is set with -D", request.name)
    runs = _neighbours if request.options.to else _runs
    return tasks + runs(found, tasks, request.options), refused


def _neighbours(found: list[FoundNest], tasks: list[TuningTask], options: Options) -> list[TuningTask]:
    """Ported together, they share their transfers. Threads have none."""
    known, runs = {id(task.found): task for task in tasks}, []
    for row in () if options.to == "openmp" else adjacent_runs(each for each in found if id(each) in known):
        if (run := join_nests(row)).nest is not None:
            with suppress(Refusal):
                parts = tuple(known[id(part)] for part in row)
                runs.append(replace(TuningTask.of(run, run.nest, options), parts=parts))
    return runs


def _runs(found: list[FoundNest], tasks: list[TuningTask], options: Options) -> list[TuningTask]:
    """Only a search that may leave its space's stages can find a fusion."""
    if options.mode != "search" or options.space != "default":
        return []
    runs: list[TuningTask] = []
    known, counts = {id(task.found): task for task in tasks}, Counter[str]()
    for run in promising([each for each in found if id(each) in known]):
        counts[run.found.function] += 1
        if counts[run.found.function] <= _RUNS:
            with suppress(Refusal):
                parts = tuple(known[id(part)] for part in run.parts)
                runs.append(replace(TuningTask.of(run.found, run.nest, options), parts=parts))
    return runs


def passed_over(run: TuningTask) -> str | None:
    """Why a run is not worth a search, given what is known of the program's calls."""
    reached = [bool(task.profile.shapes) for task in (run, *run.parts)]
    if sum(not part.skipped for part in run.parts) < 2 or any(reached) != all(reached):
        return "too few of its nests are hot"
    sizes = run.generator.sizes
    values = sizes.at(sizes.scale_for(USUAL_WORK))
    values.named |= run.profile.shapes[0].sizes if run.profile.shapes else {}
    shared = dict.fromkeys(reused_arrays(run.nest), 0.0)
    for access, around in (stream for part in run.nest.body for stream in streams([part])):
        covered = float(access.type.size)
        for loop in around:
            low, high = loop.range.low.evaluate(values), loop.range.high.evaluate(values)
            values[loop.var] = (low + high) // 2
            covered *= max(0, high - low + 1)
        if access.base in shared:
            shared[access.base] = max(shared[access.base], covered)
    return None if sum(shared.values()) >= _LARGE else "the arrays that its nests share fit the cache"
