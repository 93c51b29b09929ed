"""Privatisation: gives each iteration its own copy of a temporary or a scratch array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar, Self

from loopwright.analysis.facts import Facts
from loopwright.analysis.privates import final_writes, is_last, is_private, outlives
from loopwright.analysis.variables import Use, Variable, carried_variables
from loopwright.ir import tree
from loopwright.ir import typed_code as ir
from loopwright.ir.assignments import assignment, initialisation
from loopwright.ir.builder import binary
from loopwright.ir.code import Code
from loopwright.ir.memory import Base
from loopwright.ir.nest import Branch, Loop, Nest, Node, Statement
from loopwright.ir.poly import Op, Poly
from loopwright.ir.text import Hole, Index, Text
from loopwright.ir.types import INT, UNSIGNED_LONG
from loopwright.transform.memory.copies import Copy, copy_of, guarded_by, is_replaceable, location_of
from loopwright.transform.memory.stack import SMALL_ARRAY_BYTES
from loopwright.transform.naming import Namer
from loopwright.transform.step import Step

_KERNEL_BYTES = 16 << 10  # a larger copy is a buffer, which a kernel cannot have


@dataclass(frozen=True, slots=True)
class Privatise(Step):
    """for i: {t = ...; ... t}  ->  for i: {t_own = ...; ... t_own; if (i is the last) t = t_own}

    That is legal for a number or an array if each iteration writes an element before it reads it, and the
    last iteration writes every element that any other does. If the loop does not run, `t` keeps its value.
    With several loops, the innermost gets the copy, and they stay perfectly nested.
    """

    name: ClassVar[str] = "privatise"
    usage: ClassVar[str] = "privatise(LOOP), or privatise(OUTER,INNER,...)"
    loops: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], numbers: Sequence[int]) -> Self:
        if numbers or not names:
            raise ValueError
        return cls(tuple(names))

    def apply(self, nest: Nest) -> Nest:
        loop, around = self.affine_loop(nest, self.loops[0])
        band = tree.band(loop)[: len(self.loops)]
        if tuple(inner.label for inner in band) != self.loops:
            raise self.refusal(loop.line, "they are not perfectly nested in that order")
        if any(each.lanes or each.masked for each in (*around, *band)) or any(
            each.pragma for each in (*around, *tree.loops([loop]))
        ):
            raise self.refusal(loop.line, "it runs over lanes, or is in or around a parallel loop")
        new = nest
        while more := next(privatisations(new, self.loops[0], len(band)), None):
            new = more
        if new is nest:
            raise self.refusal(loop.line, "it has no variable that each iteration fills before reading it")
        return new


def privatisations(nest: Nest, label: str, depth: int) -> Iterator[Nest]:
    """The nest with one more variable made private, for each that carries a dependence in the band."""
    loop, around = tree.find(nest, label)
    assert isinstance(loop, Loop)
    for variable, _ in carried_variables(nest, loop, around, depth):
        if variable and (new := privatised(nest, tree.band(loop)[:depth], variable)):
            yield new


def privatised(nest: Nest, band: Sequence[Loop], variable: Variable) -> Nest | None:
    """None where the variable cannot be made private."""
    facts, namer, inner = Facts(nest.assumptions.conditions), Namer(nest), band[-1]
    base, last = variable.access.base, tuple(map(is_last, band))
    # The store of an earlier privatisation, or the uses of a buffer, would be copied without end.
    done = set(last) <= set(variable.access.conditions) or base.symbol in {b.symbol for b in nest.buffers}
    if done or not is_replaceable(variable):
        return None
    # An array that data indexes is named whole, so `with_large_arrays_on_heap` cannot move it.
    room = SMALL_ARRAY_BYTES if variable.indirect else _KERNEL_BYTES
    copy = copy_of(nest, variable, variable.access.type.writable(), "own", room, namer, facts)
    if copy is None or not is_private(variable, inner, facts):
        return None
    if (writes := final_writes(variable, band, facts) if outlives(variable, nest) else []) is None:
        return None
    stores = [_store(copy, write, inner, last, namer, facts) for write in writes]
    if None in stores:
        return None
    body = _ending_with((*_initial_value(copy, inner), *copy.used_by(inner).body), band, filter(None, stores))
    own = inner.locals if copy.buffer else (*inner.locals, copy.symbol)
    nest = tree.splice(guarded_by(nest, facts), inner.label, [replace(inner, body=body, locals=own)])
    if copy.buffer:
        refilled = tuple(loop.label for loop in _through(variable.uses[0].loops, inner))
        nest = replace(nest, buffers=(*nest.buffers, replace(copy.buffer, refilled=refilled)))
    return _without_warning(nest, base)


def _ending_with(body: tuple[Node, ...], band: Sequence[Loop], stores: Iterable[Node]) -> tuple[Node, ...]:
    """The body, with stores for the last iteration after those of any earlier privatisation."""
    test, end = _test_for_last(band), body[-1]
    if isinstance(end, Branch) and end.test == test:
        body, stores = body[:-1], (*end.body, *stores)
    keeping = Branch(test, tuple(stores))
    return (*body, keeping) if keeping.body else body


def _without_warning(nest: Nest, base: Base) -> Nest:
    """A compiler would warn of a function's variable that nothing reads any more."""

    def undeclared(node: Node) -> Node:
        if (
            not isinstance(node, Loop)
            or base.symbol not in node.locals
            or base.symbol in tree.symbols([node])
        ):
            return node
        return replace(node, locals=tuple(local for local in node.locals if local is not base.symbol))

    if base.symbol:
        return replace(nest, body=tuple(tree.transform(node, undeclared) for node in nest.body))
    return (
        nest if base.reachable else replace(nest, borrowed=tuple(dict.fromkeys((*nest.borrowed, base.text))))
    )


