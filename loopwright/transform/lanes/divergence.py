"""Finds what differs from lane to lane, and which assignments must leave the idle lanes' values alone.

A lane is idle while others run an arm that it does not take, or a loop that it has left. What an idle lane
will still read is "protected". Any other variable may be overwritten in all lanes, and so may stay a scalar.
"""

from collections.abc import Iterable, Sequence

from loopwright.analysis.flattening.math_errors import may_fail
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly, Symbol

Live = frozenset[Symbol]


class Divergence:
    def __init__(self, lane: Symbol, body: Sequence[ir.Node], tail: Sequence[ir.Node]) -> None:
        """`tail` runs for one lane after another. No statement but a `Break` may stand twice."""
        self._lane = lane
        self.varying: set[Symbol] = set()  # the variables that are vectors
        self.blended: set[int] = set()  # the ids of the assignments to protected variables
        self.uneven: set[int] = set()  # the ids of the loops that lanes leave at different times
        # The ids of the assignments whose value nothing reads, and of each `If` that has only those.
        self.unread: set[int] = set()
        self._after: dict[int, Live] = {}  # what is live after each statement
        self._otherwise: dict[int, Live] = {}  # and where the test of each `If` has failed
        self._live((*body, *tail), frozenset(), frozenset())
        assigned = (
            n.target for n, _ in ir.walk(tail) if isinstance(n, ir.Assign) and id(n) not in self.unread
        )
        self.varying |= _variables(assigned)
        known = None
        while known != (known := (len(self.varying), len(self.uneven))):
            self._spread(body, frozenset(), None, False)

    def varies(self, value: ir.Step) -> bool:
        match value:
            case str():
                return False
            case Poly() as poly:
                return self._lane in poly.symbols
            case ir.Affine(poly):
                return self._lane in poly.symbols
            case ir.Variable(symbol):
                return symbol in self.varying
            case ir.Lvalue():
                return any(map(self.varies, value.path))
        return any(map(self.varies, ir.operands(value)))

    def matter(self, nodes: Iterable[ir.Node]) -> bool:
        return any(id(node) not in self.unread for node in nodes)

    def _live(self, nodes: Sequence[ir.Node], live: Live, at_exit: Live) -> Live:
        """What is live before the nodes, given what is live after them and after the loop around them."""
        for node in reversed(nodes):
            self._after[id(node)] = live
            match node:
                case ir.Assign(_, ir.Variable(symbol), value) if symbol not in live and not _may_set_errno(
                    value
                ):
                    self.unread.add(id(node))
                case ir.Assign(_, target):
                    self.unread.discard(id(node))
                    assigned = {target.symbol} if isinstance(target, ir.Variable) else set()
                    live = (live - assigned) | _variables(ir.evaluated(node))
                case ir.If():
                    otherwise = self._otherwise[id(node)] = self._live(node.otherwise, live, at_exit)
                    live = self._live(node.body, live, at_exit) | otherwise
                    self.unread.add(id(node))
                    if self.matter(ir.children(node)) or _may_set_errno(node.test):
                        self.unread.discard(id(node))
                        live |= _variables(ir.evaluated(node))
                case ir.Break():
                    live = at_exit
                case _:
                    after, live = live, live if isinstance(node, ir.For) else frozenset()
                    while not (more := self._live(node.body, live, after)) <= live:
                        live |= more
        return live

    def _spread(self, nodes: Sequence[ir.Node], protected: Live, loop: ir.Node | None, split: bool) -> None:
        """`split` says that only some of the innermost loop's lanes may be here."""
        for node in nodes:
            match node:
                case ir.Assign(_, ir.Variable(symbol), value) if id(node) not in self.unread:
                    if symbol in protected:
                        self.blended.add(id(node))
                    if symbol in protected or self.varies(value):
                        self.varying.add(symbol)
                case ir.If() if self.varies(node.test):
                    self._spread(node.body, protected | self._otherwise[id(node)], loop, True)
                    self._spread(node.otherwise, protected | self._after[id(node)], loop, True)
                case ir.If():
                    self._spread((*node.body, *node.otherwise), protected, loop, split)
                case ir.Break() if split:
                    self.uneven.add(id(loop))
                case ir.For() | ir.Repeat():
                    waiting = self._after[id(node)] if id(node) in self.uneven else frozenset()
                    self._spread(node.body, protected | waiting, node, False)


def _variables(values: Iterable[ir.Expression]) -> Live:
    return frozenset(each.symbol for each in values if isinstance(each, ir.Variable))


def _may_set_errno(value: ir.Expression) -> bool:
    return any(isinstance(each, ir.Call) and may_fail(each) for each in ir.parts(value))
