"""How a function's local variables follow from its parameters and globals, as plain expressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.knowledge import DEEPEST, Tracer
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.frontend.lower.variables import Variable
from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Path:
    """An lvalue that names the same memory throughout the function."""

    root: Variable
    pattern: str = "{}"  # in C, with a gap for the root, as in `(*{}).rows[2]`


@dataclass(frozen=True, slots=True)
class Term:
    """An expression without its casts. The fields after the type say what it is, as far as that is known."""

    type: CType
    constant: str | None  # in C
    path: Path | None
    operation: "tuple[Term, str, Term] | None"
    variable: Variable | None
    latest: int  # the position of the last declared of the automatic variables that it names


class ValueFlow:
    def __init__(self, function: Function) -> None:
        self._function, self.tracer = function, Tracer(function)

    def definition(self, variable: Variable) -> Term | None:
        """The one expression that gives a local variable its value."""
        sources = self.tracer.sources(self._function, variable, DEEPEST) if variable.storage == "auto" else []
        return self._term(sources[0][1]) if sources else None

    def paths_in(self, loops: Sequence[AST]) -> Iterator[Path]:
        return filter(None, (self._path(node) for loop in loops for node in descendants(loop)))

    def equalities_before(self, position: int) -> Iterator[tuple[Term, Term]]:
        """The sides of each `==` and `!=`, in either order where the first is an integer that varies."""
        function = self._function
        for node in descendants(function.node.body):
            compared = isinstance(node, c_ast.BinaryOp) and node.op in ("==", "!=")
            if compared and function.syntax.position(node) < position:
                for one, other in ((node.left, node.right), (node.right, node.left)):
                    if function.type_of(one).kind == "int" and function.varies(one):
                        yield self._term(one), self._term(other)

    def _term(self, node: AST) -> Term:
        function = self._function
        while isinstance(node, c_ast.Cast):
            node = node.expr
        ctype, constant, operation = function.type_of(node), None, None
        if (number := integer_constant(function, node)) is not None:
            constant = f"({number})"
        elif isinstance(node, c_ast.Constant) and ctype.is_number:
            constant = str(node.value)
        if isinstance(node, c_ast.BinaryOp):
            operation = self._term(node.left), node.op, self._term(node.right)
        named = map(function.variables.get, descendants(node))
        latest = max((each.position for each in named if each and each.automatic), default=-1)
        return Term(ctype, constant, self._path(node), operation, function.variables.get(node), latest)

    def _path(self, node: AST) -> Path | None:
        function = self._function
        match node:
            case c_ast.ID() if variable := function.variables.get(node):
                ctype = variable.type
                holds_fields = "struct" in (ctype.kind, ctype.element.kind) and ctype.kind != "array"
                if variable.storage in ("parameter", "global") or (variable.automatic and holds_fields):
                    return Path(variable)
            case c_ast.StructRef() if outer := self._path(node.name):
                record = f"(*{outer.pattern})" if node.type == "->" else outer.pattern
                return Path(outer.root, f"{record}.{node.field.name}")
            case c_ast.UnaryOp(op="*", expr=holder) | c_ast.ArrayRef(name=holder):
                if leads_to_rows_or_code(function.type_of(holder)) or not (outer := self._path(holder)):
                    return None
                if isinstance(node, c_ast.UnaryOp):
                    return Path(outer.root, f"(*{outer.pattern})")
                if (index := integer_constant(function, node.subscript)) is not None:
                    return Path(outer.root, f"{outer.pattern}[{index}]")
        return None


def integer_constant(function: Function, node: AST) -> int | None:
    """The value of an expression that has only literals and enumerators."""

    def enumerator(name: AST) -> int | None:
        variable = function.variables.get(name)
        return variable.value if variable and variable.storage == "constant" else None

    return estimate(node, enumerator)


def leads_to_rows_or_code(ctype: CType) -> bool:
    """Whether a pointer or an array leads to arrays, whose lengths may vary, or to a function."""
    if ctype.kind not in ("pointer", "array"):
        return False
    return ctype.element.kind in ("array", "function") or leads_to_rows_or_code(ctype.element)
