"""A function as the user wrote it, for rules that edit its text."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from pycparser import c_ast

from loopwright.frontend.c.build_tests import Tests
from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.function import within
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.movable import movable_span
from loopwright.frontend.c.syntax import AST, LOOPS, descendants
from loopwright.frontend.source.semantics import Semantics
from loopwright.frontend.source.tokens import Source, for_display
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType

Span = tuple[int, int]  # offsets into the source's text
_STATEMENTS = (
    *LOOPS,
    c_ast.If,
    c_ast.Compound,
    c_ast.Switch,
    c_ast.Return,
    c_ast.EmptyStatement,
    c_ast.Break,
    c_ast.Continue,
)


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(source: Source, edits: Iterable[Edit]) -> bytes:
    """Bytes outside the edits are untouched. They must not overlap."""
    parts, done = [], 0
    for edit in sorted(set(edits)):
        assert source.byte_offset(edit.start) >= done
        parts += [source.data[done : source.byte_offset(edit.start)]]
        parts += [edit.text.replace("\n", source.newline(edit.start)).encode("latin-1")]
        done = source.byte_offset(edit.end)
    return b"".join([*parts, source.data[done:]])


class Code:
    """Whatever cannot be found in the user's own words, as in a macro's body, raises Refusal."""

    def __init__(self, loops: Loops) -> None:
        self.loops, self.function, self.syntax, self.origins = (
            loops,
            loops.function,
            loops.syntax,
            loops.origins,
        )
        self.source, self.unit, self.liveness = loops.source, loops.unit, loops.liveness

    @cached_property
    def c89(self) -> bool:
        return self.unit.predefined("__STDC_VERSION__") in (None, "199409L")

    @property
    def semantics(self) -> Semantics:
        return self.loops.program.semantics(self.function.declaration)

    @cached_property
    def build_tests(self) -> Tests:
        """Edits are proved for the builds that pass these. The others are to get a copy of the old body."""
        function, declaration = self.function, self.function.declaration
        tests = self.loops.program.build_tests.of(function, self.origins, declaration.start, declaration.end)
        if tests.switches or tests.types or tests.spellings:
            reason = "other builds need a copy of the function's body, which cannot be made of one with"
            for each in self.source.directives_between(*self.span(function.node.body)):
                if each.name in ("define", "undef", "include"):
                    raise Refusal(each.line, f"{reason} `#{each.name}`", "move it out of the function")
            if function.labels:
                raise self.refusal(function.node, f"{reason} a label")
        return tests

    def line(self, node: AST) -> int:
        return self.unit.line(self.syntax.position(node))

    def refusal(self, node: AST, reason: str, remedy: str | None = None) -> Refusal:
        return Refusal(self.line(node), for_display(reason), remedy)

    def loop(self, label: str) -> AST:
        """One whose text may be taken apart."""
        loop = next((node for node, own in self.loops.labels.items() if own == label), None)
        if loop is None:
            known = ", ".join(self.loops.labels.values()) or "none"
            raise Refusal(
                self.line(self.function.node), f"there is no loop {label}; the function has {known}"
            )
        if self.syntax.unread or self.function.labels:
            raise self.refusal(loop, "its function has a label, or a statement that is not understood")
        outer = [node for node in self.ancestors(loop) if isinstance(node, LOOPS)]
        if any(self.loops.pragmas(each).parallel or self.loops.pragmas(each).deep for each in (loop, *outer)):
            raise self.refusal(loop, "it is under an OpenMP pragma")
        movable_span(
            self.function, self.origins, self.loops.program.configurations, loop, self.loops.pragmas(loop)
        )
        return loop

    def ancestors(self, node: AST) -> Iterator[AST]:
        while (node := self.function.parents.get(node)) is not None:
            yield node

    def variable(self, name: str, within_node: AST) -> Variable:
        """The one variable of this name that a loop mentions."""
        found = {v for v in self.mentioned(within_node) if v.name == name and v.storage != "function"}
        if len(found) != 1:
            raise self.refusal(
                within_node, f"it has {'several variables' if found else 'no variable'} `{name}`"
            )
        if name in self.liveness.disabled or name in self.liveness.dropped:
            raise self.refusal(within_node, f"another build may use `{name}` where this one does not")
        return found.pop()

    def mentioned(self, node: AST) -> list[Variable]:
        found = (self.function.variables.get(each) for each in descendants(node))
        return list(dict.fromkeys(variable for variable in found if variable))

    def names(self, variable: Variable, node: AST) -> list[AST]:
        named = (each for each in descendants(node) if isinstance(each, c_ast.ID))
        return [each for each in named if self.function.variables.get(each) is variable]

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
        """Of a statement; or of an expression, which may be in a macro's argument."""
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
        """Without the semicolon that it may have as a statement; in brackets, if a macro gave it some."""
        *inner, outermost = self.syntax.bracketings(node)
        whole = (each for each in inner if self.origins.aligned(*each) and self.origins.whole(*each))
        return self.between(self.tokens_span(node, *next(whole, outermost)), edits)

    def operand(self, node: AST) -> str:
        text = self.expression(node)
        plain = isinstance(node, c_ast.ID | c_ast.Constant | c_ast.ArrayRef | c_ast.StructRef)
        return text if plain and text not in self.unit.macros.history else f"({text})"

    def between(self, span: Span, edits: Iterable[Edit] = ()) -> str:
        """With the edits that lie within it."""
        parts, done = [], span[0]
        for edit in sorted({edit for edit in edits if span[0] <= edit.start and edit.end <= span[1]}):
            parts += [self.source.text[done : edit.start], edit.text]
            done = edit.end
        return "".join([*parts, self.source.text[done : span[1]]])

    def renamed(self, variable: Variable, node: AST, text: str) -> list[Edit]:
        """Each use within the node."""
        edits = []
        first, last = self.extent(node)
        hidden = within(self.syntax.unevaluated, first, last)
        if any(self.function.named_at.get(at) is variable for at in hidden):
            raise self.refusal(node, f"`{variable.name}` is used in `typeof` or in assembly")
        for name in self.names(variable, node):
            token = self.origins.of.get(self.syntax.position(name))
            copies = self.origins.copies.get(token.low, ()) if token and token.direct else ()
            alike = copies and all(self.function.named_at.get(copy) is variable for copy in copies)
            if not token or not alike or token.low in self.origins.spelled:
                raise self.refusal(name, f"a macro uses `{variable.name}` by name", "pass it as an argument")
            edits.append(Edit(self.source.starts[token.low], self.source.end(token.low), text))
        return edits

    def removed(self, statement: AST) -> Edit:
        """With its line, if it has that to itself."""
        (start, end), text = self.span(statement), self.source.text
        before = start - len(self.source.indent(start))
        own_line = text[before - 1 : before] == "\n" and text[end : end + 1] == "\n"
        return (
            Edit(before - 1, end, "") if own_line and not text[before:start].strip() else Edit(start, end, "")
        )

    def fresh(self, wanted: str, *others: str) -> str:
        name, number = wanted, 1
        while name in self.loops.program.names or name in others:
            number += 1
            name = f"{wanted}_{number}"
        return name

    def declaration(self, node: AST, ctype: CType, name: str) -> str:
        if not ctype.spellable or ctype.volatile:
            raise self.refusal(node, f"`{name}` would need a type that is volatile or has no name")
        return ctype.declare(name)

    def inside(self, body: AST, edits: Iterable[Edit] = ()) -> list[str]:
        """The lines of a loop's or a function's body, without its braces or its indentation."""
        start, end = self.span(body)
        if isinstance(body, c_ast.Compound) and self.source.text[start] + self.source.text[end - 1] == "{}":
            start, end = start + 1, end - 1
        first, *rest = self.between((start, end), edits).rstrip().split("\n")
        margin = min((len(line) - len(line.lstrip()) for line in rest if line.strip()), default=0)
        if first.strip():
            margin = min(margin, len(self.source.indent(start)))
        return [first.strip()] * bool(first.strip()) + [line[margin:] for line in rest]

    def lines(self, statement: AST, edits: Iterable[Edit] = ()) -> list[str]:
        indent = self.source.indent(self.span(statement)[0])
        return [line.removeprefix(indent) for line in self.text(statement, edits).split("\n")]

    def braced(self, opening: str, lines: Iterable[str]) -> list[str]:
        unit = "\t" if "\n\t" in self.source.text else "    "
        return [f"{opening} {{".lstrip(), *(line and unit + line for line in lines), "}"]

    def replaced(self, statement: AST, lines: list[str], enclose: bool = False) -> Edit:
        """`enclose` says that the lines are several statements, or declare something."""
        start, end = self.span(statement)
        first, *rest = self.braced("", lines) if enclose else lines
        indent = self.source.indent(start)
        return Edit(start, end, "\n".join([first, *(line and indent + line for line in rest)]))
