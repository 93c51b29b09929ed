"""Which of the user's tokens each preprocessed token of a function stands for."""

from collections.abc import Iterator
from itertools import islice

from loopwright.frontend.source.macros import ANYTHING, Expanded, Expander, Mismatch
from loopwright.frontend.source.tokens import Source
from loopwright.frontend.source.unit import MAIN, Declaration, Unit


class TokenMap:
    def __init__(self, unit: Unit, source: Source, disabled: set[int], function: Declaration) -> None:
        self.unit, self.source = unit, source
        self.disabled = disabled  # source tokens that `#if` leaves out
        self.of: dict[int, Expanded] = {}
        self.calls: dict[int, tuple[int, int]] = {}  # the outermost macro call, or the token itself
        self.copies: dict[int, list[int]] = {}  # where a source token appears as itself
        self._bare: dict[int, list[tuple[int, int]]] = {}  # the unbracketed macro bodies that hold a token
        self.within: dict[int, list[tuple[str, int, int]]] = {}  # the object-like macros that hold a token
        self.has_uses = False  # of object-like macros
        self._expander = Expander(unit.macros)
        self.spelled, self.counted = self._expander.spelled, self._expander.counted
        position = unit.line_start(function.start)
        self._includes = unit.files(position, function.end) != {MAIN}
        while position <= function.end:
            stopped = self._align(position, function.end)
            # After a disagreement, start afresh on the next line.
            place, position = unit.place(min(stopped, function.end)), stopped + 1
            while position <= function.end and unit.place(position) == place:
                position += 1

    def _tokens(self, first: int) -> Iterator[Expanded]:
        for at in range(first, len(self.source.tokens)):
            if at not in self.disabled:
                yield Expanded(self.source.tokens[at], at, at)

    def _align(self, position: int, end: int) -> int:
        """Follows both expansions for as long as they agree, and gives the position where that ended."""
        file, line = self.unit.place(position)
        if file != MAIN:
            return position
        rest = self._tokens(self.source.tokens_on(line, line)[0])
        tokens, macros = self.unit.tokens, self.unit.macros.history
        following: list[Expanded] = []
        while position <= end and (first := following.pop() if following else next(rest, None)):
            while position < end and (tokens[position][0] == "#" or not self._own(position)):
                position += 1
            if first.text not in macros and not first.text.startswith("__"):
                if first.text != tokens[position]:
                    return position
                self.of[position], self.calls[position] = first, (first.low, first.high)
                self.copies.setdefault(first.low, []).append(position)
                position += 1
                continue
            self._expander.position = position
            try:
                expansion = self._expander.call(first, rest, following)
            except (Mismatch, RecursionError):
                return position
            actual = tokens[position : position + len(expansion)]
            if len(actual) < len(expansion) or not all(map(_same, expansion, actual)):
                return position
            # The call's closing bracket is the last token taken.
            following += () if following else islice(rest, 1)
            taken = following[-1].low - 1 if following else first.high
            call = first.low, max([taken, *(token.high for token in expansion)])
            for token in expansion:
                self.of[position], self.calls[position] = token, call
                if token.direct:
                    self.copies.setdefault(token.low, []).append(position)
                for use in token.uses:
                    self._note_use(use.name, position, position + use.length - 1)
                position += 1
        return position

    def _own(self, position: int) -> bool:
        return not self._includes or self.unit.place(position)[0] == MAIN

    def _note_use(self, name: str, first: int, last: int) -> None:
        self.has_uses = True
        for position in range(first, last + 1):
            self.within.setdefault(position, []).append((name, first, last))
        if first < last != self.unit.closing.get(first):
            for position in range(first, last + 1):
                self._bare.setdefault(position, []).append((first, last))

    def cuts_macro(self, start: int, end: int) -> bool:
        """Whether the tokens join part of a macro to something else, as `2 * N` does where N is `M + 1`."""
        bodies = (*self._bare.get(start, ()), *self._bare.get(end, ()))
        return any(first < start <= last < end or start < first <= end < last for first, last in bodies)

    def dropped(self, first: int, last: int) -> list[int]:
        """The source tokens on these lines that a macro leaves out of this build, as `assert` may."""
        tokens = range(*self.source.tokens_on(first, last))
        return [at for at in tokens if at not in self.copies and at not in self.disabled]

    def written_out(self, position: int) -> bool:
        """Whether the token is the user's own, and in no macro call."""
        token = self.of[position]
        return token.direct and self.calls[position] == (token.low, token.low)

    def aligned(self, start: int, end: int) -> bool:
        return all(position in self.of for position in range(start, end + 1))

    def breaks_after(self, position: int) -> bool:
        """Whether no macro call spans the gap between this token and the next."""
        return position + 1 not in self.calls or self.calls.get(position) != self.calls[position + 1]

    def whole(self, start: int, end: int) -> tuple[int, int] | None:
        """The source tokens that expand to just these, where they are not part of a larger macro call."""
        if not (self.breaks_after(start - 1) and self.breaks_after(end)):
            return None
        return self.calls[start][0], self.calls[end][1]

    def span(self, start: int, end: int) -> tuple[int, int] | None:
        """The source tokens that expand to just these, if only within a macro's argument."""
        tokens = [self.of[position] for position in range(start, end + 1)]
        low, high = min(token.low for token in tokens), max(token.high for token in tokens)
        for neighbour in (self.of.get(start - 1), self.of.get(end + 1)):
            if neighbour is not None and low <= neighbour.low and neighbour.high <= high:
                return None
        words = self.source.tokens[low : high + 1]
        balanced = words.count("(") == words.count(")") and words.count("[") == words.count("]")
        return (low, high) if balanced and self.spelled.isdisjoint(range(low, high + 1)) else None

    def macro(self, start: int, end: int) -> str | None:
        """The outermost object-like macro that expands to just these tokens."""
        token = self.of.get(start)
        return (
            next((use.name for use in token.uses if use.length == end - start + 1), None) if token else None
        )

    def has_comment(self, low: int, high: int) -> bool:
        return low < high and bool(
            self.source.comments_between(self.source.starts[low], self.source.starts[high])
        )

    def written(self, low: int, high: int) -> str:
        return self.source.text[self.source.starts[low] : self.source.end(high)]


def _same(ours: Expanded, theirs: str) -> bool:
    return ours.text in (theirs, ANYTHING) or (not ours.direct and ours.text[-1] == theirs[-1] == '"')
