"""Flags that tell a value's first use from later ones, and what a statement is sure to evaluate."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from loopwright.ir import kernel as k
from loopwright.ir.builder import binary, unary
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, CType


def set_flag(line: int, flag: k.Variable, value: int) -> k.Assign:
    return k.Assign(line, flag, k.Constant(value, INT))


def once(line: int, flag: k.Variable, nodes: Sequence[k.Node]) -> k.If:
    return k.If(line, unary("!", flag), (*nodes, set_flag(line, flag, 1)))


def symbols_in(value: k.Expression) -> set[Symbol]:
    """The counters and parameters in the value and in its subscripts."""
    found: set[Symbol] = set()
    for each in k.parts(value):
        steps = (
            each.path if isinstance(each, k.Lvalue) else (each.poly,) if isinstance(each, k.Affine) else ()
        )
        found.update(*(step.symbols for step in steps if isinstance(step, Poly)))
    return found


def name_for(value: k.Expression) -> str:
    if not isinstance(value, k.Lvalue):
        return value.name if isinstance(value, k.Call) else "value"
    words = [value.base.text, *(step for step in value.path if isinstance(step, str))]
    return "_".join(filter(str.isidentifier, words)) or "element"


def _always(value: k.Expression) -> Sequence[k.Expression]:
    """The operands that are evaluated whenever the value is."""
    lazy = isinstance(value, k.Operation) and value.operator in ("?", "&&", "||")
    return k.operands(value)[:1] if lazy else k.operands(value)


def _own_values(node: k.Node) -> list[k.Expression]:
    if isinstance(node, k.Assign):
        return [*k.operands(node.target), node.value]
    return [node.test] if isinstance(node, k.If) else []


def outermost(node: k.Node, wanted: Callable[[k.Expression], bool]) -> Iterator[k.Expression]:
    """The largest wanted values that the statement itself is sure to evaluate."""
    pending = _own_values(node)[::-1]
    while pending:
        if wanted(value := pending.pop()):
            yield value
        else:
            pending += reversed(_always(value))


def with_sure_loads(
    node: k.Node, elements: Set[k.Expression], variable: Callable[[str, CType], k.Variable]
) -> Iterator[k.Node]:
    """Turns each `?:`, `&&` and `||` that has one of the elements in an arm into an `If`."""
    before: list[k.Node] = []

    def change(old: k.Expression) -> k.Expression:
        if not (isinstance(old, k.Operation) and old.operator in ("?", "&&", "||")):
            return k.with_operands(old, change)
        test, *arms = change(old.operands[0]), *old.operands[1:]
        if elements.isdisjoint(part for arm in arms for part in k.parts(arm)):
            return replace(old, operands=(test, *arms))
        if old.operator != "?":
            truth = binary("!=", arms[0], k.Constant(0, INT))
            arms = [truth, k.Constant(0, INT)] if old.operator == "&&" else [k.Constant(1, INT), truth]
        chosen = variable("chosen", old.type)
        before.append(k.If(node.line, test, *((k.Assign(node.line, chosen, arm),) for arm in arms)))
        return chosen

    if isinstance(node, k.Assign):
        value, target = change(node.value), change(node.target)
        assert isinstance(target, k.Place)
        node = k.Assign(node.line, target, value)
    elif isinstance(node, k.If):
        node = replace(node, test=change(node.test))
    yield from (*before, node)
