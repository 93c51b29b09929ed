"""Finds the counters of loops that the analysis took for irregular, such as those in a helper."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, LONG

_ORDERS = {"<": (1, -1), "<=": (1, 0), ">": (-1, 1), ">=": (-1, 0)}  # the step's sign, and the last value


def polynomial(value: ir.Expression, modular: bool = False) -> Poly | None:
    """Typed code as a polynomial, taking signed arithmetic not to overflow.

    With `modular`, only the low 64 bits of the value matter.
    """
    ctype = value.type
    if ctype.kind != "int":
        return None
    modular &= ctype.size == LONG.size
    match value:
        case ir.Affine():
            return value.poly
        case ir.Constant() if abs(value.value) <= INT.maximum:
            return Poly.of(int(value.value))
        case ir.Variable(symbol) if symbol.role != "local" and symbol.name.isidentifier():
            return Poly.of(symbol)  # a guard may name it, which it may not do with `p->n`
        case ir.Cast(operand) if operand.type.kind == "int" and (modular or ctype.holds(operand.type)):
            return polynomial(operand, modular)
        case ir.Operation("+" | "-" | "*") if ctype.signed or modular:
            terms = [term for each in value.operands if (term := polynomial(each, modular)) is not None]
            if len(terms) != len(value.operands):
                return None
            if not terms[1:]:
                return -terms[0]
            left, right = terms
            return (
                left * right if value.operator == "*" else left + right * (1 if value.operator == "+" else -1)
            )
    return None


def step_of(node: ir.Node) -> int | None:
    """The constant step of `x = x + 2` or `x = x - 2`."""
    match node:
        case ir.Assign(_, ir.Variable() as x, ir.Operation("+" | "-" as sign, (old, ir.Constant(int(step))))):
            return (step if sign == "+" else -step) if old == x and 0 < abs(step) <= 1 << 20 else None
    return None


def leaves_early(nodes: Sequence[ir.Node]) -> bool:
    """Whether the nodes hold a `Break` of the loop around them."""
    inner = (node for node in nodes if not isinstance(node, ir.Repeat))
    return any(isinstance(node, ir.Break) or leaves_early(ir.children(node)) for node in inner)


def as_counted(start: ir.Node, loop: ir.Node, label: str) -> ir.For | None:
    """`x = a; for (;;) { if (!(x < b)) break; ...; x = x + c; }` as a `For`, with any other `Break` kept.

    The `For` does not assign `x`.
    """
    if not (isinstance(start, ir.Assign) and isinstance(loop, ir.Repeat) and loop.body[1:]):
        return None
    old, (test, *body, advance) = start.target, loop.body
    match test:
        case ir.If(_, ir.Operation("!", (ir.Operation(order, (compared, bound)),)), (ir.Break(),), ()):
            pass
        case _:
            return None
    step, first, end = step_of(advance), polynomial(start.value), polynomial(bound)
    if not (isinstance(old, ir.Variable) and isinstance(advance, ir.Assign) and advance.target == old):
        return None
    if step is None or first is None or end is None or order not in _ORDERS or step * _ORDERS[order][0] < 0:
        return None
    same = compared == old or (compared == ir.Cast(old, LONG) and old.type == INT)
    assigned = any(isinstance(node, ir.Assign) and node.target == old for node, _ in ir.walk(body))
    # An unsigned counter could wrap around on its way down, or on its way up to a bound of its own size.
    wraps = not old.type.signed and (step < 0 or old.type.size < LONG.size)
    if not same or assigned or wraps:
        return None
    counter = Symbol(
        f"@{label}",
        old.symbol.name,
        INT if old.type == INT else LONG,
        "iterator",
        generated=old.symbol.generated,
    )

    def change(each: ir.Expression) -> ir.Expression:
        if isinstance(each, ir.Element) and (flat := polynomial(each.index, modular=True)) is not None:
            return ir.Element(each.array, ir.Affine(flat))
        return ir.Affine(Poly.of(counter), old.type) if each == old else each

    targets = (node.target for node, _ in ir.walk(body) if isinstance(node, ir.Assign))
    stored = frozenset(ir.symbol_of(target) for target in targets if not isinstance(target, ir.Lvalue))
    bounds = Range(counter, first, end + _ORDERS[order][1], step)
    unknown = Refusal(loop.line, f"the dependences of the loop over `{counter.name}` are not known")
    return ir.For(label, loop.line, bounds, ir.rewritten(body, change), (), stored, (), unknown)


def with_counted_loops(body: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
    """Makes a `For` of each `Repeat` whose only way out is a counter that nothing reads afterwards."""
    kept: set[Symbol] = set()
    while True:
        replaced: set[Symbol] = set()
        result = _converted(body, kept, replaced, count(1))
        found = (each for node, _ in ir.walk(result) for each in ir.evaluated(node))
        if not (read := replaced & {each.symbol for each in found if isinstance(each, ir.Variable)}):
            return result
        kept |= read


def _converted(
    nodes: Sequence[ir.Node], kept: Collection[Symbol], replaced: set[Symbol], numbers: Iterator[int]
) -> tuple[ir.Node, ...]:
    found: list[ir.Node] = []
    for old in nodes:
        node, start = old, found[-1] if found else None
        if (
            isinstance(start, ir.Assign)
            and isinstance(start.target, ir.Variable)
            and isinstance(old, ir.Repeat)
        ):
            variable = start.target.symbol
            loop = None if variable in kept else as_counted(start, old, f"{variable.name}.{next(numbers)}")
            if loop and not leaves_early(loop.body):
                replaced.add(variable)
                found.pop()
                node = loop
        if not isinstance(node, ir.Assign | ir.Break):
            node = replace(node, body=_converted(node.body, kept, replaced, numbers))
        if isinstance(node, ir.If):
            node = replace(node, otherwise=_converted(node.otherwise, kept, replaced, numbers))
        found.append(node)
    return tuple(found)
