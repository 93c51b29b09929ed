"""Rewrites of a kernel that make longer pipelines, with fewer dependences through memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from loopwright.backends.kernel_nodes import local_symbol
from loopwright.backends.verilog.limits import Limits
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Array, Kernel
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, CType

_SHORT = 16  # iterations of a loop that may be written out
_COPIES = 128  # statements that it may then become
_REGISTERS = 64  # elements of a local array that may become registers
Nodes = tuple[ir.Node, ...]


def _variable(name: str, ctype: CType) -> ir.Variable:
    return ir.Variable(local_symbol(name, ctype))


def _flagged(flag: ir.Variable, line: int, value: int) -> ir.Assign:
    return ir.Assign(line, flag, ir.Constant(value, INT))


def _inside(node: ir.Node, body: Nodes, otherwise: Nodes = ()) -> ir.Node:
    if isinstance(node, ir.If):
        return replace(node, body=body, otherwise=otherwise)
    return replace(node, body=body) if isinstance(node, ir.For | ir.Repeat) else node


def _arms(node: ir.Node) -> list[Nodes]:
    return [node.body, node.otherwise] if isinstance(node, ir.If) else [ir.children(node)]


def has_loop(nodes: Iterable[ir.Node]) -> bool:
    return any(isinstance(node, ir.For | ir.Repeat) for node, _ in ir.walk(nodes))


def written_arrays(nodes: Iterable[ir.Node]) -> list[Symbol]:
    targets = (node.target for node, _ in ir.walk(nodes) if isinstance(node, ir.Assign))
    return list(dict.fromkeys(target.array for target in targets if isinstance(target, ir.Element)))


def prepare_body(kernel: Kernel, limits: Limits, depth: int) -> tuple[Nodes, list[str]]:
    """The new body, with up to `depth` levels of short inner loops unrolled; and those loops' labels."""
    body, labels = ir.transformed(kernel.body, _single_exit), list[str]()
    for _ in range(depth):
        body = _expanded(body, None, labels)
    body = _promoted(_scalarised(body, kernel), kernel, limits, top=True)
    return _forwarded(body), list(dict.fromkeys(labels))


def _single_exit(node: ir.Node) -> ir.Node:
    """Rewrites a `Repeat` so that only its last statement, `if (flag) break;`, leaves it."""
    if not isinstance(node, ir.Repeat):
        return node
    flag = _variable("leaving", INT)

    def guarded(nodes: Sequence[ir.Node]) -> Nodes:
        for at, each in enumerate(nodes):
            if isinstance(each, ir.Break):
                return (*nodes[:at], _flagged(flag, each.line, 1))
            if isinstance(each, ir.If) and (changed := _inside(each, *map(guarded, _arms(each)))) != each:
                rest = guarded(nodes[at + 1 :])
                return (*nodes[:at], changed, *([ir.If(each.line, flag, (), rest)] if rest else []))
        return tuple(nodes)

    leave = ir.If(node.line, flag, (ir.Break(node.line),))
    return ir.Repeat(node.line, (_flagged(flag, node.line, 0), *guarded(node.body), leave))


def _expanded(nodes: Nodes, declared: list[Symbol] | None, labels: list[str]) -> Nodes:
    """Unrolls the short innermost loops within a counted loop, whose locals are `declared`."""
    found: list[ir.Node] = []
    for node in nodes:
        if not isinstance(node, ir.For):
            found.append(_inside(node, *(_expanded(arm, declared, labels) for arm in _arms(node))))
            continue
        bounds = node.range
        trips = _SHORT + 1 if bounds.trips is None else bounds.trips
        short = trips <= _SHORT and trips * len(list(ir.walk(node.body))) <= _COPIES
        if declared is not None and short and not has_loop(node.body):
            for trip in range(trips):
                found += ir.substituted(node.body, {node.var: bounds.first + trip * bounds.step})
            declared += node.locals
            labels.append(node.label)
        else:
            own = list(node.locals)
            body = _expanded(node.body, own, labels)
            found.append(replace(node, body=body, locals=tuple(own)))
    return tuple(found)


