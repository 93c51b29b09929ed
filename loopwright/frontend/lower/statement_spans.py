"""How the text of a nest divides into statements that can be moved, given the macros in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context
from loopwright.frontend.lower.variables import within
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import CType

_JUMP_WORDS = frozenset({"break", "continue", "goto", "return"})


@dataclass(frozen=True, slots=True)
class Group:
    """Statements whose text cannot be divided: the declarators of one declaration, or one macro call."""

    nodes: list[s.Node]
    start: int
    end: int


class StatementSpans:
    def __init__(self, context: Context) -> None:
        self.function, self.origins = context.function, context.origins
        self.demoted = context.demoted

    def whole(self, start: int, end: int) -> tuple[int, int]:
        span = self.origins.whole(start, end)
        if span is None:
            reason = "a macro holds part of this loop's structure, so its text cannot be rearranged"
            raise Refusal(self.function.unit.line(start), reason, "write the loop out")
        return span

    def groups(self, body: s.Node, start: int) -> list[Group]:
        if not isinstance(body, s.Block) or not self.written_out(body):
            return [Group([body], start, body.last)]
        groups: list[Group] = []
        for item in s.items(body):
            end = item.last
            if groups and (end == groups[-1].end or not self.origins.breaks_after(groups[-1].end)):
                groups[-1] = Group([*groups[-1].nodes, item], groups[-1].start, end)
            else:
                groups.append(Group([item], groups[-1].end + 1 if groups else start + 1, end))
        self.refuse_vanished(body.last)
        return groups

    def refuse_vanished(self, position: int) -> None:
        if self.origins.calls[position - 1][1] + 1 < self.origins.calls[position][0]:
            reason = "a macro here expands to nothing in this build, and a rewrite would lose it"
            raise Refusal(self.function.unit.line(position), reason, "end it with a semicolon")

    def structured(self, node: s.Node, group: Group) -> bool:
        if isinstance(node, s.Loop) and node.kind != "do":
            return self.origins.whole(group.start, node.header[1]) is not None
        if isinstance(node, s.If | s.Block) and self.written_out(node):
            return any(isinstance(inner, s.Loop) and inner.kind != "do" for inner in s.descendants(node))
        return False

    def jumps(self, loop: s.Loop) -> Iterator[s.Jump]:
        """The jumps that leave the loop's body."""
        tokens = self.function.unit.tokens[loop.position : loop.last]
        return iter(()) if _JUMP_WORDS.isdisjoint(tokens) else s.jumps_out_of(loop.body)

    def skip(self, item: s.Node) -> s.Jump | None:
        """The `continue` of a plain `if (...) continue;`."""
        match s.items(item.yes) if isinstance(item, s.If) and item.no is None else ():
            case [s.Jump("continue") as jump] if self.written_out(item) and self.written_out(jump):
                return jump
        return None

    def written_out(self, node: s.Node) -> bool:
        """Whether the node's first token is the user's own, and in no macro call."""
        return node.position < 0 or self.origins.written_out(node.position)

    def simple_declaration(self, group: Group) -> bool:
        """Whether each variable can be declared again from its type alone."""
        if (
            within(self.function.annotated, group.start, group.end)
            or (group.start, group.end) in self.function.local_types
        ):
            return False
        if self.origins.calls[group.start - 1][1] + 1 != self.origins.calls[group.start][0]:
            return False
        for node in group.nodes:
            variable = s.variable_of(node)
            if not isinstance(node, s.Declaration) or variable is None or variable.storage != "auto":
                return False
            ctype = variable.type
            while ctype.target is not None:
                if ctype.volatile or (ctype.kind == "array" and ctype.count is None):
                    return False
                if ctype.kind == "array" and not self._dimensions_written_out(node, variable.type):
                    return False
                ctype = ctype.target
            if not variable.type.spellable or ctype.volatile or ctype.kind == "function":
                return False
            if node.initialiser is not None and self.origins.whole(*node.initialiser_span) is None:
                return False
        return True

    def _dimensions_written_out(self, declaration: s.Declaration, ctype: CType) -> bool:
        """Whether each length is written out, as a number or with the names of macros and enumerators."""
        for length in declaration.lengths:
            if ctype.kind == "array":
                written = length and any(self.origins.whole(*at) for at in length.bracketings)
                if not written or ("length", length) in self.demoted:
                    return False
            ctype = ctype.element
        return True
