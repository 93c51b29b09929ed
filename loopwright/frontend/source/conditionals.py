"""What `#if` leaves out of this build, and may put into another."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from loopwright.frontend.source.macro_definitions import OPENING, MacroDefinitions, Switched
from loopwright.frontend.source.macros import names_used
from loopwright.frontend.source.tokens import Directive, Source, tokenize
from loopwright.frontend.source.unit import MAIN, Declaration, Unit

_OPTIONS = re.compile(r'\b(_Pragma|optimize|__optimize__) \( ("(?:[^"\\]|\\.)*"(?: , "[^"]*")*)')
_CONTINUING = ("elif", "elifdef", "elifndef", "else")


class Configurations:
    """How other builds of the file may differ from this one, beyond the values of its constants."""

    def __init__(self, source: Source, unit: Unit, headers: Source | None = None) -> None:
        """`headers` is the text of all the user's own headers."""
        self._source, self._unit, self._headers = source, unit, headers
        self.disabled = _disabled_tokens(source, unit)
        self.macros = MacroDefinitions(source, headers, unit, self.disabled)
        self._redefined = _disabled_functions(source, self.disabled)

    def disabled_words(self, first: int, last: int) -> frozenset[str]:
        """What `#if` hides from this build on these lines."""
        tokens = range(*self._source.tokens_on(first, last))
        return frozenset(self._source.tokens[at] for at in tokens if at in self.disabled)

    def hidden_pragmas(self, function: Declaration) -> Iterator[str]:
        """The pragmas that only another build applies to the function. An attribute comes as a pragma."""
        source, unit = self._source, self._unit
        if unit.place(function.start)[0] != MAIN or unit.place(function.end)[0] != MAIN:
            return
        first, last = unit.line(function.start), unit.line(function.end)
        seen = {tuple(tokenize(unit.tokens[at])[1:]) for at in unit.pragmas}
        own = (each for each in source.directives if each.line <= last and each.line not in unit.active_lines)
        included = (
            (each for each in self._headers.directives if each.words not in seen) if self._headers else ()
        )
        yield from (f"#{' '.join(each.words)}" for each in (*own, *included) if each.name == "pragma")
        start, end = source.tokens_on(first, last)
        while start - 1 in self.disabled or (start and source.tokens[start - 1] not in (";", "}")):
            start -= 1
        names = names_used(unit.macros, source.tokens[start:end], function.start)
        hidden = [source.tokens[at] for at in range(start, end) if at in self.disabled]
        for words in (hidden, *(body for name in names for body in self.macros.bodies(name))):
            for kind, argument in _OPTIONS.findall(" ".join(words)):
                yield "#pragma " + (
                    argument[1:-1].replace('\\"', '"') if kind == "_Pragma" else f"GCC optimize {argument}"
                )

    def switched_among(self, words: Sequence[str], position: int) -> Switched | None:
        """A macro that the words use, and to which another build may give another meaning."""
        return next(
            filter(None, map(self.macros.switched, names_used(self._unit.macros, words, position))), None
        )

    def may_change(self, function: Declaration) -> bool:
        """Whether another build may give the function another body."""
        (file, first), (_, last) = self._unit.place(function.start), self._unit.place(function.end)
        if file != MAIN:
            return False
        words = self._source.tokens[slice(*self._source.tokens_on(first, last))]
        hidden = self.disabled_words(first, last) or self._redefined.intersection(function.names)
        # The same call has the same `__COUNTER__` each time, but a guard that quoted the body would not.
        counted = "__COUNTER__" in names_used(self._unit.macros, words, function.start)
        return bool(hidden or counted or self.switched_among(words, function.start))


def _disabled_functions(source: Source, disabled: set[int]) -> set[str]:
    """The functions that hidden code defines."""
    tokens, found = source.tokens, set()
    opened: list[int] = []
    for at in sorted(disabled):
        if tokens[at] == "(":
            opened.append(at)
        elif tokens[at] == ")" and opened:
            name = tokens[opened.pop() - 1]
            if tokens[at + 1 : at + 2] == ["{"]:
                found.add(name)
    return found


def _disabled_tokens(source: Source, unit: Unit) -> set[int]:
    """The source tokens in conditional groups that left no trace in the preprocessor's output."""
    active = sorted(unit.active_lines)
    disabled: set[int] = set()
    groups: list[Directive] = []
    for directive in source.directives:
        if directive.name in (*_CONTINUING, "endif") and groups:
            opening = groups.pop()
            after = bisect_left(active, opening.line)
            if after == len(active) or active[after] > directive.line:
                first, last = (bisect_left(source.starts, at) for at in (opening.end, directive.start))
                disabled.update(range(first, last))
        if directive.name in (*OPENING, *_CONTINUING):
            groups.append(directive)
    return disabled