def _scalarised(body: Nodes, kernel: Kernel) -> Nodes:
    """Turns a small local array whose subscripts are all constant into variables."""
    elements = [each for each in ir.expressions(body) if isinstance(each, ir.Element)]
    kept = {e.array for e in elements if kernel.array(e.array) or e.flat is None or e.flat.constant is None}
    variables = {
        (e.array, e.flat): _variable(f"{e.array.name}_{abs(e.flat.offset)}", e.type)
        for e in elements
        if e.flat and e.array not in kept and (e.array.type.count or 0) <= _REGISTERS
    }

    def change(old: ir.Expression) -> ir.Expression:
        return variables.get((old.array, old.flat), old) if isinstance(old, ir.Element) and old.flat else old

    def declaring(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.For):
            return node
        own = (variable.symbol for (array, _), variable in variables.items() if array in node.locals)
        return replace(node, locals=(*node.locals, *own))

    return ir.transformed(ir.rewritten(body, change), declaring)


def _promoted(nodes: Nodes, kernel: Kernel, limits: Limits, top: bool) -> Nodes:
    """Keeps an element in a register throughout a loop that touches no other of that array."""
    found: list[ir.Node] = []
    for node in nodes:
        after: list[ir.Node] = []
        for array in written_arrays([node]) if isinstance(node, ir.For | ir.Repeat) else ():
            touched = [e for e in ir.expressions([node]) if isinstance(e, ir.Element) and e.array is array]
            place, inner = touched[0], ir.loops([node])
            if place.flat is None or any(each.flat != place.flat for each in touched):
                continue
            if any(loop.var in place.flat.symbols or array in loop.locals for loop in inner):
                continue
            shared, flag = kernel.array(array), _variable(f"{array.name}_changed", INT)
            sure = _always_writes(node, array, limits) or (top and _only(shared, place.flat))
            held = _variable(array.name, place.type)
            node = _holding(node, array, held, None if sure else flag)
            found += [ir.Assign(node.line, held, place), *([] if sure else [_flagged(flag, node.line, 0)])]
            back = ir.Assign(node.line, place, held)
            after.append(back if sure else ir.If(node.line, flag, (back,)))
        outermost = top and isinstance(node, ir.If)
        found += [_inside(node, *(_promoted(arm, kernel, limits, outermost) for arm in _arms(node))), *after]
    return tuple(found)


def _forwarded(nodes: Nodes) -> Nodes:
    """Passes through a register what an innermost loop stores in one iteration and loads in the next."""
    found: list[ir.Node] = []
    for node in nodes:
        node = _inside(node, *map(_forwarded, _arms(node)))
        for array in written_arrays([node]) if isinstance(node, ir.For) and not has_loop(node.body) else ():
            assert isinstance(node, ir.For)
            first, node = _forwarding(node, array)
            found += first
        found.append(node)
    return tuple(found)


def _forwarding(loop: ir.For, array: Symbol) -> tuple[Nodes, ir.For]:
    """The statements that must stand before the loop, and the new loop."""
    at, *others = (at for at, node in enumerate(loop.body) if array in written_arrays([node]))
    store, bounds = loop.body[at], loop.range
    if others or array in loop.locals or not isinstance(store, ir.Assign):
        return (), loop
    if not isinstance(store.target, ir.Element) or store.target.flat is None:
        return (), loop
    previous = store.target.flat.substitute({loop.var: Poly.of(loop.var) - bounds.step})
    held = _variable(f"{array.name}_previous", store.target.type)

    def change(old: ir.Expression) -> ir.Expression:
        return held if isinstance(old, ir.Element) and (old.array, old.flat) == (array, previous) else old

    head = (*loop.body[:at], ir.Assign(store.line, held, store.value))
    if (changed := ir.rewritten(head, change)) == head:
        return (), loop
    first = ir.Element(array, ir.Affine(previous.substitute({loop.var: bounds.first})))
    body = (*changed, ir.Assign(store.line, store.target, held), *loop.body[at + 1 :])
    return (ir.Assign(loop.line, held, first),), replace(loop, body=body)


def _only(array: Array | None, index: Poly) -> bool:
    return array is not None and array.low == index == array.high


def _always_writes(node: ir.Node, array: Symbol, limits: Limits) -> bool:
    if isinstance(node, ir.For):
        return limits.runs(node.range) and any(_always_writes(each, array, limits) for each in node.body)
    return isinstance(node, ir.Assign) and ir.symbol_of(node.target) is array


def _holding(loop: ir.Node, array: Symbol, held: ir.Variable, flag: ir.Variable | None) -> ir.Node:
    def noting(node: ir.Node) -> ir.Node:
        if flag and isinstance(node, ir.Assign) and node.target == held:
            return ir.If(node.line, ir.Constant(1, INT), (node, _flagged(flag, node.line, 1)))
        return node

    changed = ir.rewritten([loop], lambda e: held if isinstance(e, ir.Element) and e.array is array else e)
    return ir.transformed(changed, noting)[0]
