"""A function as the user wrote it, for rules that edit its text."""

from collections.abc import Iterable
from functools import cached_property

from pycparser import c_ast

from loopwright.frontend.c.build_tests import Tests
from loopwright.frontend.c.movable import movable_span
from loopwright.frontend.c.syntax import AST, LOOPS, items
from loopwright.frontend.c.written import WrittenFunction
from loopwright.frontend.lower.variables import Variable, within
from loopwright.frontend.source.edits import Edit, unused_name
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType


class Code(WrittenFunction):
    """What a rule is given: the function's text, with the means to write edits to it."""

    @cached_property
    def c89(self) -> bool:
        return self.unit.predefined("__STDC_VERSION__") in (None, "199409L")

    @cached_property
    def build_tests(self) -> Tests:
        """The conditions on a build under which edits are proved. Other builds keep the old body."""
        function, declaration = self.function, self.function.declaration
        tests = self.loops.program.build_tests.of(function, self.origins, declaration.start, declaration.end)
        if tests.switches or tests.types or tests.spellings:
            reason = "other builds need a copy of the function's body, which cannot be made of one with"
            for each in self.source.directives_between(*self.body_span):
                if each.name in ("define", "undef", "include"):
                    raise Refusal(each.line, f"{reason} `#{each.name}`", "move it out of the function")
            if function.labels:
                raise self.refusal(function.node, f"{reason} a label")
        return tests

    def loop(self, label: str) -> AST:
        """The loop with this label. Raises Refusal unless the loop's text may be taken apart."""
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

    def renamed(self, variable: Variable, node: AST, text: str) -> list[Edit]:
        """The edits that put `text` for each use of the variable within the node."""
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
        """The edit that deletes a statement, and its line too if nothing else stands there."""
        (start, end), text = self.span(statement), self.source.text
        before = start - len(self.source.indent(start))
        own_line = text[before - 1 : before] == "\n" and text[end : end + 1] == "\n"
        return (
            Edit(before - 1, end, "") if own_line and not text[before:start].strip() else Edit(start, end, "")
        )

    def fresh(self, wanted: str, *others: str) -> str:
        return unused_name(wanted, self.loops.program.names, others)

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
        if not first.strip():
            return [line[margin:] for line in rest]
        margin = min(margin, len(self.source.indent(start)))
        return [first.strip(), *(line[margin:] for line in rest)]

    def subscripted(self, name: AST) -> tuple[AST, list[AST]]:
        """The whole of `a[i][j]` and its subscripts, given its `a`."""
        found = []
        while isinstance(parent := self.function.parents[name], c_ast.ArrayRef) and parent.name is name:
            name = parent
            found.append(parent.subscript)
        return name, found

    def is_unbraced(self, statement: AST) -> bool:
        return not isinstance(self.function.parents[statement], c_ast.Compound)

    def preceding(self, statement: AST) -> list[AST]:
        """The statements before this one in its block."""
        block = items(self.function.parents[statement])
        return [] if self.is_unbraced(statement) else block[: block.index(statement)]

    def opening(self, loop: AST) -> str:
        """A loop's keyword and header."""
        return self.between(self.tokens_span(loop, self.syntax.position(loop), self.syntax.header(loop)[1]))

    def lines(self, statement: AST, edits: Iterable[Edit] = ()) -> list[str]:
        indent = self.source.indent(self.span(statement)[0])
        return [line.removeprefix(indent) for line in self.text(statement, edits).split("\n")]

    def braced(self, opening: str, lines: Iterable[str]) -> list[str]:
        unit = "\t" if "\n\t" in self.source.text else "    "
        return [f"{opening} {{".lstrip(), *(line and unit + line for line in lines), "}"]

    def replaced(self, statement: AST, lines: list[str], enclose: bool = False) -> Edit:
        """The edit that puts lines in a statement's place. `enclose` puts them in a block of their own."""
        start, end = self.span(statement)
        first, *rest = self.braced("", lines) if enclose else lines
        indent = self.source.indent(start)
        return Edit(start, end, "\n".join([first, *(line and indent + line for line in rest)]))


def overriding(edits: Iterable[Edit], outer: Edit) -> list[Edit]:
    """The edits with one more, which takes the place of those within its span."""
    return [*(each for each in edits if not outer.start <= each.start < outer.end), outer]
