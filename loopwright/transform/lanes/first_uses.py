"""Flags that tell a value's first use from later ones, and what a statement is sure to evaluate."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, unary
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, CType


def set_flag(line: int, flag: ir.Variable, value: int) -> ir.Assign:
    return ir.Assign(line, flag, ir.Constant(value, INT))


def once(line: int, flag: ir.Variable, nodes: Sequence[ir.Node]) -> ir.If:
    return ir.If(line, unary("!", flag), (*nodes, set_flag(line, flag, 1)))


def symbols_in(value: ir.Expression) -> set[Symbol]:
    """The counters and parameters in the value and in its subscripts."""
    found: set[Symbol] = set()
    for each in ir.parts(value):
        steps = (
            each.path if isinstance(each, ir.Lvalue) else (each.poly,) if isinstance(each, ir.Affine) else ()
        )
        found.update(*(step.symbols for step in steps if isinstance(step, Poly)))
    return found


def name_for(value: ir.Expression) -> str:
    if not isinstance(value, ir.Lvalue):
        return value.name if isinstance(value, ir.Call) else "value"
    words = [value.base.text, *(step for step in value.path if isinstance(step, str))]
    return "_".join(filter(str.isidentifier, words)) or "element"


def _always(value: ir.Expression) -> Sequence[ir.Expression]:
    """The operands that are evaluated whenever the value is."""
    lazy = isinstance(value, ir.Operation) and value.operator in ("?", "&&", "||")
    return ir.operands(value)[:1] if lazy else ir.operands(value)


def _own_values(node: ir.Node) -> list[ir.Expression]:
    if isinstance(node, ir.Assign):
        return [*ir.operands(node.target), node.value]
    return [node.test] if isinstance(node, ir.If) else []


def outermost(node: ir.Node, wanted: Callable[[ir.Expression], bool]) -> Iterator[ir.Expression]:
    """The largest wanted values that the statement itself is sure to evaluate."""
    pending = _own_values(node)[::-1]
    while pending:
        if wanted(value := pending.pop()):
            yield value
        else:
            pending += reversed(_always(value))


def with_sure_loads(
    node: ir.Node, elements: Set[ir.Expression], variable: Callable[[str, CType], ir.Variable]
) -> Iterator[ir.Node]:
    """Turns each `?:`, `&&` and `||` that has one of the elements in an arm into an `If`."""
    before: list[ir.Node] = []

    def change(old: ir.Expression) -> ir.Expression:
        if not (isinstance(old, ir.Operation) and old.operator in ("?", "&&", "||")):
            return ir.with_operands(old, change)
        test, *arms = change(old.operands[0]), *old.operands[1:]
        if elements.isdisjoint(part for arm in arms for part in ir.parts(arm)):
            return replace(old, operands=(test, *arms))
        if old.operator != "?":
            truth = binary("!=", arms[0], ir.Constant(0, INT))
            arms = [truth, ir.Constant(0, INT)] if old.operator == "&&" else [ir.Constant(1, INT), truth]
        chosen = variable("chosen", old.type)
        before.append(ir.If(node.line, test, *((ir.Assign(node.line, chosen, arm),) for arm in arms)))
        return chosen

    if isinstance(node, ir.Assign):
        value, target = change(node.value), change(node.target)
        assert isinstance(target, ir.Place)
        node = ir.Assign(node.line, target, value)
    elif isinstance(node, ir.If):
        node = replace(node, test=change(node.test))
    yield from (*before, node)
