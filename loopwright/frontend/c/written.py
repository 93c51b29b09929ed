"""Finds a function's statements and expressions in the text that the user wrote."""

from collections.abc import Iterable, Iterator

from pycparser import c_ast

from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.syntax import AST, LOOPS, descendants
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.frontend.source.semantics import Semantics
from loopwright.frontend.source.tokens import for_display
from loopwright.ir.refusal import Refusal

Span = tuple[int, int]  # offsets into the source's text
_STATEMENTS = (
    *LOOPS, c_ast.If, c_ast.Compound, c_ast.Switch, c_ast.Return, c_ast.EmptyStatement, c_ast.Break,
    c_ast.Continue,
)  # fmt: skip


class WrittenFunction:
    """Raises Refusal for a node that the user's own text does not hold, such as part of a macro's body."""

    def __init__(self, loops: Loops) -> None:
        self.loops, self.function, self.syntax = loops, loops.function, loops.syntax
        self.source, self.unit = loops.source, loops.unit
        self.origins, self.liveness = loops.origins, loops.liveness

    @property
    def body_span(self) -> Span:
        return self.span(self.function.node.body)

    @property
    def globals(self) -> list[Variable]:
        """The global variables that the function's body names."""
        return [each for each in self.mentioned(self.function.node.body) if each.storage == "global"]

    @property
    def semantics(self) -> Semantics:
        return self.loops.program.semantics(self.function.declaration)

    def line(self, node: AST) -> int:
        return self.unit.line(self.syntax.position(node))

    def refusal(self, node: AST, reason: str, remedy: str | None = None) -> Refusal:
        return Refusal(self.line(node), for_display(reason), remedy)

    def ancestors(self, node: AST) -> Iterator[AST]:
        while (node := self.function.parents.get(node)) is not None:
            yield node

    def mentioned(self, node: AST) -> list[Variable]:
        found = (self.function.variables.get(each) for each in descendants(node))
        return list(dict.fromkeys(variable for variable in found if variable))

    def names(self, variable: Variable, node: AST) -> list[AST]:
        named = (each for each in descendants(node) if isinstance(each, c_ast.ID))
        return [each for each in named if self.function.variables.get(each) is variable]

    def integer_constant(self, node: AST) -> int | None:
        """The value of an expression that has only literals and enumerators."""

        def enumerator(name: AST) -> int | None:
            variable = self.function.variables.get(name)
            return variable.value if variable and variable.storage == "constant" else None

        return estimate(node, enumerator)

    def extent(self, node: AST) -> tuple[int, int]:
        """The preprocessed tokens of a statement, with its semicolon; or of an expression."""
        parent = self.function.parents[node]
        body = isinstance(parent, (*LOOPS, c_ast.If)) and any(
            getattr(parent, arm, None) is node for arm in ("stmt", "iftrue", "iffalse")
        )
        if isinstance(node, c_ast.Decl):
            first = self.syntax.position(node)
            while (
                self.unit.tokens[first - 1] not in (";", "{", "}") and self.unit.tokens[first - 1][0] != "#"
            ):
                first -= 1
            return first, self.syntax.end(node)
        if isinstance(node, _STATEMENTS):
            return self.syntax.position(node), self.syntax.end(node)
        if body or isinstance(parent, c_ast.Compound):
            return list(self.syntax.bracketings(node))[-1][0], self.syntax.end(node)
        return self.syntax.extent(node)

    def span(self, node: AST) -> Span:
        """Where a statement or an expression stands. An expression may be in a macro's argument."""
        return self.tokens_span(node, *self.extent(node))

    def tokens_span(self, node: AST, first: int, last: int) -> Span:
        tokens = self.origins.aligned(first, last) and (
            self.origins.whole(first, last) or self.origins.span(first, last)
        )
        if not tokens:
            raise self.refusal(node, "a macro hides part of the code that would change", "write it out")
        return self.source.starts[tokens[0]], self.source.end(tokens[1])

    def text(self, node: AST, edits: Iterable[Edit] = ()) -> str:
        return self.between(self.span(node), edits)

    def expression(self, node: AST, edits: Iterable[Edit] = ()) -> str:
        """An expression's text without a semicolon; in brackets, if a macro gave it some."""
        *inner, outermost = self.syntax.bracketings(node)
        whole = (each for each in inner if self.origins.aligned(*each) and self.origins.whole(*each))
        return self.between(self.tokens_span(node, *next(whole, outermost)), edits)

    def operand(self, node: AST) -> str:
        text = self.expression(node)
        plain = isinstance(node, c_ast.ID | c_ast.Constant | c_ast.ArrayRef | c_ast.StructRef)
        return text if plain and text not in self.unit.macros.history else f"({text})"

    def between(self, span: Span, edits: Iterable[Edit] = ()) -> str:
        """The text of a span, after those of the edits that lie within the span."""
        parts, done = [], span[0]
        for edit in sorted({edit for edit in edits if span[0] <= edit.start and edit.end <= span[1]}):
            parts += [self.source.text[done : edit.start], edit.text]
            done = edit.end
        return "".join([*parts, self.source.text[done : span[1]]])
