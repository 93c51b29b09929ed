"""What `#if` leaves out of this build, and may put into another."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain

from loopwright.frontend.dialect import KEYWORDS
from loopwright.frontend.library import PURE, library_name
from loopwright.frontend.macros import definitions_for
from loopwright.frontend.source import Directive, Source, is_name
from loopwright.frontend.unit import MAIN, Declaration, Unit

_OPENING = ("if", "ifdef", "ifndef")
_CONTINUING = ("elif", "elifdef", "elifndef", "else")


class Configurations:
    """How other builds of the file may differ from this one, beyond the values of its constants."""

    def __init__(self, source: Source, unit: Unit) -> None:
        self._source, self._unit = source, unit
        self.disabled = _disabled_tokens(source, unit)
        self._switched = _switched_macros(source, unit)
        self._redefined = _disabled_functions(source, self.disabled)

    def disabled_words(self, first: int, last: int) -> frozenset[str]:
        """What `#if` hides from this build on these lines."""
        tokens = range(*self._source.tokens_on(first, last))
        return frozenset(self._source.tokens[at] for at in tokens if at in self.disabled)

    def switched_among(self, words: Sequence[str], position: int) -> tuple[str, int] | None:
        """A macro that the words use and `#if` gives another meaning, with the line of a definition."""
        used = definitions_for(self._unit.macros, words, position) if self._switched else []
        names = chain(words, *(macro.body for macro in used))
        return next(((name, self._switched[name]) for name in names if name in self._switched), None)

    def may_change(self, function: Declaration) -> bool:
        """Whether another build may give the function another body."""
        (file, first), (_, last) = self._unit.place(function.start), self._unit.place(function.end)
        if file != MAIN:
            return False
        words = self._source.tokens[slice(*self._source.tokens_on(first, last))]
        hidden = self.disabled_words(first, last) or self._redefined.intersection(function.names)
        return bool(hidden or self.switched_among(words, function.start))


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
        if directive.name in (*_OPENING, *_CONTINUING):
            groups.append(directive)
    return disabled


def _switched_macros(source: Source, unit: Unit) -> dict[str, int]:
    """Macros that `#if` gives another meaning, beyond a number, type or name; each with its line."""
    definitions: dict[str, list[Directive]] = {}
    depth = 0
    for directive in source.directives:
        depth += (directive.name in _OPENING) - (directive.name == "endif")
        if directive.name == "define" and depth and len(directive.words) > 1:
            definitions.setdefault(directive.words[1], []).append(directive)
    return {
        name: found[0].line
        for name, found in definitions.items()
        if len({d.words for d in found}) > 1 and not all(_plain(source, unit, d) for d in found)
    }


def _plain(source: Source, unit: Unit, definition: Directive) -> bool:
    def harmless(word: str) -> bool:
        """It names no variable, and no function that has effects."""
        known = word in KEYWORDS or word == "sizeof" or word in unit.typedefs or word in unit.macros.history
        return not is_name(word) or known or word.isupper() or library_name(word) in PURE

    name, *body = definition.words[1:]
    if body[:1] == ["("] and f"{name}(" in source.text[definition.start : definition.end]:
        end = body.index(")") + 1 if ")" in body else len(body)
        parameters, body = body[:end], body[end:]
        # `x`, `x##f` and `sqrtf(x)`
        forwards = body[1:] == parameters and library_name(body[0]) in PURE
        return (len(parameters) == 3 and (body == parameters[1:2] or "##" in body[1:2])) or forwards
    return all(map(harmless, body)) and not {"[", "=", "++", "--", "->", "."} & set(body)
