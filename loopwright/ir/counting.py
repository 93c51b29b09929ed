"""Finds the counters of loops that the analysis took for irregular, such as those in a helper."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, LONG

_ORDERS = {"<": (1, -1), "<=": (1, 0), ">": (-1, 1), ">=": (-1, 0)}  # the step's sign, and the last value


def polynomial(value: k.Expression, modular: bool = False) -> Poly | None:
    """Typed code as a polynomial, taking signed arithmetic not to overflow.

    With `modular`, only the low 64 bits of the value matter.
    """
    ctype = value.type
    if ctype.kind != "int":
        return None
    modular &= ctype.size == LONG.size
    match value:
        case k.Affine():
            return value.poly
        case k.Constant() if abs(value.value) <= INT.maximum:
            return Poly.of(int(value.value))
        case k.Variable(symbol) if symbol.role != "local" and symbol.name.isidentifier():
            return Poly.of(symbol)  # a guard may name it, which it may not do with `p->n`
        case k.Cast(operand) if operand.type.kind == "int" and (modular or ctype.holds(operand.type)):
            return polynomial(operand, modular)
        case k.Operation("+" | "-" | "*") if ctype.signed or modular:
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


def step_of(node: k.Node) -> int | None:
    """The constant step of `x = x + 2` or `x = x - 2`."""
    match node:
        case k.Assign(_, k.Variable() as x, k.Operation("+" | "-" as sign, (old, k.Constant(int(step))))):
            return (step if sign == "+" else -step) if old == x and 0 < abs(step) <= 1 << 20 else None
    return None


def leaves_early(nodes: Sequence[k.Node]) -> bool:
    """Whether the nodes hold a `Break` of the loop around them."""
    inner = (node for node in nodes if not isinstance(node, k.Repeat))
    return any(isinstance(node, k.Break) or leaves_early(k.children(node)) for node in inner)


def as_counted(start: k.Node, loop: k.Node, label: str) -> k.For | None:
    """`x = a; for (;;) { if (!(x < b)) break; ...; x = x + c; }` as a `For`, with any other `Break` kept.

    The `For` does not assign `x`.
    """
    if not (isinstance(start, k.Assign) and isinstance(loop, k.Repeat) and loop.body[1:]):
        return None
    old, (test, *body, advance) = start.target, loop.body
    match test:
        case k.If(_, k.Operation("!", (k.Operation(order, (compared, bound)),)), (k.Break(),), ()):
            pass
        case _:
            return None
    step, first, end = step_of(advance), polynomial(start.value), polynomial(bound)
    if not (isinstance(old, k.Variable) and isinstance(advance, k.Assign) and advance.target == old):
        return None
    if step is None or first is None or end is None or order not in _ORDERS or step * _ORDERS[order][0] < 0:
        return None
    same = compared == old or (compared == k.Cast(old, LONG) and old.type == INT)
    assigned = any(isinstance(node, k.Assign) and node.target == old for node, _ in k.walk(body))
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

    def change(each: k.Expression) -> k.Expression:
        if isinstance(each, k.Element) and (flat := polynomial(each.index, modular=True)) is not None:
            return k.Element(each.array, k.Affine(flat))
        return k.Affine(Poly.of(counter), old.type) if each == old else each

    targets = (node.target for node, _ in k.walk(body) if isinstance(node, k.Assign))
    stored = frozenset(k.symbol_of(target) for target in targets if not isinstance(target, k.Lvalue))
    bounds = Range(counter, first, end + _ORDERS[order][1], step)
    unknown = Refusal(loop.line, f"the dependences of the loop over `{counter.name}` are not known")
    return k.For(label, loop.line, bounds, k.rewritten(body, change), (), stored, (), unknown)


def with_counted_loops(body: Sequence[k.Node]) -> tuple[k.Node, ...]:
    """Makes a `For` of each `Repeat` whose only way out is a counter that nothing reads afterwards."""
    kept: set[Symbol] = set()
    while True:
        replaced: set[Symbol] = set()
        result = _converted(body, kept, replaced, count(1))
        found = (each for node, _ in k.walk(result) for each in k.evaluated(node))
        if not (read := replaced & {each.symbol for each in found if isinstance(each, k.Variable)}):
            return result
        kept |= read


def _converted(
    nodes: Sequence[k.Node], kept: Collection[Symbol], replaced: set[Symbol], numbers: Iterator[int]
) -> tuple[k.Node, ...]:
    found: list[k.Node] = []
    for old in nodes:
        node, start = old, found[-1] if found else None
        if isinstance(start, k.Assign) and isinstance(start.target, k.Variable) and isinstance(old, k.Repeat):
            variable = start.target.symbol
            loop = None if variable in kept else as_counted(start, old, f"{variable.name}.{next(numbers)}")
            if loop and not leaves_early(loop.body):
                replaced.add(variable)
                found.pop()
                node = loop
        if not isinstance(node, k.Assign | k.Break):
            node = replace(node, body=_converted(node.body, kept, replaced, numbers))
        if isinstance(node, k.If):
            node = replace(node, otherwise=_converted(node.otherwise, kept, replaced, numbers))
        found.append(node)
    return tuple(found)
