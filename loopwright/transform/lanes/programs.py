"""Makes the final code of each loop over lanes, once every step has been applied, and finds it memory."""

from dataclasses import dataclass, replace

from loopwright.analysis.dependences import independent
from loopwright.ir import kernel as k
from loopwright.ir import tree
from loopwright.ir.nest import Buffer, Loop, Nest
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.transform.lanes.divergence import Divergence
from loopwright.transform.lanes.invariants import without_repeats
from loopwright.transform.lanes.lane_code import LaneCode, lane_code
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
            if not independent(nest, loop, around):
                raise Refusal(
                    loop.line, f"a later step has made the lanes of {loop.label} depend on each other"
                )
            programs[loop.label] = program = _program(nest, loop, around)
            refilled, lanes = tuple(outer.label for outer in around), Poly.of(program.code.count)
            arrays = (each for each in program.code.arrays.items() if each[0] not in program.on_stack)
            buffers += [Buffer(array, (length, lanes), refilled, of_lanes=True) for array, length in arrays]
    return replace(nest, buffers=tuple(buffers)) if programs else nest, programs


def _program(nest: Nest, loop: Loop, around: tuple[Loop, ...]) -> LaneProgram:
    # Threads that the user started would share a buffer, and a call that never returns would lose it.
    shared = any(outer.pragma and not outer.threaded for outer in around)
    barred = any(access.barrier for access in tree.accesses(nest.body))
    heap = nest.site.allocator is not None and not shared and not barred
    code = lane_code(nest, loop)
    if not nest.assumptions.may_alias:  # the lanes may be independent only by the user's word
        code = without_repeats(code, tables=heap)
    code = replace(code, body=k.rewritten(code.body, lambda each: each))  # so that no statement stands twice
    divergence = Divergence(code.lane, code.body)
    sizes = {
        array: length.constant and length.offset * array.type.size * code.count
        for array, length in code.arrays.items()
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
