"""Splits C into tokens that carry their kinds, without preprocessing it."""

import re

from pycparser.c_lexer import CLexer

_COMMENTS = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|/\*.*?\*/|//[^\n]*|^[ \t]*#[^\n]*""", re.DOTALL | re.MULTILINE
)


def lex(text: str) -> list[tuple[str, str]]:
    """The kind and the text of each token. Comments and directives are left out."""
    lexer = CLexer(lambda *_: None)
    lexer.input(_COMMENTS.sub(lambda found: found[1] or " ", text))
    return [(token.type, token.value) for token in iter(lexer.token, None)]
