"""Lines of C as markup."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from markupsafe import Markup, escape
from pygments.lexer import Lexer, include
from pygments.lexers.c_cpp import CLexer
from pygments.token import Comment, Keyword, Number, Punctuation, String, _TokenType

_LONGEST_LINE = 400
_LEVEL, _DEEPEST = 4, 8  # the columns of a level of indentation, and the levels in the style sheet
_COLOURED = 16_000  # characters on a page; each takes a few microseconds
_CLASSES = {
    Comment.Preproc: "directive",
    Comment.PreprocFile: "string",
    Comment: "comment",
    Keyword.Type: "type",
    Keyword: "keyword",
    Number: "number",
    String: "string",
}
# These characters would be invisible, or would reorder the text around them.
_HIDDEN = re.compile("[\0-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069]")


class _Excerpts(CLexer):
    """The C lexer without its rules for function heads, which can take quadratic time on an excerpt."""

    tokens: ClassVar = {"root": [include("whitespace"), include("statements"), (r"[{};]", Punctuation)]}


class Highlighter:
    """Highlights the code of one page. After _COLOURED characters, the rest is shown without colours."""

    def __init__(self) -> None:
        self._left = _COLOURED

    def __call__(self, lines: Sequence[str]) -> list[Markup]:
        shown = [_legible(line) for line in lines]
        fitting = 0
        while fitting < len(shown) and self._left > 0:
            self._left -= len(shown[fitting]) + 1
            fitting += 1
        marked = [*_coloured("\n".join(shown[:fitting]))[:fitting], *map(escape, shown[fitting:])]
        return list(map(_hanging, shown, marked))


def _hanging(line: str, marked: Markup) -> Markup:
    """Gives a line a hanging indent. The security policy forbids inline styles, so depths are classes."""
    spaced = line.expandtabs(_LEVEL)
    depth = min((len(spaced) - len(spaced.lstrip())) // _LEVEL, _DEEPEST)
    return Markup(f'<span class="text depth{depth}">{marked}</span>')


def _legible(line: str) -> str:
    line = line.removesuffix("\r").removeprefix("\ufeff")
    line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}\N{HORIZONTAL ELLIPSIS}"
    return _HIDDEN.sub(lambda found: f"<U+{ord(found[0]):04X}>", line)


@lru_cache(maxsize=128)
def _coloured(text: str) -> tuple[Markup, ...]:
    opening = "/*" if "*/" in text.partition("/*")[0] else ""  # the excerpt starts inside a comment
    lines: list[list[str]] = [[]]
    lexer: Lexer = _Excerpts()  # type: ignore[no-untyped-call]
    for start, kind, token in lexer.get_tokens_unprocessed(f"{opening}{text}\n"):
        name = _class_of(kind)
        for at, piece in enumerate((token if start else token[len(opening) :]).split("\n")):
            if at:
                lines.append([])
            lines[-1].append(
                f'<span class="{name}">{escape(piece)}</span>' if name and piece else escape(piece)
            )
    return tuple(Markup("".join(line)) for line in lines)


@lru_cache
def _class_of(kind: _TokenType) -> str | None:
    return next((name for general, name in _CLASSES.items() if kind[: len(general)] == general), None)
