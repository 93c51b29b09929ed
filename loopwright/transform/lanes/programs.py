"""Makes the final code of each loop over lanes, once every step has been applied, and finds it memory."""

from dataclasses import dataclass, replace

from loopwright.analysis.dependences import Dependence, dependences
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.nest import Buffer, Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.transform.lanes.divergence import Divergence
from loopwright.transform.lanes.invariants import without_repeats
from loopwright.transform.lanes.lane_code import LaneCode, lane_code
from loopwright.transform.lanes.narrowing import narrowed
from loopwright.transform.lanes.ordering import with_serial_tail, with_watch
from loopwright.transform.lanes.shared_loops import with_shared_loops
from loopwright.transform.memory.stack import MAX_STACK_BYTES, SMALL_ARRAY_BYTES


@dataclass(frozen=True, slots=True)
class LaneProgram:
    code: LaneCode
    divergence: Divergence
    on_stack: tuple[Symbol, ...]  # of the lanes' arrays; the others are buffers of the nest


def with_lane_programs(nest: Nest) -> tuple[Nest, dict[str, LaneProgram]]:
    """The nest with the buffers that its lanes need, and their programs by the labels of their loops."""
    programs, buffers = {}, list(nest.buffers)
    for loop, around in tree.walk(nest.body):
        if isinstance(loop, Loop) and loop.masked:
            program = lane_program(nest, loop, around)
            if isinstance(program, Dependence):
                raise Refusal(loop.line, f"after a later step, {program} joins two lanes of {loop.label}")
            programs[loop.label] = program
            refilled, lanes = tuple(outer.label for outer in around), Poly.of(program.code.count)
            arrays = (each for each in program.code.arrays.items() if each[0] not in program.on_stack)
            buffers += [Buffer(array, (length, lanes), refilled, of_lanes=True) for array, length in arrays]
    return replace(nest, buffers=tuple(buffers)) if programs else nest, programs


def lane_program(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> LaneProgram | Dependence:
    """Gives a dependence that keeps the lanes from running side by side, if there is one. Raises Refusal."""
    carried = [each for each in dependences(nest, loop, around) if each.carried]
    if barred := next(
        (each for each in carried if each.source.access.barrier or each.sink.access.barrier), None
    ):
        return barred
    # Threads that the user started would share a buffer, and a call that never returns would lose it.
    shared = any(outer.pragma and not outer.threaded for outer in around)
    heap = (
        nest.site.allocator is not None
        and not shared
        and not any(a.barrier for a in tree.accesses(nest.body))
    )
    code, aliases = lane_code(nest, loop), nest.assumptions.may_alias

    def with_even_loops(whole: LaneCode) -> LaneCode:
        return replace(whole, body=with_shared_loops(whole.body, loop.range))

    if carried and all(each.source.access.base != each.sink.access.base for each in carried):
        unwatched = without_repeats(with_even_loops(code), heap, stores_last=True)
        if watching := with_watch(unwatched, aliases):
            return _program(watching, loop, heap)
    if carried:
        if (ordered := with_serial_tail(code, {each.sink.access.base for each in carried})) is None:
            return carried[0]
        code = ordered
    # A value may be kept in a variable only where no store under another name can change it.
    code = with_even_loops(code)
    return _program(code if aliases else without_repeats(code, heap), loop, heap)


def _program(code: LaneCode, loop: Loop, heap: bool) -> LaneProgram:
    # Each statement becomes an object of its own, by which the analysis knows it.
    body, stores, tail = (
        ir.rewritten(part, lambda each: each) for part in (code.body, code.stores, code.tail)
    )
    code = replace(code, body=body, stores=stores, tail=tail)
    divergence = Divergence(code.lane, (*body, *stores), tail)
    if not (stores or tail) and (narrow := narrowed(body, divergence)):
        code, divergence = replace(code, body=narrow), Divergence(code.lane, narrow, ())
    sizes = {
        array: (length.constant or 0) * array.type.size * code.count for array, length in code.arrays.items()
    }
    on_stack = {
        array: size for array, size in sizes.items() if size and (size <= SMALL_ARRAY_BYTES or not heap)
    }
    if (
        sum(on_stack.values()) + sum(each.type.size * code.count for each in divergence.varying)
        > MAX_STACK_BYTES
    ):
        reason = f"the lanes' variables would take more than {MAX_STACK_BYTES >> 10} KiB of stack"
        raise Refusal(loop.line, reason, "use fewer lanes")
    return LaneProgram(code, divergence, tuple(on_stack))