def _through(loops: Sequence[Loop], last: Loop) -> Sequence[Loop]:
    return loops[: [loop.label for loop in loops].index(last.label) + 1]


def _initial_value(copy: Copy, loop: Loop) -> list[Node]:
    """A compiler cannot see that an inner loop is sure to assign the copy, and would warn."""
    first = copy.variable.uses[0]
    if copy.variable.rank or first.loops[-1] is loop:
        return []
    own = copy.location((), loop.line)
    return [initialisation(loop.line, own, ir.Constant(0, INT), "0")]


def _test_for_last(band: Sequence[Loop]) -> Statement:
    """Where a step has made or moved a counter, its values may pass its type. The distance is exact."""
    pieces: list[str | Hole] = []
    tests: list[ir.Expression] = []
    for loop in band:
        var, last, step = loop.var, loop.range.last, loop.range.step
        if abs(step) == 1 and loop.header is not None:
            limit = Index(var, last, "tight" if isinstance(last.atom, Op) else "free")
            pieces += [" && ", Index(var, Poly.of(var), "free"), " >= " if step > 0 else " <= ", limit]
        else:
            ends = (Index(replace(var, type=UNSIGNED_LONG), end) for end in (last, Poly.of(var)))
            high, low = list(ends)[:: loop.range.sign]
            pieces += [" && ", high, " - ", low, f" < {abs(step)}"]
        final = Poly.of(var) + step - loop.range.sign
        tests.append(binary(">=" if step > 0 else "<=", ir.Affine(final), ir.Affine(last)))
    line, test = band[0].line, reduce(lambda left, right: ir.Operation("&&", (left, right), INT), tests)
    code = Code(lambda: [ir.If(line, test, ())])
    return Statement(line, Text(("(", *pieces[1:], ")")), (), None, ("select",), code=code)


def _store(
    copy: Copy, write: Use, owner: Loop, last: tuple[Poly, ...], namer: Namer, facts: Facts
) -> Node | None:
    """Stores the copy's elements to the variable, in the loops in which the write filled them."""
    access, line = write.access, write.statement.line
    target = location_of(write, conditions=access.conditions + last, always=False, reduction_operator=None)
    if target is None:
        return None
    node: Node = assignment(line, target, copy.location(access.path, line))
    needed = tree.symbols([node]).union(*(poly.symbols for poly in (*access.subscripts, *access.conditions)))
    ranges = [loop.range for loop in write.loops]
    for loop in reversed(write.loops[len(_through(write.loops, owner)) :]):
        bounds = ranges.pop()
        if loop.var in needed or not facts.imply(bounds.span, ranges, last):
            node = Loop(namer.label(loop.label, "copy"), loop.line, bounds, (node,), origin=loop.origin)
            needed |= bounds.symbols
    return node
