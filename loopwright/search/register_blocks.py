"""Register blocks: sums for several rows and columns at once, held in vectors across the loop that adds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from loopwright.ir import tree
from loopwright.ir.nest import Loop, Nest
from loopwright.search.schedule_builder import Outcomes, ScheduleBuilder, hottest, summed_over
from loopwright.transform.loops.split import Peel
from loopwright.transform.loops.tile import Strip
from loopwright.transform.memory.elements import array_name
from loopwright.transform.memory.pack import Pack, packable
from loopwright.transform.memory.replace import Replace
from loopwright.transform.step import Step
from loopwright.transform.vector.jam import Jam
from loopwright.transform.vector.sink import Vectorize

_CHOICES = 3  # of loops, for each statement


@dataclass(frozen=True, slots=True)
class Shape:
    vectors: int  # side by side; or, without lanes, scalars
    rows: int
    lanes: bool = True
    packed: bool = False
    panel_rows: int = 0  # with this, everything is packed at once, and so many rows meet each panel in turn
    transposed: bool = False  # the other operand is packed too


@dataclass(frozen=True, slots=True)
class _Plan:
    """Which loops, by their origins, play which part for the statement on a line."""

    line: int
    along: str  # its iterations become lanes
    across: str | None  # its iterations share what the lanes load
    summing: tuple[str, ...]
    size: int  # of an element


# Twelve sums leave room in sixteen registers for three vectors and a scalar.
FAMILIES = {
    "panel": (Shape(3, 4, packed=True), Shape(2, 4, packed=True), Shape(3, 4, packed=True, transposed=True)),
    "panels": (Shape(3, 4, packed=True, panel_rows=64),),
    "lanes": (Shape(3, 4), Shape(8, 1), Shape(4, 1), Shape(2, 4), Shape(2, 1), Shape(4, 1, packed=True)),
    "scalars": (Shape(4, 2, lanes=False), Shape(8, 1, lanes=False), Shape(4, 1, lanes=False)),
}


def register_blocks(outcome: Outcomes, shapes: tuple[Shape, ...]) -> Iterator[tuple[Step, ...]]:
    """The likeliest choice of loops first. Each schedule treats all the deepest loops alike."""
    nest = ScheduleBuilder(outcome).nest
    for choice in range(_CHOICES):
        for shape in shapes:
            options = [_plans(leaf, shape) for leaf in hottest(nest)]
            if not any(plans[choice:] for plans in options):
                continue
            builder = ScheduleBuilder(outcome)
            chosen = [plans[min(choice, len(plans) - 1)] for plans in options if plans]
            # Every statement gets its sums first, since jamming a loop around them all copies them all.
            ready = [plan for plan in chosen if _arrange(builder, plan, shape)]
            if sum(_block(builder, plan, shape, nest) for plan in ready):
                yield builder.steps


def _plans(leaf: tree.Leaf, shape: Shape) -> list[_Plan]:
    summing = summed_over(leaf)
    free = [loop for loop in reversed(leaf.around) if loop not in summing and abs(loop.range.step) == 1]
    accesses = tree.accesses(leaf.around[-1].body)
    loads = [a for a in accesses if a.base.kind != "local" and summing and a.moves_with(summing[-1].var)]
    size = max((access.type.size for access in leaf.statement.accesses if access.writes), default=0)
    pairs: list[tuple[Loop, Loop | None]] = [(loop, None) for loop in free]
    if shape.rows > 1 or shape.packed:
        pairs = list(permutations(free, 2))
    ranked = []
    for along, across in pairs if summing and size else ():
        moving = [access for access in loads if access.moves_with(along.var)]
        shared = [access for access in moving if across and not access.moves_with(across.var)]
        jumping = [a for a in moving if not a.in_order(along.var) and not (shape.packed and a in shared)]
        stores = [a for a in tree.accesses(along.body) if a.writes and a.moves_with(along.var)]
        scattered = sum(not access.in_order(along.var) for access in stores)
        origins = tuple(loop.origin for loop in summing)
        plan = _Plan(leaf.statement.line, along.origin, across.origin if across else None, origins, size)
        if (shared or not across) and not (shape.lanes and across and jumping):
            ranked.append(((len(jumping), scattered) if shape.lanes else (0, 0), plan))
    return [plan for _, plan in sorted(ranked, key=lambda pair: pair[0])]


def _arrange(builder: ScheduleBuilder, plan: _Plan, shape: Shape) -> bool:
    """Puts the block's loops outside the innermost that adds, and its sums in variables."""
    line, saved = plan.line, builder.steps
    blocked = [origin for origin in (plan.across, plan.along) if origin]
    if not all(builder.lift(line, origin, plan.summing[-1]) for origin in blocked):
        builder.steps = saved
        return False
    if plan.across and shape.packed:
        if shape.panel_rows and builder.lift(line, plan.across, plan.along):
            _on(builder, line, plan.across, lambda label: Strip((label,), (shape.panel_rows,)))
        if not builder.lift(line, plan.along, plan.across):
            builder.steps = saved
            return False
    path = builder.path(line)
    inside = 1 + max(at for at, loop in enumerate(path) if loop.origin in blocked)
    for loop in path[inside:]:
        # A loop that is empty only at the start of a triangle is sure to run after that.
        if loop.origin in plan.summing and (
            builder.take(Replace(loop.label))
            or (path[0].var in loop.range.symbols and builder.take(Peel(path[0].label), Replace(loop.label)))
        ):
            break
    return True


def _block(builder: ScheduleBuilder, plan: _Plan, shape: Shape, nest: Nest) -> bool:
    line, along, across = plan.line, plan.along, plan.across
    before = builder.steps

    def rows() -> None:
        if across and shape.rows > 1:
            _on(builder, line, across, partial(Jam, factor=shape.rows))

    # The outer loop is cut first, so that its remainder stays a plain copy.
    if across and builder.is_outside(line, across, along):
        rows()
    if shape.transposed and not _pack(builder, plan, builder.loop(line, along), transposing=True):
        builder.steps = before
        return False
    lanes = max(2, nest.site.vector_bytes // plan.size)
    kind, factor = (Vectorize, lanes * shape.vectors) if shape.lanes else (Jam, shape.vectors)
    whole = builder.loop(line, along)
    if not _on(builder, line, along, partial(kind, factor=factor)):
        return builder.steps != before
    if whole and shape.lanes and shape.vectors > 2 and whole.range.trips is None:
        builder.take(Vectorize(f"{whole.label}.rest", lanes))
    if shape.packed and across:
        path = builder.path(line)
        tiles = next((loop for loop in path if loop.var.generated and abs(loop.range.step) > 1), None)
        if not _pack(
            builder, plan, tiles if shape.panel_rows else builder.loop(line, across), transposing=False
        ):
            builder.steps = before
            return False
    rows()
    return builder.steps != before


def _pack(builder: ScheduleBuilder, plan: _Plan, loop: Loop | None, transposing: bool) -> bool:
    """Packs the arrays that the lanes load or, when transposing, those that the sum walks across."""
    names = {
        array_name(access): None
        for access, axes in (packable(loop) if loop else ())
        if any(axis.origin in plan.summing for axis in axes)
        if (not access.in_order(axes[-1].var) if transposing else axes[-1].lanes)
    }
    return bool(loop and sum(builder.take(Pack(name, loop.label)) for name in names))


def _on(builder: ScheduleBuilder, line: int, origin: str, step: Callable[[str], Step]) -> bool:
    loop = builder.loop(line, origin)
    return loop is not None and abs(loop.range.step) == 1 and builder.take(step(loop.label))
