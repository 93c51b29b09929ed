"""Rewrites of a kernel that make longer pipelines, with fewer dependences through memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from loopwright.backends.kernel_nodes import local_symbol
from loopwright.backends.verilog.limits import Limits
from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import INT, CType

_SHORT = 16  # iterations of a loop that may be written out
_COPIES = 128  # statements that it may then become
_REGISTERS = 64  # elements of a local array that may become registers
Nodes = tuple[k.Node, ...]


def _variable(name: str, ctype: CType) -> k.Variable:
    return k.Variable(local_symbol(name, ctype))


def _flagged(flag: k.Variable, line: int, value: int) -> k.Assign:
    return k.Assign(line, flag, k.Constant(value, INT))


def _inside(node: k.Node, body: Nodes, otherwise: Nodes = ()) -> k.Node:
    if isinstance(node, k.If):
        return replace(node, body=body, otherwise=otherwise)
    return replace(node, body=body) if isinstance(node, k.For | k.Repeat) else node


def _arms(node: k.Node) -> list[Nodes]:
    return [node.body, node.otherwise] if isinstance(node, k.If) else [k.children(node)]


def has_loop(nodes: Iterable[k.Node]) -> bool:
    return any(isinstance(node, k.For | k.Repeat) for node, _ in k.walk(nodes))


def written_arrays(nodes: Iterable[k.Node]) -> list[Symbol]:
    targets = (node.target for node, _ in k.walk(nodes) if isinstance(node, k.Assign))
    return list(dict.fromkeys(target.array for target in targets if isinstance(target, k.Element)))


def prepare_body(kernel: k.Kernel, limits: Limits, depth: int) -> tuple[Nodes, list[str]]:
    """The new body, with up to `depth` levels of short inner loops unrolled; and those loops' labels."""
    body, labels = k.transformed(kernel.body, _single_exit), list[str]()
    for _ in range(depth):
        body = _expanded(body, None, labels)
    body = _promoted(_scalarised(body, kernel), kernel, limits, top=True)
    return _forwarded(body), list(dict.fromkeys(labels))


def _single_exit(node: k.Node) -> k.Node:
    """Rewrites a `Repeat` so that only its last statement, `if (flag) break;`, leaves it."""
    if not isinstance(node, k.Repeat):
        return node
    flag = _variable("leaving", INT)

    def guarded(nodes: Sequence[k.Node]) -> Nodes:
        for at, each in enumerate(nodes):
            if isinstance(each, k.Break):
                return (*nodes[:at], _flagged(flag, each.line, 1))
            if isinstance(each, k.If) and (changed := _inside(each, *map(guarded, _arms(each)))) != each:
                rest = guarded(nodes[at + 1 :])
                return (*nodes[:at], changed, *([k.If(each.line, flag, (), rest)] if rest else []))
        return tuple(nodes)

    leave = k.If(node.line, flag, (k.Break(node.line),))
    return k.Repeat(node.line, (_flagged(flag, node.line, 0), *guarded(node.body), leave))


def _expanded(nodes: Nodes, declared: list[Symbol] | None, labels: list[str]) -> Nodes:
    """Unrolls the short innermost loops within a counted loop, whose locals are `declared`."""
    found: list[k.Node] = []
    for node in nodes:
        if not isinstance(node, k.For):
            found.append(_inside(node, *(_expanded(arm, declared, labels) for arm in _arms(node))))
            continue
        bounds = node.range
        trips = _SHORT + 1 if bounds.trips is None else bounds.trips
        short = trips <= _SHORT and trips * len(list(k.walk(node.body))) <= _COPIES
        if declared is not None and short and not has_loop(node.body):
            for trip in range(trips):
                found += k.substituted(node.body, {node.var: bounds.first + trip * bounds.step})
            declared += node.locals
            labels.append(node.label)
        else:
            own = list(node.locals)
            body = _expanded(node.body, own, labels)
            found.append(replace(node, body=body, locals=tuple(own)))
    return tuple(found)


