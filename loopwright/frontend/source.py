"""The user's file as tokens, comments and directives, each with its place in the original bytes."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from loopwright.errors import InputError

MAX_SOURCE_BYTES = 8 << 20
ANNOTATION = ["pragma", "stml"]
BOM = "\xef\xbb\xbf"

TOKEN = (
    r"""(?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
    r"|\.?[0-9](?:[eEpP][+-]|[0-9A-Za-z_.]|'(?=[0-9A-Fa-f]))*"
    r"|(?:[0-9A-Za-z_$\x80-\xff]|\\[uU][0-9A-Fa-f]{4})+"
    r"|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|<[%:]|[%:]>|[-+*/%&|^<>=!]=|[^ \t\f\v\r\n]"
)
_LEXEME = re.compile(
    rf"(?P<newline>\n)|(?P<comment>/\*.*?\*/|//(?:\\\n|[^\n])*)|(?P<splice>\\[ \t]*\n)|{TOKEN}", re.DOTALL
)
_TOKEN = re.compile(TOKEN)


def tokenize(text: str) -> list[str]:
    """The tokens of text that has no comments."""
    return _TOKEN.findall(text)


def is_name(token: str) -> bool:
    return (token[0].isalpha() or token[0] in "_$" or token[0] >= "\x80") and token[-1] not in "\"'"


@dataclass(frozen=True, slots=True)
class Directive:
    words: tuple[str, ...]  # the tokens after `#`
    start: int
    end: int
    line: int

    @property
    def name(self) -> str:
        return self.words[0] if self.words else ""


class Source:
    """`text` holds one character a byte, so any encoding survives, and has plain newlines."""

    def __init__(self, data: bytes, name: str) -> None:
        _check(data, name)
        self.data, self.name = data, name
        raw = data.decode("latin-1")
        self.text = re.sub(r"\r\n?", "\n", raw)
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        self._raw_starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", raw))]
        self.tokens: list[str] = []
        self.starts: list[int] = []
        self.comments: list[tuple[int, int]] = []
        self.directives: list[Directive] = []
        self.annotations: list[Directive] = []  # `#pragma stml`, which ties no code down
        self._scan()
        if not self.tokens and not self.directives:
            raise InputError("the file holds no code", name, 1)

    def _scan(self) -> None:
        fresh_line = True
        words: list[str] | None = None
        start = 0
        for found in _LEXEME.finditer(self.text + "\n", len(BOM) if self.text.startswith(BOM) else 0):
            kind = found.lastgroup
            if kind == "newline":
                if words is not None:
                    kept = self.annotations if words[:2] == ANNOTATION else self.directives
                    kept.append(Directive(tuple(words), start, found.start(), self.line(start)))
                fresh_line, words = True, None
            elif kind == "comment" and words is None:
                self.comments.append(found.span())
            elif kind is None:
                if words is not None:
                    words.append(found.group())
                elif fresh_line and found.group() == "#":
                    words, start = [], found.start()
                else:
                    self.tokens.append(found.group())
                    self.starts.append(found.start())
                fresh_line = False

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1] if line <= len(self._line_starts) else len(self.text)

    def tokens_on(self, first: int, last: int) -> tuple[int, int]:
        """The start and the exclusive end of the tokens on these lines."""
        start, end = self.line_start(first), self.line_start(last + 1)
        return bisect_left(self.starts, start), bisect_left(self.starts, end)

    def indent(self, offset: int) -> str:
        before = self.text[self.line_start(self.line(offset)) : offset]
        return before[: len(before) - len(before.lstrip(" \t"))]

    def end(self, token: int) -> int:
        return self.starts[token] + len(self.tokens[token])

    def byte_offset(self, offset: int) -> int:
        line = self.line(offset) - 1
        return self._raw_starts[line] + offset - self._line_starts[line]

    def newline(self, offset: int) -> str:
        """How the line at this offset ends, or the one before it where it is the last."""
        line = min(self.line(offset), len(self._raw_starts) - 1)
        ending = self.data[: self._raw_starts[line]][-2:]
        return "\r\n" if ending == b"\r\n" else "\r" if ending.endswith(b"\r") else "\n"

    def directives_between(self, start: int, end: int) -> list[Directive]:
        first, last = (bisect_left(self.directives, at, key=lambda d: d.start) for at in (start, end))
        return self.directives[first:last]

    def comments_between(self, start: int, end: int) -> list[tuple[int, int]]:
        return self.comments[bisect_left(self.comments, (start, 0)) : bisect_left(self.comments, (end, 0))]


def _check(data: bytes, name: str) -> None:
    if len(data) > MAX_SOURCE_BYTES:
        raise InputError(f"the file is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB", name)
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError("the file is UTF-16, which C compilers do not read; save it as UTF-8", name, 1)
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError("this is a binary file, not C source: it holds a NUL byte", name, line)
    if not data.strip():
        raise InputError("the file is empty", name, 1)


def for_display(text: str) -> str:
    """Source text as Unicode: UTF-8 where it is that, and Latin-1 otherwise."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text
