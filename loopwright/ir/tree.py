"""Walking and rebuilding the tree of a nest."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from loopwright.ir import typed_code as ir
from loopwright.ir.memory import Access, local_base
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Nest, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Derived, Hole, Index, Local, Text
from loopwright.ir.time_limits import checkpoint

_LEFTOVER = re.compile(r"\.(rest|copy|edge|pack)")


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Statement):
        return ()
    return node.body + node.otherwise if isinstance(node, Branch) else node.body


def walk(nodes: Iterable[Node], around: tuple[Loop, ...] = ()) -> Iterator[tuple[Node, tuple[Loop, ...]]]:
    """Every node in the order of the text, with the affine loops around it."""
    for node in nodes:
        yield node, around
        if not isinstance(node, Statement):
            yield from walk(children(node), (*around, node) if isinstance(node, Loop) else around)


def loops(nodes: Iterable[Node]) -> list[Loop]:
    return [node for node, _ in walk(nodes) if isinstance(node, Loop)]


def labels(nodes: Iterable[Node]) -> list[str]:
    return [node.label for node, _ in walk(nodes) if isinstance(node, Loop | IrregularLoop)]


def is_innermost(loop: Loop | IrregularLoop) -> bool:
    return not labels(loop.body)


def is_leftover(loop: Loop) -> bool:
    """A remainder, an edge or a copy that a step made, which has little of the work."""
    return _LEFTOVER.search(loop.label) is not None


def own_statement(node: Node) -> Statement | None:
    """What the node itself evaluates, apart from its children."""
    if isinstance(node, Loop):
        return None
    return node.test if isinstance(node, Branch) else node.header if isinstance(node, IrregularLoop) else node


@dataclass(frozen=True, slots=True)
class Leaf:
    statement: Statement
    around: tuple[Loop, ...]


def leaves(nodes: Iterable[Node], around: tuple[Loop, ...] = ()) -> list[Leaf]:
    checkpoint()
    return [Leaf(own, outer) for node, outer in walk(nodes, around) if (own := own_statement(node))]


def accesses(nodes: Iterable[Node]) -> list[Access]:
    return [access for leaf in leaves(nodes) for access in leaf.statement.accesses]


def texts(node: Node) -> list[Text]:
    own = own_statement(node)
    found = [own.text, *([Text((own.initialises,))] if own.initialises else [])] if own else []
    if isinstance(node, IrregularLoop):
        found += [text for text in (node.test, node.advance) if text]
    return found


def symbols(nodes: Iterable[Node]) -> set[Symbol]:
    """The iterators and locals that the nodes' text and bounds mention."""
    found: set[Symbol] = set()
    for node, _ in walk(nodes):
        found.update(*(text.symbols() for text in texts(node)))
        if isinstance(node, Loop):
            found |= node.range.symbols
    return found


def find(nest: Nest, label: str) -> tuple[Loop | IrregularLoop, tuple[Loop, ...]]:
    for node, around in walk(nest.body):
        if isinstance(node, Loop | IrregularLoop) and node.label == label:
            return node, around
    raise Refusal(nest.site.line, f"there is no loop {label}; the nest has {', '.join(labels(nest.body))}")


def siblings(nest: Nest, label: str) -> tuple[Node, ...]:
    """The block that holds a loop, the loop included."""
    blocks = [nest.body]
    for node, _ in walk(nest.body):
        blocks += [node.body, node.otherwise] if isinstance(node, Branch) else [children(node)]
    return next(block for block in blocks if any(getattr(node, "label", None) == label for node in block))


def band(loop: Loop) -> list[Loop]:
    """The loop and those perfectly nested in it."""
    inner = loop.body[0] if len(loop.body) == 1 and not loop.locals else None
    return [loop, *band(inner)] if isinstance(inner, Loop) and not (inner.masked or loop.masked) else [loop]


def depth(node: Node) -> int:
    """The greatest number of affine loops around a statement of the node, counting the node itself."""
    return max((len(leaf.around) for leaf in leaves([node])), default=0)


def splice(nest: Nest, label: str, nodes: Iterable[Node], variables: tuple[Symbol, ...] = ()) -> Nest:
    """The nest with these nodes in place of a loop, and these locals added to the scope around it."""

    def rebuild(body: tuple[Node, ...]) -> tuple[tuple[Node, ...], tuple[Symbol, ...]] | None:
        for at, node in enumerate(body):
            new: Node
            if isinstance(node, Statement):
                continue
            if not isinstance(node, Branch) and node.label == label:
                return (*body[:at], *nodes, *body[at + 1 :]), variables
            if done := rebuild(node.body):
                new, pending = replace(node, body=done[0]), done[1]  # type: ignore[arg-type]
                if isinstance(new, Loop):
                    new, pending = replace(new, locals=new.locals + pending), ()
            elif isinstance(node, Branch) and (done := rebuild(node.otherwise)):
                new, pending = replace(node, otherwise=done[0]), done[1]
            else:
                continue
            return (*body[:at], new, *body[at + 1 :]), pending
        return None

    done = rebuild(nest.body)
    assert done is not None, label
    return replace(nest, body=done[0], locals=nest.locals + done[1])


