"""The user's file as tokens, comments and directives, each with its place in the original bytes."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate

from loopwright.errors import InputError

MAX_SOURCE_BYTES = 8 << 20
ANNOTATION = ["pragma", "stml"]
BOM = "\xef\xbb\xbf"

TOKEN = (
    r"""(?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
    r"|\.?[0-9](?:[eEpP][+-]|[0-9A-Za-z_.]|'(?=[0-9A-Fa-f]))*"
    r"|(?:[0-9A-Za-z_$\x80-\xff]|\\[uU][0-9A-Fa-f]{4})+"
    r"|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|%:%:|%:|<[%:]|[%:]>|[-+*/%&|^<>=!]=|[^ \t\f\v\r\n]"
)
_LEXEME = re.compile(rf"(?P<newline>\n)|(?P<comment>/\*.*?\*/|//[^\n]*)|{TOKEN}", re.DOTALL)
_TOKEN = re.compile(TOKEN)
_SPLICE = re.compile(r"\\[ \t]*\n")
_DIGRAPHS = {"<%": "{", "%>": "}", "<:": "[", ":>": "]", "%:": "#", "%:%:": "##"}
_UNIVERSAL = re.compile(r"\\U([0-9a-fA-F]{8})|\\u([0-9a-fA-F]{4})")
_OTHER_SPELLING = re.compile(r"<[%:]|[%:]>|%:|\\[uU]")


def tokenize(text: str) -> list[str]:
    """The tokens of text that has no comments, each in its usual spelling."""
    tokens = _TOKEN.findall(text)
    return list(map(usual_spelling, tokens)) if _OTHER_SPELLING.search(text) else tokens


def usual_spelling(token: str) -> str:
    """A digraph as the token that it stands for, and a name's universal character names as UTF-8."""
    if "\\" in token and token[-1] not in "\"'":
        return _UNIVERSAL.sub(_utf8, token)
    return _DIGRAPHS.get(token, token)


def _utf8(found: re.Match[str]) -> str:
    try:
        return chr(int(found[1] or found[2], 16)).encode().decode("latin-1")
    except (ValueError, OverflowError):  # it names no character
        return found[0]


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


class _Splices:
    """Text without its backslash-newlines, as the compiler cuts it into tokens, and the way back."""

    def __init__(self, text: str) -> None:
        pieces = _SPLICE.split(text)
        self.joined = "".join(pieces)
        self._cuts = list(accumulate(map(len, pieces[:-1])))
        self._removed = [0, *accumulate(map(len, _SPLICE.findall(text)))]

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where a part of `joined` was, with the splices within it."""
        before, within = bisect_right(self._cuts, start), bisect_left(self._cuts, end)
        return start + self._removed[before], end + self._removed[within]


class Source:
    """`text` holds one character a byte, so any encoding survives, and has plain newlines.

    So that its code can be cut and indented, it has no line splices outside directives, and no digraphs for
    braces or a directive's `#`. A token that a splice divides is whole, and the line break follows it.
    Every token starts at the offset and on the line that it has in the file.
    """

    def __init__(self, data: bytes, name: str) -> None:
        _check(data, name)
        self.data, self.name = data, name
        raw = data.decode("latin-1")
        self.text = re.sub(r"\r\n?", "\n", raw)
        self._written_starts = self._line_starts = _line_starts(self.text)
        self._raw_starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", raw))]
        self.tokens: list[str] = []  # in their usual spelling
        self.starts: list[int] = []
        self._ends: list[int] = []
        self._written_ends: dict[int, int] = {}  # of what is shorter in `text`, by its end there
        self.comments: list[tuple[int, int]] = []
        self.directives: list[Directive] = []
        self.annotations: list[Directive] = []  # `#pragma stml`, which ties no code down
        self._scan()
        if not self.tokens and not self.directives:
            raise InputError("the file holds no code", name, 1)

    def _scan(self) -> None:
        written, fresh_line = self.text, True
        splices = _Splices(written)
        words: list[str] | None = None
        pieces: list[str] = []  # of `text`, up to `done`
        opening = done = 0
        for found in _LEXEME.finditer(splices.joined + "\n", len(BOM) if written.startswith(BOM) else 0):
            kind, lexeme = found.lastgroup, found.group()
            start, end = splices.span(*found.span())
            if words is not None:
                if kind == "newline":
                    kept = self.annotations if words[:2] == ANNOTATION else self.directives
                    kept.append(Directive(tuple(words), opening, start, self.line(opening)))
                    pieces.append(written[done:start])
                    fresh_line, words, done = True, None, start
                elif kind is None:
                    words.append(usual_spelling(lexeme))
                continue
            opens = fresh_line and usual_spelling(lexeme) == "#"
            if opens or lexeme in ("<%", "%>"):
                lexeme = usual_spelling(lexeme)
            if opens or end - start > len(lexeme):
                breaks = "".join(_SPLICE.findall(written, start, end))
                rest = (breaks if opens else _blanked(breaks)).ljust(end - start - len(lexeme))
                pieces += [_blanked(written[done:start]), lexeme, rest]
                self._written_ends[start + len(lexeme)] = done = end
            if opens:
                words, opening = [], start
            elif kind == "newline":
                fresh_line = True
            elif kind == "comment":
                self.comments.append((start, start + len(lexeme)))
            else:
                self.tokens.append(usual_spelling(lexeme))
                self.starts.append(start)
                self._ends.append(start + len(lexeme))
                fresh_line = False
        self.text = "".join([*pieces, _blanked(written[done:])])
        self._line_starts = _line_starts(self.text)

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
        return self._ends[token]

    def byte_offset(self, offset: int) -> int:
        offset = self._written_ends.get(offset, offset)
        line = bisect_right(self._written_starts, offset) - 1
        return self._raw_starts[line] + offset - self._written_starts[line]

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


def _line_starts(text: str) -> list[int]:
    return [0, *(found.end() for found in re.finditer("\n", text))]


def _blanked(text: str) -> str:
    """The text with a plain line break for each splice, padded with spaces to keep its length."""
    return _SPLICE.sub(lambda splice: "\n".ljust(len(splice[0])), text)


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
