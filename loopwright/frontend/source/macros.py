"""Macro expansion that remembers where each token came from.

The compiler's preprocessor decides what the code means, but does not say which of the user's tokens an
expanded one stands for. So the expansion is repeated here, and trusted only where the two agree.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from loopwright.frontend.source.tokens import is_name, tokenize, usual_spelling

ANYTHING = "\0"  # a token whose spelling only the compiler knows
_DYNAMIC = frozenset({
    "__LINE__", "__FILE__", "__COUNTER__", "__DATE__", "__TIME__", "__TIMESTAMP__", "__BASE_FILE__",
    "__FILE_NAME__", "__INCLUDE_LEVEL__",
})  # fmt: skip
_DEFINITION = re.compile(r"#define ([^ (]+)(?:\(([^)]*)\))?(.*)")


@dataclass(frozen=True, slots=True)
class Macro:
    definition: str
    parameters: tuple[str, ...] | None
    variadic: bool
    body: tuple[str, ...]

    @staticmethod
    def parse(definition: str) -> "Macro":
        found = _DEFINITION.match(definition)
        assert found is not None
        listed = found[2]
        names = (
            None if listed is None else [usual_spelling(n.strip()) for n in listed.split(",") if n.strip()]
        )
        parameters = None if names is None else tuple(n.removesuffix("...") or "__VA_ARGS__" for n in names)
        return Macro(definition, parameters, "..." in (listed or ""), tuple(tokenize(found[3])))


class MacroTable:
    """Every definition, by its position among the preprocessed tokens."""

    def __init__(self) -> None:
        self.history: dict[str, list[tuple[int, str | None]]] = {}
        self._parsed: dict[str, Macro] = {}

    def record(self, position: int, directive: str) -> None:
        name = usual_spelling(directive.split(None, 2)[1].partition("(")[0])
        self.history.setdefault(name, []).append((position, directive if directive[1] == "d" else None))

    def at(self, name: str, position: int) -> Macro | None:
        history = self.history.get(name)
        if not history:
            return None
        known = bisect_right(history, position, key=lambda entry: entry[0])
        definition = history[known - 1][1] if known else None
        if definition is not None and definition not in self._parsed:
            self._parsed[definition] = Macro.parse(definition)
        return None if definition is None else self._parsed[definition]


class Use(NamedTuple):
    """One expansion of an object-like macro."""

    name: str
    length: int


@dataclass(frozen=True, slots=True)
class Expanded:
    text: str
    low: int  # the source tokens that it came from: itself, or the macro call that holds it
    high: int
    direct: bool = True  # the user wrote this very token, if only as a macro's argument
    hidden: frozenset[str] = frozenset()  # macros that may not be expanded again
    uses: tuple[Use, ...] = ()  # object-like macros whose full expansion starts here, outermost first


class Mismatch(Exception):
    """The source does not expand the way that this module expects."""


class Expander:
    def __init__(self, table: MacroTable) -> None:
        self.table = table
        self.position = 0  # among the preprocessed tokens, for looking up definitions
        self.spelled: set[int] = set()  # source tokens that `#` or `##` took by their spelling
        self.counted: set[int] = set()  # source tokens that expand `__COUNTER__`

    def call(self, first: Expanded, rest: Iterator[Expanded], following: list[Expanded]) -> list[Expanded]:
        """Expands one token. Arguments come from the stack `following`, and then from `rest`."""
        name = first.text
        if name in _DYNAMIC:
            if name == "__COUNTER__":
                self.counted.add(first.low)
            return [replace(first, text=ANYTHING, direct=False)]
        macro = None if name in first.hidden else self.table.at(name, self.position)
        if macro is None:
            return [first]

        def take() -> Expanded | None:
            return following.pop() if following else next(rest, None)

        arguments: list[list[Expanded]] = []
        last = first
        if macro.parameters is not None:
            opening = take()
            if opening is None or opening.text != "(":
                following.extend([opening] if opening else [])
                return [first]
            arguments, depth = [[]], 1
            while depth:
                token = take()
                if token is None:
                    raise Mismatch
                depth += (token.text == "(") - (token.text == ")")
                more = not macro.variadic or len(arguments) < len(macro.parameters)
                if depth == 1 and token.text == "," and more:
                    arguments.append([])
                elif depth:
                    arguments[-1].append(token)
                last = token
        hidden = (first.hidden & last.hidden) | {name}
        origin = Expanded("", min(first.low, last.low), max(first.high, last.high), False, hidden)
        given = dict(zip(macro.parameters or (), [*arguments, []], strict=False))
        floor = len(following)
        following.extend(reversed(self._fill(macro, macro.body, given, origin)))
        result: list[Expanded] = []
        while len(following) > floor:
            result += self.call(following.pop(), rest, following)
        if macro.parameters is None and result and all(token.high <= origin.high for token in result):
            result[0] = replace(result[0], uses=(Use(name, len(result)), *result[0].uses))
        return result

    def whole(self, tokens: Sequence[Expanded]) -> list[Expanded]:
        following, result = list(reversed(tokens)), []
        while following:
            result += self.call(following.pop(), iter(()), following)
        return result

    def _fill(
        self, macro: Macro, body: Sequence[str], given: dict[str, list[Expanded]], origin: Expanded
    ) -> list[Expanded]:
        result: list[Expanded] = []
        at, pasting, left_empty = 0, False, True
        while at < len(body):
            word = body[at]
            at += 1
            if word == "##":
                pasting = True
                continue
            if word == "#" and at < len(body) and body[at] in given:
                self.spelled.update(token.low for token in given[body[at]] if token.direct)
                new, at = [replace(origin, text='""')], at + 1
            elif word == "__VA_OPT__" and macro.parameters:
                end = _closing(body, at)
                wanted = given.get(macro.parameters[-1])
                new, at = self._fill(macro, body[at + 1 : end], given, origin) if wanted else [], end + 1
            elif word in given:
                raw = pasting or body[at : at + 1] == ("##",)
                new = given[word] if raw else self.whole(given[word])
                new = [replace(token, hidden=token.hidden | origin.hidden) for token in new]
            else:
                new = [replace(origin, text=word)]
            if pasting and not left_empty and result[-1].text == "," and macro.variadic and word in given:
                if not new:  # GNU C's `, ## __VA_ARGS__`
                    result.pop()
            elif pasting and not left_empty and new:
                left = result.pop()
                self.spelled.update(token.low for token in (left, new[0]) if token.direct)
                joined = left.text + new[0].text
                new[0] = replace(origin, text=ANYTHING if ANYTHING in joined else joined)
            left_empty = not new and (left_empty or not pasting or not result)
            result += new
            pasting = False
        return result


def _closing(words: Sequence[str], opening: int) -> int:
    depth = 0
    for at in range(opening, len(words)):
        depth += (words[at] == "(") - (words[at] == ")")
        if not depth:
            return at
    raise Mismatch


def definitions_for(table: MacroTable, words: Sequence[str], position: int) -> list[Macro]:
    """The macros that these tokens use, directly or not."""
    found: dict[str, Macro] = {}
    pending = list(words)
    while pending:
        word = pending.pop()
        if word not in found and is_name(word) and (macro := table.at(word, position)):
            found[word] = macro
            pending += macro.body
    return list(found.values())


def names_used(table: MacroTable, words: Sequence[str], position: int) -> dict[str, None]:
    """These tokens, and those in the bodies of the macros that they use."""
    bodies = (word for macro in definitions_for(table, words, position) for word in macro.body)
    return dict.fromkeys([*words, *bodies])
