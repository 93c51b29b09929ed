"""How the text of a nest divides into statements that can be moved, given the macros in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.function import within
from loopwright.frontend.c.syntax import AST, descendants, items, jumps_out_of
from loopwright.frontend.lower.context import Context
from loopwright.ir.refusal import Refusal

_JUMP_WORDS = frozenset({"break", "continue", "goto", "return"})


@dataclass(frozen=True, slots=True)
class Group:
    """Statements that stand or fall together: one declaration, or those of one macro call."""

    nodes: list[AST]
    start: int
    end: int


class Layout:
    def __init__(self, context: Context) -> None:
        self.function, self.syntax, self.origins = context.function, context.function.syntax, context.origins
        self.demoted = context.demoted

    def whole(self, start: int, end: int) -> tuple[int, int]:
        span = self.origins.whole(start, end)
        if span is None:
            reason = "a macro holds part of this loop's structure, so its text cannot be rearranged"
            raise Refusal(self.function.unit.line(start), reason, "write the loop out")
        return span

    def groups(self, body: AST, start: int) -> list[Group]:
        if not isinstance(body, c_ast.Compound) or not self.written_out(body):
            return [Group([body], start, self.syntax.end(body))]
        groups: list[Group] = []
        for item in items(body):
            end = self.syntax.end(item)
            if groups and (end == groups[-1].end or not self.origins.breaks_after(groups[-1].end)):
                groups[-1] = Group([*groups[-1].nodes, item], groups[-1].start, end)
            else:
                groups.append(Group([item], groups[-1].end + 1 if groups else start + 1, end))
        self.refuse_vanished(self.syntax.end(body))
        return groups

    def refuse_vanished(self, position: int) -> None:
        if self.origins.calls[position - 1][1] + 1 < self.origins.calls[position][0]:
            reason = "a macro here expands to nothing in this build, and a rewrite would lose it"
            raise Refusal(self.function.unit.line(position), reason, "end it with a semicolon")

    def structured(self, node: AST, group: Group) -> bool:
        if isinstance(node, c_ast.For | c_ast.While):
            return self.origins.whole(group.start, self.syntax.header(node)[1]) is not None
        if isinstance(node, c_ast.If | c_ast.Compound) and self.written_out(node):
            return any(isinstance(inner, c_ast.For | c_ast.While) for inner in descendants(node))
        return False

    def jumps(self, loop: AST) -> Iterator[AST]:
        """Those that leave the loop's body."""
        tokens = self.function.unit.tokens[self.syntax.position(loop) : self.syntax.end(loop)]
        return iter(()) if _JUMP_WORDS.isdisjoint(tokens) else jumps_out_of(loop.stmt)

    def skip(self, item: AST) -> AST:
        """The `continue` of a plain `if (...) continue;`."""
        match items(item.iftrue) if isinstance(item, c_ast.If) and item.iffalse is None else ():
            case [c_ast.Continue() as jump] if self.written_out(item) and self.written_out(jump):
                return jump
        return None

    def written_out(self, node: AST) -> bool:
        """Its first token is the user's own, and in no macro call."""
        return not node.coord or self.origins.written_out(self.syntax.position(node))

    def simple_declaration(self, group: Group) -> bool:
        """Whether each variable can be declared again from its type alone."""
        if (
            within(self.syntax.annotated, group.start, group.end)
            or (group.start, group.end) in self.function.local_types
        ):
            return False
        if self.origins.calls[group.start - 1][1] + 1 != self.origins.calls[group.start][0]:
            return False
        for node in group.nodes:
            variable = self.function.variables.get(node)
            if not isinstance(node, c_ast.Decl) or variable is None or variable.storage != "auto":
                return False
            ctype = variable.type
            while ctype.target is not None:
                if ctype.volatile or (ctype.kind == "array" and ctype.count is None):
                    return False
                if ctype.kind == "array" and not self._dimensions_written_out(node):
                    return False
                ctype = ctype.target
            if not variable.type.spellable or ctype.volatile or ctype.kind == "function":
                return False
            if node.init is not None and self.origins.whole(*self.syntax.initialiser(node)) is None:
                return False
        return True

    def _dimensions_written_out(self, declaration: AST) -> bool:
        """As numbers, or in the names of macros and enumerators."""
        for node in descendants(declaration.type):
            if isinstance(node, c_ast.ArrayDecl):
                extents = self.syntax.bracketings(node.dim) if node.dim is not None else ()
                if ("length", node) in self.demoted or not any(self.origins.whole(*at) for at in extents):
                    return False
        return True
