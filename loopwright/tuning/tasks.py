"""The nests that can be run by themselves, with what is known of each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from loopwright.analysis.nests import FoundNest, adjacent_runs, join_nests
from loopwright.errors import InputError
from loopwright.ir.nest import Nest
from loopwright.ir.outline import Outline
from loopwright.ir.refusal import Refusal
from loopwright.measure.build.toolchain import Library
from loopwright.measure.inputs.capture import Profile
from loopwright.measure.inputs.generate import Generator
from loopwright.search.adjacent_nests import reused_arrays, streams
from loopwright.tuning.adjacent_nests import Run, find_fusible_runs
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
    parts: "tuple[TuningTask, ...]" = ()  # the adjacent nests, if this task is a run of them

    @staticmethod
    def of(found: FoundNest, nest: Nest, options: Options) -> "TuningTask":
        outline = found.outline()
        return TuningTask(found, nest, outline, Generator(nest, outline, options.args))

    @property
    def where(self) -> str:
        return f"{self.found.function}, line {self.found.line}"

    @property
    def place(self) -> Place:
        return self.found.function, self.found.line, self.found.label


def tasks_of(
    found: list[FoundNest], request: Request, strict: bool = True
) -> tuple[list[TuningTask], dict[int, Refusal]]:
    """Returns the nests' tasks, and why the others cannot be run alone, by the id of each `FoundNest`."""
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
    by_found, runs = {id(task.found): task for task in tasks}, []
    for run in _runs([each for each in found if id(each) in by_found], request.options):
        with suppress(Refusal):
            parts = tuple(by_found[id(part)] for part in run.parts)
            runs.append(replace(TuningTask.of(run.found, run.nest, request.options), parts=parts))
    return tasks + runs, refused


def _runs(found: list[FoundNest], options: Options) -> Iterator[Run]:
    """The runs of adjacent nests that a job takes together."""
    if options.to:  # ported together, nests share their transfers, of which threads have none
        for row in () if options.to == "openmp" else adjacent_runs(found):
            if (run := join_nests(row)).nest is not None:
                yield Run(run, run.nest, tuple(row))
    elif options.mode == "search" and options.space == "default":  # no other search can find a fusion
        for _, runs in groupby(find_fusible_runs(found), lambda each: each.found.function):
            yield from islice(runs, _RUNS)


def reason_to_skip(run: TuningTask) -> str | None:
    """Why a run is not worth a search, given what is known of the program's calls."""
    reached = [bool(task.profile.shapes) for task in (run, *run.parts)]
    if sum(not part.skipped for part in run.parts) < 2 or any(reached) != all(reached):
        return "too few of its nests are hot"
    sizes = run.generator.sizes
    values = sizes.for_work()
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
