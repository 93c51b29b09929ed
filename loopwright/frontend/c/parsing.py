"""Hands pycparser tokens that are already cut, and gets past the statements that it cannot read."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

from pycparser import c_lexer, c_parser

from loopwright.frontend.source.dialect import OPAQUE_TYPE, UNKNOWN_CALL, Standard
from loopwright.frontend.source.tokens import for_display, is_name
from loopwright.frontend.source.unit import Unit
from loopwright.ir.refusal import Refusal

Dialect = Literal["legacy", "c23"]
_MAX_REPAIRS = 20
_C17 = 201710


@lru_cache(maxsize=4096)
def _kind(word: str, dialect: Dialect) -> str:
    if is_name(word) and not word.isascii():
        return "ID"
    lexer = c_lexer.CLexer(lambda *_: None, dialect=dialect)
    lexer.input('""' if word[-1] == '"' else word)
    token = lexer.token()
    return "INT_CONST_CHAR" if word[-1] == "'" else token.type if token else "PPHASH"


class _Tokens:
    """Stands in for the lexer. A node has one coordinate, so a token's line is made to be its index."""

    filename = ""

    def __init__(self, first: int, dialect: Dialect) -> None:
        self._first, self._dialect = first, dialect
        self.reached = 0  # for errors that give no place
        self._pending: Iterator[c_lexer.Token] = iter(())

    def input(self, text: str, filename: str) -> None:
        """The text has one token a line."""
        words = enumerate(text.split("\n"), self._first)
        self._pending = (
            c_lexer.Token(_kind(word, self._dialect), word, at, 1, filename) for at, word in words
        )

    def token(self) -> c_lexer.Token | None:
        token = next(self._pending, None)
        if token is not None:
            self.reached = token.lineno
        return token


def parse(unit: Unit, standard: Standard, typedefs: Sequence[str]) -> tuple[list[Any], list[tuple[int, int]]]:
    """The trees of one declaration, and the spans of the statements that had to be left out of them."""
    version = int((unit.predefined("__STDC_VERSION__") or "0").rstrip("L"))
    dialect: Dialect = "c23" if version > _C17 else "legacy"
    preamble = ["typedef", "int", OPAQUE_TYPE, *(word for name in typedefs for word in (",", name)), ";"]
    unread: list[tuple[int, int]] = []
    lexer = _Tokens(-len(preamble), dialect)
    parser = c_parser.CParser(lexer=lambda **_: lexer, dialect=dialect)
    while True:
        try:
            return list(parser.parse("\n".join(preamble + standard.tokens)).ext[1 + len(typedefs) :]), unread
        except c_parser.ParseError as error:
            found = re.match(r":(\d+):", str(error))
            at = min(int(found[1]) if found else lexer.reached, len(standard.tokens) - 1)
        line, word = unit.line(standard.positions[at]), for_display(standard.tokens[at])
        span = _blank_statement(standard, at) if len(unread) < _MAX_REPAIRS else None
        if span is None:
            reason = f"the parser does not know this form of C, near `{word}`"
            raise Refusal(line, reason, "write it in standard C")
        unread.append(span)


def _blank_statement(standard: Standard, at: int) -> tuple[int, int] | None:
    """Swaps the statement around a token for an unknown call, so that it costs only its own loop."""
    tokens, partner = standard.tokens, partners(standard.tokens)
    around = [o for o in range(at) if tokens[o] == "{" and partner.get(o, -1) >= at]
    for opening in reversed(around):
        first = last = opening + 1
        while last < partner[opening]:
            last = max(last, partner.get(last, last))
            if tokens[last] in (";", "}") and tokens[last + 1] not in ("else", ";", ","):
                if last >= at:
                    break
                first = last + 1
            last += 1
        if last < partner[opening] and tokens[first] != UNKNOWN_CALL and tokens[opening - 1] != "=":
            start, end = standard.positions[first], standard.positions[last]
            tokens[first : last + 1] = [UNKNOWN_CALL, "(", ")", ";"]
            standard.positions[first : last + 1] = [start, start, end, end]
            return start, end
    return None


def partners(tokens: list[str]) -> dict[int, int]:
    """The other half of each bracket."""
    partner: dict[int, int] = {}
    open_at: list[int] = []
    for at, token in enumerate(tokens):
        if token in ("(", "[", "{"):
            open_at.append(at)
        elif token in (")", "]", "}") and open_at:
            partner[at] = open_at.pop()
            partner[partner[at]] = at
    return partner
