"""Chooses which loops the ranks share, and how."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from loopwright.backends.design import Design, runtime_file
from loopwright.backends.kernel_nodes import trips_of
from loopwright.backends.mpi.printer import source
from loopwright.backends.mpi.steps import Dealing, Program, cuttable, program
from loopwright.backends.mpi.touches import touches
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.ir.refusal import Refusal

RUNTIME = (
    "lw_mpi.c",
    "lw_mpi.h",
    *(f"lw_mpi_{part}.h" for part in ("sets", "messages", "plans", "steps", "calls")),
)
_CHUNKS, _LEADS = (2, 8, 32), (10, 35)
_FEW = 16  # iterations for each rank, below which the loops within are worth sharing instead

Cut = tuple[ir.For, ...]  # the loops that are shared out of one nest; none where rank 0 runs it all


@dataclass(frozen=True, slots=True)
class Settings:
    cuts: tuple[Cut, ...]  # for each outermost parallel loop
    dealing: Dealing


def runtime() -> dict[str, str]:
    return {name: runtime_file(name) for name in RUNTIME}


def designs(kernel: Kernel, sizes: Mapping[Symbol, int], ranks: int) -> Iterator[Design]:
    """The designs to try, the likeliest first. Raises Refusal where no loop can be shared."""
    choices = _choices(kernel, sizes, ranks)
    likeliest = tuple(cuts[0] for cuts in choices)
    uneven = any(_uneven(loop) for cut in likeliest for loop in cut)
    whole, dealt = [Dealing(overlap=True), Dealing()], [Dealing(chunks=_CHUNKS[1])]
    for dealing in dealt + whole if uneven else whole + dealt:
        yield design(kernel, Settings(likeliest, dealing))
    for depth in range(1, max(map(len, choices))):
        deeper = tuple(cuts[min(depth, len(cuts) - 1)] for cuts in choices)
        yield design(kernel, Settings(deeper, Dealing()))


def neighbours(best: Design, sizes: Mapping[Symbol, int], ranks: int) -> Iterator[Design]:
    """The designs with one setting changed, such as one nest cut another way or left to rank 0."""
    old = best.settings
    assert isinstance(old, Settings)
    dealings = [Dealing(chunks=count) for count in _CHUNKS if old.dealing.chunks > 1]
    dealings += [Dealing(overlap=True, lead=lead) for lead in _LEADS]
    found = [replace(old, dealing=dealing) for dealing in dealings]
    for at, cuts in enumerate(_choices(best.kernel, sizes, ranks)):
        found += [replace(old, cuts=(*old.cuts[:at], cut, *old.cuts[at + 1 :])) for cut in (*cuts, ())]
    return (design(best.kernel, settings) for settings in found if settings != old and any(settings.cuts))


def design(kernel: Kernel, settings: Settings) -> Design:
    loops, dealing = [loop for cut in settings.cuts for loop in cut], settings.dealing
    steps, labels = program(kernel, (loop.var for loop in loops)), [loop.label for loop in loops]
    schedule = [f"blocks({','.join(labels)})"]
    if dealing.chunks > 1:
        schedule.append(f"chunks({dealing.chunks})")
    if dealing.overlap:
        schedule.append("overlap()")
    if dealing.lead:
        schedule.append(f"lead({dealing.lead})")
    reason = _reason(steps, labels, dealing)
    files = {f"{kernel.name}.c": source(steps, dealing, reason), **runtime()}
    return Design(kernel, "; ".join(schedule), files, (f"{kernel.name}.o", "lw_mpi.o"), reason, settings)


def _reason(steps: Program, labels: Sequence[str], dealing: Dealing) -> str:
    blocks = f"{dealing.chunks} blocks" if dealing.chunks > 1 else "a block"
    larger = f" (rank 0's is {dealing.lead}% larger)" if dealing.lead else ""
    words = [f"each rank takes {blocks} of {' and '.join(labels)}{larger}"]
    if steps.steps[1:] or steps.steps[0].around:
        words.append("keeps its data between steps")
    if dealing.overlap:
        words.append("computes while its messages travel")
    return ", and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _choices(kernel: Kernel, sizes: Mapping[Symbol, int], ranks: int) -> list[list[Cut]]:
    """For each outermost parallel loop, the ways to share it; the likeliest first."""
    counts, choices = {label: usual for label, (_, usual, _) in trips_of(kernel, sizes).items()}, []
    for outer in _outermost(kernel, kernel.body):
        loops = [loop for loop in cuttable(outer) if _scattered(kernel, loop) is None]
        cuts: list[Cut] = [(loop,) for loop in loops]
        within = tuple(_outermost(kernel, outer.body))
        if counts[outer.label] < _FEW * ranks and within and within not in cuts:
            cuts.append(within)
        choices.append(sorted(cuts, key=lambda cut: -min(ranks * 4, *(counts[loop.label] for loop in cut))))
    if choices:
        return choices
    for loop in ir.loops(kernel.body):
        if loop.parallel and (array := _scattered(kernel, loop)):
            reason = f"which elements of `{array.name}` a block of loop {loop.label} writes depends on data"
            raise Refusal(loop.line, f"{reason}, so no rank can own them")
    obstacles = (loop.obstacle for loop in ir.loops(kernel.body) if loop.obstacle)
    raise next(obstacles, Refusal(kernel.line, "it has no counted loop for the ranks to share"))


def _outermost(kernel: Kernel, nodes: Sequence[ir.Node]) -> Iterator[ir.For]:
    for node in nodes:
        if isinstance(node, ir.For) and node.parallel and _scattered(kernel, node) is None:
            yield node
        else:
            yield from _outermost(kernel, ir.children(node))


def _scattered(kernel: Kernel, loop: ir.For) -> Symbol | None:
    """An array that any block of the loop may write anywhere."""
    steps = program(kernel, [loop.var])
    found = (touch for step in steps.steps if step.block for touch in touches(step, steps.arrays))
    return next((touch.array for touch in found if touch.anywhere and touch.use == "may write"), None)


def _uneven(loop: ir.For) -> bool:
    """Whether the loop's iterations plainly differ in their work."""
    return any(
        isinstance(node, ir.Repeat) or (isinstance(node, ir.For) and loop.var in node.range.span.symbols)
        for node, _ in ir.walk(loop.body)
    )
