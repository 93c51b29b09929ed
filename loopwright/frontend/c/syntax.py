"""pycparser's trees, and the preprocessed tokens that each node covers."""

from collections.abc import Iterator, Sequence
from typing import Any

from pycparser import c_ast

from loopwright.frontend.c.parsing import parse, partners
from loopwright.frontend.source.dialect import standardise
from loopwright.frontend.source.unit import Unit

AST = Any  # nodes are told apart by matching on their classes
LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)
INCREMENTS = {"++": 1, "p++": 1, "--": -1, "p--": -1}
_JUMPS = (c_ast.Break, c_ast.Continue, c_ast.Goto, c_ast.Return)


def descendants(node: AST) -> Iterator[AST]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(list(node))


def items(statement: AST) -> list[AST]:
    """The statements of a body, braced or not."""
    return list(statement.block_items or ()) if isinstance(statement, c_ast.Compound) else [statement]


def listed(node: AST) -> list[AST]:
    """The parts of `a, b`, in a statement or in a `for` header, which may leave it out."""
    return [] if node is None else list(node) if isinstance(node, c_ast.ExprList | c_ast.DeclList) else [node]


def is_lvalue(node: AST) -> bool:
    through = isinstance(node, c_ast.UnaryOp) and node.op == "*"
    return through or isinstance(node, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef)


class Syntax:
    """One top-level declaration, parsed. Positions count the unit's preprocessed tokens."""

    def __init__(self, unit: Unit, start: int, end: int, typedefs: Sequence[str]) -> None:
        self.unit, self.span = unit, (start, end)
        standard = standardise(unit.tokens, unit.closing, start, end)
        self.annotated, self.altered = standard.annotated, standard.altered
        self.unevaluated = standard.unevaluated
        self.nodes, self.unread = parse(unit, standard, typedefs)
        self._tokens, self._positions = standard.tokens, standard.positions
        self._partner = partners(standard.tokens)
        self._extents: dict[AST, tuple[int, int]] = {}
        self._ends: dict[AST, int] = {}

    def position(self, node: AST) -> int:
        return self._positions[_index(node)]

    def line(self, node: AST) -> int:
        return self.unit.line(self.position(node))

    def extent(self, expression: AST) -> tuple[int, int]:
        """The first and last token of an expression, without the brackets around it."""
        first, last = self._extent(expression)
        return self._positions[first], self._positions[last]

    def bracketings(self, expression: AST) -> Iterator[tuple[int, int]]:
        """The extent, and then that of each pair of grouping brackets around it."""
        first, last = self._extent(expression)
        yield self._positions[first], self._positions[last]
        while self._tokens[first - 1] == "(" and self._partner.get(first - 1) == last + 1:
            first, last = first - 1, last + 1
            yield self._positions[first], self._positions[last]

    def end(self, statement: AST) -> int:
        return self._positions[self._end(statement)]

    def header(self, statement: AST) -> tuple[int, int]:
        """The brackets after `for`, `while` or `if`."""
        opening = _index(statement) + 1
        return self._positions[opening], self._positions[self._partner[opening]]

    def initialiser(self, declaration: AST) -> tuple[int, int]:
        first = self._scan(self.named_at(declaration), ("=",)) + 1
        return self._positions[first], self._positions[self._scan(first, (",", ";")) - 1]

    @staticmethod
    def named_at(declaration: AST) -> int:
        node = declaration
        while not isinstance(node, c_ast.TypeDecl) and getattr(node, "type", None) is not None:
            node = node.type
        return _index(node if node.coord else declaration)

    def _scan(self, at: int, stops: tuple[str, ...]) -> int:
        while self._tokens[at] not in stops:
            at = max(at, self._partner.get(at, at)) + 1
        return at

    def _outer(self, expression: AST) -> tuple[int, int]:
        first, last = self._extent(expression)
        while self._tokens[first - 1] == "(" and self._partner.get(first - 1) == last + 1:
            first, last = first - 1, last + 1
        return first, last

    def _extent(self, node: AST) -> tuple[int, int]:
        if node not in self._extents:
            self._extents[node] = self._measure(node)
        return self._extents[node]

    def _measure(self, node: AST) -> tuple[int, int]:
        outer, partner = self._outer, self._partner
        match node:
            case c_ast.ID() | c_ast.Constant():
                first = last = _index(node)
                while self._tokens[last][-1] == '"' and self._tokens[last + 1][-1] == '"':
                    last += 1
                return first, last
            case c_ast.ArrayRef() | c_ast.FuncCall():
                first, last = outer(node.name)
                return first, partner[last + 1]
            case c_ast.StructRef():
                first, last = outer(node.name)
                return first, last + 2
            case c_ast.UnaryOp() if not isinstance(node.expr, c_ast.Typename):
                first, last = outer(node.expr)
                return (first, last + 1) if node.op.startswith("p") else (first - 1, last)
            case c_ast.Cast():
                first, last = outer(node.expr)
                return partner[first - 1], last
            case c_ast.BinaryOp() | c_ast.Assignment() | c_ast.TernaryOp() | c_ast.ExprList():
                parts = list(node)
                return outer(parts[0])[0], outer(parts[-1])[1]
            case c_ast.Compound():
                return _index(node), partner[_index(node)]
        # `sizeof(type)`, `_Generic(...)` and compound literals.
        first = _index(node)
        opening = self._scan(first, ("{",)) if isinstance(node, c_ast.CompoundLiteral) else first + 1
        return first, partner[opening]

    def _end(self, node: AST) -> int:
        if node not in self._ends:
            match node:
                case c_ast.Compound():
                    end = self._partner[_index(node)]
                case c_ast.For() | c_ast.While() | c_ast.Switch() | c_ast.Label():
                    end = self._end(node.stmt)
                case c_ast.If():
                    end = self._end(node.iffalse or node.iftrue)
                case c_ast.DoWhile():
                    end = self._scan(self._end(node.stmt) + 1, (";",))
                case c_ast.Case() | c_ast.Default():
                    end = self._end(node.stmts[-1]) if node.stmts else self._scan(_index(node), (":",))
                case c_ast.Decl() | c_ast.Typedef():
                    end = self._scan(self.named_at(node), (";",))
                case _ if isinstance(node, (*_JUMPS, c_ast.EmptyStatement, c_ast.StaticAssert)):
                    end = self._scan(_index(node), (";",))
                case _:
                    end = self._scan(self._extent(node)[0], (";",))
            self._ends[node] = end
        return self._ends[node]


def _index(node: AST) -> int:
    return int(node.coord.line)
