"""Schedules that run a loop in vector lanes, for nests with conditions, calls or irregular loops."""

from collections.abc import Iterator

from loopwright.analysis.dependences import independent
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.nest import Branch, Loop, Nest
from loopwright.search.image_seeds import image_seeds
from loopwright.search.schedule_builder import Outcomes, ScheduleBuilder
from loopwright.transform.lanes.step import Lanes
from loopwright.transform.loops.interchange import Interchange
from loopwright.transform.memory.privatise import Privatise
from loopwright.transform.step import Step

_VECTORS = (2, 4, 1)  # in flight at once


def lane_seeds(outcome: Outcomes) -> Iterator[tuple[Step, ...]]:
    """The deepest loops that allow it come first. A loop around one is also tried inside it, where its
    iterations can share the lanes' gathers and calls."""
    yield from image_seeds(outcome)
    nest = ScheduleBuilder(outcome).nest
    loops = [
        (node, around) for node, around in tree.walk(nest.body) if isinstance(node, Loop) and _is_mixed(node)
    ]
    for vectors in _VECTORS:
        for loop, around in sorted(loops, key=lambda each: (tree.is_innermost(each[0]), -len(each[1]))):
            costly = not _operations(loop).isdisjoint(("call", "loop", "/"))
            if tree.is_innermost(loop) and not costly and not independent(nest, loop, around):
                continue  # nearly all of its work would stay in order
            step = Lanes(loop.label, vectors * _lanes_of_a_vector(nest, loop))
            builder = ScheduleBuilder(outcome)
            if not (builder.take(step) or builder.take(Privatise((loop.label,)), step)):
                continue
            swapped = (Interchange((around[-1].label, loop.label)), *builder.steps) if around else ()
            if swapped and _operations(loop) & {"call", "inline"}:
                yield swapped
            yield builder.steps


def _operations(loop: Loop) -> set[str]:
    return {operation for leaf in tree.leaves([loop]) for operation in leaf.statement.operations}


def _is_mixed(loop: Loop) -> bool:
    """Whether the loop has more than the floating-point arithmetic that `vectorize` serves."""
    branches = any(isinstance(node, Branch) for node, _ in tree.walk(loop.body))
    indirect = not all(access.exact for access in tree.accesses([loop]))
    return branches or indirect or not all(leaf.statement.uniform for leaf in tree.leaves([loop]))


def _lanes_of_a_vector(nest: Nest, loop: Loop) -> int:
    code = (node for leaf in tree.leaves([loop]) for node in leaf.statement.code.nodes)
    wide = any(each.type.kind == "float" and each.type.size == 8 for each in ir.expressions(code))
    return max(4, nest.site.vector_bytes // (8 if wide else 4))
