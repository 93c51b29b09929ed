"""Cuts the user's text into pieces, with holes for iterators, locals and memory references."""

from collections.abc import Collection

from pycparser import c_ast

from loopwright.frontend.c.syntax import AST
from loopwright.frontend.lower.context import Context, Meaning, Temporary
from loopwright.frontend.lower.symbolic_sums import Amount
from loopwright.frontend.source.tokens import is_name
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.text import Comment, Hole, Index, Local, Reference, Text
from loopwright.ir.types import LONG

_LOOSE_BEFORE = frozenset({"[", "=", "<", "<=", ">", ">=", "==", "!=", "+=", "-=", "?", ":"})
_LOOSE_AFTER = frozenset({"]", ";", "+", "-", "<", "<=", ">", ">=", "==", "!=", "?", ":", ")"})


class Templates:
    def __init__(self, context: Context) -> None:
        self.context, self.origins, self.source = context, context.origins, context.origins.source
        self.unreachable: set[object] = set()  # temporaries that macros use, which must stay variables

    def text(
        self,
        node: AST,
        tokens: tuple[int, int],
        span: tuple[int, int],
        references: Collection[tuple[int, int]] = (),
    ) -> Text:
        """The source tokens `span`, which expand to the preprocessed `tokens`, somewhere in `node`."""
        holes, hidden = self._holes(node, tokens, span)
        splices = self._splices(tokens)
        indent = "\n" + self.source.indent(self.source.starts[span[0]])

        ends_of: dict[int, list[int]] = {}
        for first, last in references:
            ends_of.setdefault(first, []).append(last)

        def build(low: int, high: int, whole: bool) -> Text:
            pieces: list[str | Hole] = []
            done, at = self.source.starts[low], low
            while at <= high:
                # A reference does not hold itself.
                limit = high if whole or at > low else high - 1
                ends = [end for end in ends_of[at] if end <= limit] if at in ends_of else []
                last = max(ends, default=at)
                hole = Reference((at, last), build(at, last, False)) if ends else holes.get(at)
                new: tuple[str | Hole, ...] = () if hole is None else (hole,)
                if not ends and at in splices:
                    last, new = splices[at]
                if new:
                    pieces += [self.source.text[done : self.source.starts[at]].replace(indent, "\n"), *new]
                    done = self.source.end(last)
                at = last + 1
            pieces.append(self.source.text[done : self.source.end(high)].replace(indent, "\n"))
            return Text(tuple(piece for piece in pieces if piece), hidden if whole else ())

        return build(*span, True)

    def _splices(self, tokens: tuple[int, int]) -> dict[int, tuple[int, tuple[str | Hole, ...]]]:
        """What takes the place of each running variable: by its first source token, with its last."""
        context, found = self.context, {}
        for position, name in context.running.items():
            meaning = context.meaning(context.function.variables[name])
            if tokens[0] <= position <= tokens[1] and isinstance(meaning, Temporary) and meaning.gone:
                node, pieces = self._moved(name, meaning.hole or name.name, meaning.gone)
                first, last = (self.origins.calls[end][0] for end in context.function.syntax.extent(node))
                found[first] = last, pieces
        return found

    def _moved(self, name: AST, start: str | Hole, gone: Amount) -> tuple[AST, tuple[str | Hole, ...]]:
        """`p[i]` for `*p++`, and `a[k + i]` for `a[k++]`."""
        function = self.context.function
        node = function.parents[name] if function.parents[name] in self.context.steps else name
        parent, ctype, offset = function.parents[node], function.type_of(name), gone.pieces()
        if gone.poly == ZERO:
            return node, (start,)
        if ctype.kind == "pointer":
            through = isinstance(parent, c_ast.UnaryOp) and parent.op == "*"
            if through and all(map(self.origins.written_out, function.syntax.extent(parent))):
                return parent, (start, "[", *offset, "]")
            bare = gone.simple and gone.constant >= 0
            return node, ("(", start, " + ", *(offset if bare else ("(", *offset, ")")), ")")
        # As a whole subscript, a sum in `long` means the same, and compilers can see that it never wraps.
        subscript = isinstance(parent, c_ast.ArrayRef) and parent.subscript is node
        if subscript and (ctype.size == LONG.size or (ctype.signed and not self.context.wraps)):
            return node, (start, " + ", *offset)
        return node, (f"(({ctype.writable().declare('')})(", start, " + ", *offset, "))")

    def _holes(
        self, node: AST, tokens: tuple[int, int], span: tuple[int, int]
    ) -> tuple[dict[int, Hole], tuple[Index | Local, ...]]:
        context, origins, named_at = self.context, self.origins, self.context.function.named_at
        holes: dict[int, Hole] = {}
        hidden: dict[Index | Local, None] = {}
        for position in range(tokens[0], tokens[1] + 1):
            variable = named_at.get(position)
            if variable is None:
                continue
            hole = self._hole(context.meaning(variable), position)
            if hole is None:
                continue
            token = origins.of[position]
            everywhere = all(named_at.get(copy) is variable for copy in origins.copies.get(token.low, ()))
            if token.direct and everywhere and token.low not in origins.spelled:
                holes[token.low] = hole
            elif isinstance(hole, Index | Local):
                hidden[Index(hole.original, hole.value) if isinstance(hole, Index) else hole] = None
            else:
                self.unreachable.add(variable)
        # An argument that this build's macro drops, as with `assert`, counts in another build.
        for at in range(span[0], span[1] + 1):
            word = self.source.tokens[at]
            dropped = at not in origins.copies and at not in origins.spelled and is_name(word)
            if dropped and word not in context.function.unit.macros.history:
                variable = context.function.visible(word, node, tokens[0])
                meaning = context.meaning(variable)
                if isinstance(meaning, Temporary) and meaning.gone:
                    self.unreachable.add(variable)
                hole = self._hole(meaning, None)
                if hole is not None and self.source.tokens[at - 1] not in (".", "->"):
                    holes[at] = hole
        return holes, tuple(hidden)

    def _hole(self, meaning: Meaning, position: int | None) -> Hole | None:
        if isinstance(meaning, Temporary):
            return meaning.hole
        if meaning is None or meaning.role == "local":
            return None if meaning is None else Local(meaning)
        return self._index(meaning, position)

    def _index(self, symbol: Symbol, position: int | None) -> Index:
        value = Poly.of(symbol)
        at = None if position is None else self.origins.of[position].low
        if at is None or position is None or self.origins.calls[position] != (at, at):
            return Index(symbol, value)
        # The expanded neighbours decide, since the written ones may be macros.
        second, before, _, after = self.context.function.unit.tokens[position - 2 : position + 2]
        if (before in _LOOSE_BEFORE or before == "(") and after in _LOOSE_AFTER:
            return Index(symbol, value, "free")
        tail = before == "+" and after == "]" and (is_name(second) or second.isdigit() or second == "]")
        return Index(symbol, value, "tail" if tail else "tight")

    def comments(self, low: int, high: int | None) -> tuple[Comment, ...]:
        """Those on the lines before source token `low`, and those after `high` on its line."""
        source = self.source
        before = source.comments_between(source.end(low - 1), source.starts[low]) if low else []
        # One on the line of an earlier statement is that statement's.
        taken = source.line(source.end(low - 1)) if low and source.tokens[low - 1] == ";" else 0
        found = [self.comment(*span) for span in before if source.line(span[0]) != taken]
        if high is not None and high + 1 < len(source.tokens):
            after = source.comments_between(source.end(high), source.starts[high + 1])
            line = source.line(source.starts[high])
            found += [self.comment(*span, trailing=True) for span in after if source.line(span[0]) == line]
        return tuple(comment for comment in found if comment.offset > source.starts[self.first_token])

    @property
    def first_token(self) -> int:
        return self.origins.calls[self.context.start][0]

    def comment(self, start: int, end: int, trailing: bool = False) -> Comment:
        text = self.source.text[start:end].replace("\n" + self.source.indent(start), "\n")
        return Comment(start, text, trailing)