def _scalarised(body: Nodes, kernel: k.Kernel) -> Nodes:
    """Turns a small local array whose subscripts are all constant into variables."""
    elements = [each for each in k.expressions(body) if isinstance(each, k.Element)]
    kept = {e.array for e in elements if kernel.array(e.array) or e.flat is None or e.flat.constant is None}
    variables = {
        (e.array, e.flat): _variable(f"{e.array.name}_{abs(e.flat.offset)}", e.type)
        for e in elements
        if e.flat and e.array not in kept and (e.array.type.count or 0) <= _REGISTERS
    }

    def change(old: k.Expression) -> k.Expression:
        return variables.get((old.array, old.flat), old) if isinstance(old, k.Element) and old.flat else old

    def declaring(node: k.Node) -> k.Node:
        if not isinstance(node, k.For):
            return node
        own = (variable.symbol for (array, _), variable in variables.items() if array in node.locals)
        return replace(node, locals=(*node.locals, *own))

    return k.transformed(k.rewritten(body, change), declaring)


def _promoted(nodes: Nodes, kernel: k.Kernel, limits: Limits, top: bool) -> Nodes:
    """Keeps an element in a register throughout a loop that touches no other of that array."""
    found: list[k.Node] = []
    for node in nodes:
        after: list[k.Node] = []
        for array in written_arrays([node]) if isinstance(node, k.For | k.Repeat) else ():
            touched = [e for e in k.expressions([node]) if isinstance(e, k.Element) and e.array is array]
            place, inner = touched[0], k.loops([node])
            if place.flat is None or any(each.flat != place.flat for each in touched):
                continue
            if any(loop.var in place.flat.symbols or array in loop.locals for loop in inner):
                continue
            shared, flag = kernel.array(array), _variable(f"{array.name}_changed", INT)
            sure = _always_writes(node, array, limits) or (top and _only(shared, place.flat))
            held = _variable(array.name, place.type)
            node = _holding(node, array, held, None if sure else flag)
            found += [k.Assign(node.line, held, place), *([] if sure else [_flagged(flag, node.line, 0)])]
            back = k.Assign(node.line, place, held)
            after.append(back if sure else k.If(node.line, flag, (back,)))
        outermost = top and isinstance(node, k.If)
        found += [_inside(node, *(_promoted(arm, kernel, limits, outermost) for arm in _arms(node))), *after]
    return tuple(found)


def _forwarded(nodes: Nodes) -> Nodes:
    """Passes through a register what an innermost loop stores in one iteration and loads in the next."""
    found: list[k.Node] = []
    for node in nodes:
        node = _inside(node, *map(_forwarded, _arms(node)))
        for array in written_arrays([node]) if isinstance(node, k.For) and not has_loop(node.body) else ():
            assert isinstance(node, k.For)
            first, node = _forwarding(node, array)
            found += first
        found.append(node)
    return tuple(found)


def _forwarding(loop: k.For, array: Symbol) -> tuple[Nodes, k.For]:
    """The statements that must stand before the loop, and the new loop."""
    at, *others = (at for at, node in enumerate(loop.body) if array in written_arrays([node]))
    store, bounds = loop.body[at], loop.range
    if others or array in loop.locals or not isinstance(store, k.Assign):
        return (), loop
    if not isinstance(store.target, k.Element) or store.target.flat is None:
        return (), loop
    previous = store.target.flat.substitute({loop.var: Poly.of(loop.var) - bounds.step})
    held = _variable(f"{array.name}_previous", store.target.type)

    def change(old: k.Expression) -> k.Expression:
        return held if isinstance(old, k.Element) and (old.array, old.flat) == (array, previous) else old

    head = (*loop.body[:at], k.Assign(store.line, held, store.value))
    if (changed := k.rewritten(head, change)) == head:
        return (), loop
    first = k.Element(array, k.Affine(previous.substitute({loop.var: bounds.first})))
    body = (*changed, k.Assign(store.line, store.target, held), *loop.body[at + 1 :])
    return (k.Assign(loop.line, held, first),), replace(loop, body=body)


def _only(array: k.Array | None, index: Poly) -> bool:
    return array is not None and array.low == index == array.high


def _always_writes(node: k.Node, array: Symbol, limits: Limits) -> bool:
    if isinstance(node, k.For):
        return limits.runs(node.range) and any(_always_writes(each, array, limits) for each in node.body)
    return isinstance(node, k.Assign) and k.symbol_of(node.target) is array


def _holding(loop: k.Node, array: Symbol, held: k.Variable, flag: k.Variable | None) -> k.Node:
    def noting(node: k.Node) -> k.Node:
        if flag and isinstance(node, k.Assign) and node.target == held:
            return k.If(node.line, k.Constant(1, INT), (node, _flagged(flag, node.line, 1)))
        return node

    changed = k.rewritten([loop], lambda e: held if isinstance(e, k.Element) and e.array is array else e)
    return k.transformed(changed, noting)[0]
