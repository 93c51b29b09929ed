"""Cuts the user's text into pieces, with holes for iterators, locals and memory references."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context, Meaning, Temporary
from loopwright.frontend.lower.operands import terms
from loopwright.frontend.lower.symbolic_sums import SymbolicSum
from loopwright.frontend.lower.uniform import uniform_value
from loopwright.frontend.source.tokens import is_name
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.text import (
    Adds,
    Assigns,
    Comment,
    Ends,
    Hole,
    Index,
    Local,
    Operand,
    Reference,
    Text,
    Traits,
)
from loopwright.ir.types import LONG

_LOOSE_BEFORE = frozenset({"[", "=", "<", "<=", ">", ">=", "==", "!=", "+=", "-=", "?", ":"})
_LOOSE_AFTER = frozenset({"]", ";", "+", "-", "<", "<=", ">", ">=", "==", "!=", "?", ":", ")"})
_OFFSET = re.compile(r" *([-+]) *([1-9][0-9]{0,3}) *(?=\])")
_NAME = re.compile(r"(?<![\w.])(?<!->)[^\W\d]\w*")
_CALL_AS_STATEMENT = re.compile(r"(?:^|[;{})]|\belse)\s*(?!if\b)[A-Za-z_]\w*\s*\(")
_Marks = Mapping[int, tuple[int, type[str]]]  # by a first source token: the last, and the kind of mark


class Templates:
    def __init__(self, context: Context) -> None:
        self.context, self.origins, self.source = context, context.origins, context.origins.source
        self.unreachable: set[object] = set()  # temporaries that macros use, which must stay variables

    def statement(
        self, nodes: Sequence[s.Node], tokens: s.Span, span: s.Span, references: Collection[s.Span]
    ) -> Text:
        """The text of some statements, or of a declaration's initialiser."""
        first, origins = nodes[0], self.origins
        text = self.text(first, tokens, span, references, {} if nodes[1:] else self._marks(first))
        inside = (each for node in nodes for each in s.descendants(node) if isinstance(each, s.Declaration))
        own = [each for each in inside if tokens[0] <= each.position <= tokens[1]]
        # A macro may declare a variable that the user's text then names.
        declared = [
            at for each in own for at in (each.position, *(each.variable.uses if each.variable else ()))
        ]
        # An expression with braces may define a tag or an enumerator, as in `sizeof(struct t { int x; })`.
        plain = not nodes[1:] and "{" not in self.context.function.unit.tokens[tokens[0] : tokens[1]]
        traits = replace(
            text.traits,
            declares=any(origins.of[at].direct for at in declared if at in origins.of),
            assignment=isinstance(first, s.Assignment) and plain and origins.written_out(tokens[0]),
            aggregate=isinstance(first, s.Declaration) and isinstance(first.initialiser, s.Aggregate),
        )
        return replace(text, traits=traits)

    def header(self, loop: s.Loop, tokens: s.Span, span: s.Span, references: Collection[s.Span]) -> Text:
        """The header of an irregular loop, with marks around the value that starts its one variable."""
        match s.listed(loop.start):
            case [s.Assignment("=", s.Name(), value)] | [s.Declaration(_, _, s.Expression() as value)]:
                first, last = value.bracketings[-1]
                signs: dict[int, type[str]] = {first - 1: Assigns, last + 1: Ends}
                if not isinstance(value, s.Aggregate) and all(map(self.origins.written_out, signs)):
                    places = ((self.origins.calls[position][0], kind) for position, kind in signs.items())
                    return self.text(loop, tokens, span, references, {at: (at, kind) for at, kind in places})
        return self.text(loop, tokens, span, references)

    def _marks(self, node: s.Node) -> _Marks:
        """The parts of a floating-point assignment that vector code and `unfuse` work with."""
        if (found := uniform_value(node)) is None:
            return {}
        value, origins = found[0], self.origins
        castable = (term.written for term in terms(origins, value) if term.castable)
        marks: dict[int, tuple[int, type[str]]] = {low: (high, Operand) for low, high in castable}
        signs: dict[int, type[str]] = {}
        if isinstance(node, s.Assignment):
            signs = {node.target.bracketings[-1][1] + 1: Assigns, node.last: Ends}
            if isinstance(value, s.Binary) and value.operator == "+":
                signs[value.left.bracketings[-1][1] + 1] = Adds
        signs.pop(-1, None)  # an assignment that is an `if`'s test has no semicolon
        for position in filter(origins.written_out, signs):
            marks[origins.calls[position][0]] = origins.calls[position][0], signs[position]
        return marks

    def text(
        self,
        node: s.Node,
        tokens: s.Span,
        span: s.Span,
        references: Collection[s.Span] = (),
        marks: _Marks = MappingProxyType({}),
    ) -> Text:
        """The source tokens `span`, which expand to the preprocessed `tokens`, somewhere in `node`."""
        source, (holes, hidden), splices = self.source, self._holes(node, tokens, span), self._splices(tokens)
        indent = "\n" + source.indent(source.starts[span[0]])
        ends_of: dict[int, list[int]] = {}
        for first, last in references:
            ends_of.setdefault(first, []).append(last)

        def build(low: int, high: int, whole: bool) -> Text:
            pieces: list[str | Hole] = []
            done, at = source.starts[low], low
            while at <= high:
                # A reference does not hold itself.
                limit = high if whole or at > low else high - 1
                ends = [end for end in ends_of[at] if end <= limit] if at in ends_of else []
                last, new = at, tuple[str | Hole, ...]()
                if ends:
                    last = max(ends)
                    new = (Reference((at, last), build(at, last, False)),)
                elif at in splices:
                    last, new = splices[at]
                elif at in holes:
                    last, new = self._with_offset(holes[at], at, high)
                start, end = source.starts[at], source.end(last)
                if not new and whole and at in marks and holes.keys().isdisjoint(range(at, marks[at][0] + 1)):
                    last, kind = marks[at]
                    start, end = (
                        self._with_spaces(at) if kind in (Assigns, Adds) else (start, source.end(last))
                    )
                    new = (kind(source.text[start:end].replace(indent, "\n")),)
                if new:
                    pieces += [source.text[done:start].replace(indent, "\n"), *new]
                    done = end
                at = last + 1
            pieces.append(source.text[done : source.end(high)].replace(indent, "\n"))
            kept = tuple(piece for piece in pieces if piece)
            return Text(kept, hidden if whole else (), _traits(kept))

        return build(*span, True)

    def _with_offset(self, hole: Hole, at: int, high: int) -> tuple[int, tuple[Hole]]:
        """Makes the `i + 1` of `a[i + 1]` one hole. Gives the hole with its last token."""
        text, start, end = self.source.text, self.source.starts[at], self.source.end(at)
        found = _OFFSET.match(text, end) if at + 3 <= high and text[start - 1] == "[" else None
        if found and isinstance(hole, Index):
            return at + 2, (replace(hole, offset=(int(found[1] + found[2]), found[0].rstrip())),)
        return at, (hole,)

    def _with_spaces(self, at: int) -> tuple[int, int]:
        """The offsets of a source token, with the white space on each side of it."""
        source, text = self.source, self.source.text
        before, start, end, after = (
            source.end(at - 1),
            source.starts[at],
            source.end(at),
            source.starts[at + 1],
        )
        return before if text[before:start].isspace() else start, after if text[end:after].isspace() else end

    def _splices(self, tokens: tuple[int, int]) -> dict[int, tuple[int, tuple[str | Hole, ...]]]:
        """For each use of an induction variable, by its first source token: its last, and its new text."""
        context, found = self.context, {}
        for position, name in context.induction_names.items():
            meaning = context.meaning(name.variable)
            if tokens[0] <= position <= tokens[1] and isinstance(meaning, Temporary) and meaning.distance:
                node, pieces = self._moved(name, meaning.hole or name.name, meaning.distance)
                first, last = (self.origins.calls[end][0] for end in node.extent)
                found[first] = last, pieces
        return found

    def _moved(
        self, name: s.Name, start: str | Hole, distance: SymbolicSum
    ) -> tuple[s.Expression, tuple[str | Hole, ...]]:
        """`p[i]` for `*p++`, and `a[k + i]` for `a[k++]`."""
        node = (
            name.parent if isinstance(name.parent, s.Change) and name.parent in self.context.steps else name
        )
        parent, ctype, offset = node.parent, name.type, distance.pieces()
        if distance.poly == ZERO:
            return node, (start,)
        if ctype.kind == "pointer":
            if isinstance(parent, s.Dereference) and all(map(self.origins.written_out, parent.extent)):
                return parent, (start, "[", *offset, "]")
            bare = distance.simple and distance.constant >= 0
            return node, ("(", start, " + ", *(offset if bare else ("(", *offset, ")")), ")")
        # As a whole subscript, a sum in `long` means the same, and compilers can see that it never wraps.
        subscript = isinstance(parent, s.Subscript) and parent.index is node
        if subscript and (ctype.size == LONG.size or (ctype.signed and not self.context.wraps)):
            return node, (start, " + ", *offset)
        return node, (f"(({ctype.writable().declare('')})(", start, " + ", *offset, "))")

    def _holes(
        self, node: s.Node, tokens: tuple[int, int], span: tuple[int, int]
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
                variable = s.visible(word, node, tokens[0])
                meaning = context.meaning(variable)
                if isinstance(meaning, Temporary) and meaning.distance:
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
        """The comments on the lines before source token `low`, and after token `high` on its line."""
        source = self.source
        before = source.comments_between(source.end(low - 1), source.starts[low]) if low else []
        # A comment on the line of an earlier statement belongs to that statement.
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


def _traits(pieces: Sequence[str | Hole]) -> Traits:
    outline = "".join(p if isinstance(p, str) and not isinstance(p, Operand) else "@" for p in pieces)
    return Traits(
        frozenset(_NAME.findall(outline)), calls_as_statement=bool(_CALL_AS_STATEMENT.search(outline))
    )