def transform(node: Node, change: Callable[[Node], Node]) -> Node:
    """Applies `change` from the leaves up; it sees tests and headers as statements too."""

    def each(body: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(transform(child, change) for child in body)

    if isinstance(node, Loop):
        node = replace(node, body=each(node.body))
    elif isinstance(node, Branch):
        node = Branch(change(node.test), each(node.body), each(node.otherwise))  # type: ignore[arg-type]
    elif isinstance(node, IrregularLoop):
        node = replace(node, header=change(node.header), body=each(node.body))  # type: ignore[arg-type]
    return change(node)


def pinned(node: Node, origins: Collection[str], origin: str) -> Node:
    """For code that leaves the loops `origins`: ties the temporaries defined in them to the loop `origin`.

    A temporary would otherwise be worked out before that loop, even where none of its users runs.
    """

    def hole(old: Hole) -> Hole:
        if isinstance(old, Derived) and not old.within.isdisjoint(origins):
            return replace(old, within=old.within | {origin})
        return old

    return map_holes(node, hole)


def map_holes(node: Node, hole: Callable[[Hole], Hole]) -> Node:
    def change(old: Node) -> Node:
        if isinstance(old, IrregularLoop):
            test, advance = (text and text.map(hole) for text in (old.test, old.advance))
            return replace(old, test=test, advance=advance)
        return replace(old, text=old.text.map(hole)) if isinstance(old, Statement) else old

    return transform(node, change)


def substitute(node: Node, values: Mapping[Symbol, Poly], homes: Mapping[Symbol, Local] = {}) -> Node:
    """The node with iterators given new values, and locals moved to new variables or array elements.

    Copies of a loop share their symbols, so a local that a loop within the node owns is another variable.
    """
    if homes and isinstance(node, Loop | Branch) and any(v in homes for n in loops([node]) for v in n.locals):
        if isinstance(node, Branch):
            test, *arms = (
                [substitute(n, values, homes) for n in a] for a in ([node.test], node.body, node.otherwise)
            )
            return Branch(test[0], *map(tuple, arms))  # type: ignore[arg-type]
        outer = {variable: home for variable, home in homes.items() if variable not in node.locals}
        head = substitute(replace(node, body=()), values)
        return replace(head, body=tuple(substitute(child, values, outer) for child in node.body))  # type: ignore[arg-type]

    values, homes = dict(values), dict(homes)  # the typed code is rewritten later

    def poly(old: Poly) -> Poly:
        return old.substitute(values)

    def local(old: Local) -> Local:
        home = homes.get(old.symbol) or Local(old.symbol)
        return Local(home.symbol, home.subscripts + tuple(map(poly, old.subscripts)))

    def hole(old: Hole) -> Hole:
        if isinstance(old, Index):
            return Index(old.original, poly(old.value), old.setting, old.offset)
        return local(old) if isinstance(old, Local) else old

    def access(old: Access) -> Access:
        base, path = old.base, tuple(poly(step) if isinstance(step, Poly) else step for step in old.path)
        if base.symbol is not None and (home := homes.get(base.symbol)):
            base, path = local_base(home.symbol), home.subscripts + path
        if base is old.base and path == old.path and not old.conditions:
            return old
        return replace(old, base=base, path=path, conditions=tuple(map(poly, old.conditions)))

    def expression(old: ir.Expression) -> ir.Expression:
        if isinstance(old, ir.Affine):
            return ir.Affine(poly(old.poly), old.type)
        if not isinstance(old, ir.Lvalue):
            return old
        base, path = old.base, tuple(poly(step) if isinstance(step, Poly) else step for step in old.path)
        if base.symbol is not None and (home := homes.get(base.symbol)):
            base, path = local_base(home.symbol), home.subscripts + path
        reach = old.use.reach and (poly(old.use.reach[0]), poly(old.use.reach[1]))
        use = replace(old.use, conditions=tuple(map(poly, old.use.conditions)), reach=reach)
        return ir.Lvalue(base, path, old.type, use)

    def change(old: Node) -> Node:
        if isinstance(old, Statement):
            target = old.initialises and local(old.initialises)
            touched = tuple(map(access, old.accesses))
            text, code = old.text.map(hole), old.code.rewritten(expression)
            kept = old.operations, old.comments, old.uniform
            return Statement(old.line, text, touched, target, *kept, code, old.skips)
        if isinstance(old, IrregularLoop):
            test, advance = (text and text.map(hole) for text in (old.test, old.advance))
            return replace(old, test=test, advance=advance)
        if isinstance(old, Loop) and not old.range.symbols.isdisjoint(values):
            bounds = Range(old.var, poly(old.range.first), poly(old.range.last), old.range.step)
            return replace(old, range=bounds, header=None)
        return old

    return transform(node, change)
