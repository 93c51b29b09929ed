"""The preprocessed file, split into top-level declarations that are parsed only when wanted."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field

from loopwright.errors import InputError
from loopwright.frontend.source.dialect import ANNOTATIONS, KEYWORDS, TYPE_WORDS, TYPEOF
from loopwright.frontend.source.macros import Macro, MacroTable
from loopwright.frontend.source.tokens import ANNOTATION, is_name, tokenize

MAIN = "<loopwright>"  # what the user's file is called while it is preprocessed
MAX_BRACKET_DEPTH = 200
_MARKER = re.compile(r'# (\d+) "((?:[^"\\]|\\.)*)"(.*)')
_COMMAND_LINE = ("<command-line>", "<command line>")
_TAGS = ("struct", "union", "enum")


@dataclass(slots=True, eq=False)
class Declaration:
    start: int
    end: int  # inclusive
    body: int | None  # the opening brace, in a function's definition
    names: list[str] = field(default_factory=list)  # a tag is `struct name`
    typedef: bool = False


class Unit:
    def __init__(self, preprocessed: str, name: str) -> None:
        self.name = name
        self.tokens: list[str] = []  # a `#pragma` line is one token
        self.macros = MacroTable()
        self.macro_values: set[str] = set()  # the tokens in the user's own object-like macros
        self.defined_in: dict[str, str] = {}  # the file of each of the user's own macros
        self.from_options: set[str] = set()  # the macros that `-D` gives
        self.headers: dict[str, None] = {}  # the user's own, by the paths that the compiler took
        self.enumerators: set[str] = set()
        self.active_lines: set[int] = set()  # lines of the main file that left a trace
        self._line_starts: list[int] = []
        self._places: list[tuple[str, int]] = []
        self._read(preprocessed)
        self._padded = [*self.tokens, ";", ";"]  # so that the splitter may look ahead
        self.closing: dict[int, int] = {}
        self.declarations: list[Declaration] = []
        self.pragmas: list[int] = []  # those between declarations
        self.declaring: dict[str, list[Declaration]] = {}
        self.typedefs: set[str] = set()
        self._split()

    def place(self, position: int) -> tuple[str, int]:
        return self._places[bisect_right(self._line_starts, position) - 1]

    def files(self, start: int, end: int) -> set[str]:
        first, last = (bisect_right(self._line_starts, at) for at in (start, end))
        return {file for file, _ in self._places[first - 1 : last]}

    def line(self, position: int) -> int:
        return self.place(position)[1]

    def line_start(self, position: int) -> int:
        """The first token that came from the same line."""
        at = bisect_right(self._line_starts, position) - 1
        while at and self._places[at - 1] == self._places[at]:
            at -= 1
        return self._line_starts[at]

    def predefined(self, name: str) -> str | None:
        macro = self.macros.at(name, 0)
        return None if macro is None else " ".join(macro.body)

    def text(self, start: int, end: int) -> str:
        return join(self.tokens[start : end + 1])

    def _read(self, preprocessed: str) -> None:
        file, line, system = "", 0, False
        for text in preprocessed.split("\n"):
            if text.startswith("#") and (marker := _MARKER.match(text)):
                file, line = marker[2], int(marker[1])
                system = file != MAIN and (file == "<built-in>" or "3" in marker[3])
                if not system and "1" in marker[3] and not file.startswith("<"):
                    self.headers[re.sub(r"\\(.)", r"\1", file)] = None
                continue
            if text.strip():
                if file == MAIN:
                    self.active_lines.add(line)
                if text.startswith(("#define ", "#undef ")):
                    self.macros.record(len(self.tokens), text)
                    if file in _COMMAND_LINE and text[1] == "d":
                        self.from_options.add(text.split()[1].partition("(")[0])
                    if not system and text[1] == "d" and (macro := Macro.parse(text)).parameters is None:
                        self.macro_values.update(macro.body)
                        self.defined_in[text.split()[1]] = file
                elif text.lstrip("# ").split(None, 2)[:2] != ANNOTATION:
                    words = [text.strip()] if text.lstrip().startswith("#") else tokenize(text)
                    self._line_starts.append(len(self.tokens))
                    self._places.append((file, line))
                    self.tokens += words
            line += 1

    def _split(self) -> None:
        tokens, closing = self._padded, self.closing
        open_at: list[int] = []
        for at, token in enumerate(tokens):
            if token in ("(", "[", "{"):
                open_at.append(at)
                if len(open_at) > MAX_BRACKET_DEPTH:
                    cause = f"brackets are nested deeper than the limit of {MAX_BRACKET_DEPTH}"
                    raise InputError(cause, self.name, self.line(at))
            elif token in (")", "]", "}") and open_at:
                closing[open_at.pop()] = at
        if open_at:
            raise InputError(f"this `{tokens[open_at[0]]}` is never closed", self.name, self.line(open_at[0]))
        at = 0
        while at < len(self.tokens):
            if tokens[at][0] == "#":
                self.pragmas.append(at)
            elif tokens[at] != ";":
                declaration = self._declaration(at)
                self.declarations.append(declaration)
                for name in declaration.names:
                    self.declaring.setdefault(name, []).append(declaration)
                at = declaration.end
            at += 1

    def _declaration(self, start: int) -> Declaration:
        tokens, closing = self._padded, self.closing
        found = Declaration(start, len(self.tokens) - 1, None)
        typed = named = initialised = old_style = False
        at = start
        while at < len(self.tokens):
            token = tokens[at]
            if token == ";" and not old_style:
                found.end = at
                break
            if token == "{" and not initialised:
                found.body, found.end = at, closing[at]
                break
            if token in ANNOTATIONS or token in TYPEOF or (token == "_Atomic" and tokens[at + 1] == "("):
                typed = typed or token not in ANNOTATIONS
                at = closing.get(at + 1, at)
            elif token in _TAGS and not initialised:
                at, typed = self._tagged(at, found), True
            elif token in ("[", "{") or (token == "(" and named):
                after = closing[at]
                # Old-style parameters are declared between the list of their names and the body.
                if token == "(" and not initialised and after > at + 1:
                    following = tokens[after + 1]
                    old_style = old_style or (is_name(following) and following not in ANNOTATIONS)
                at = after
            elif token == "," and not old_style:
                named = initialised = False
            elif token == "=":
                initialised = True
            elif token == "typedef":
                found.typedef = True
            elif token in TYPE_WORDS or (not typed and (token in self.typedefs or token == "bool")):
                typed = True
            elif not named and token not in KEYWORDS and is_name(token):
                named = True
                found.names.append(token)
                if found.typedef:
                    self.typedefs.add(token)
            at += 1
        return found

    def _tagged(self, at: int, found: Declaration) -> int:
        """Records what `struct tag {...}` declares, and gives its last token."""
        tokens, keyword, tag = self._padded, self.tokens[at], None
        while tokens[at + 1] in ANNOTATIONS:
            at = self.closing.get(at + 2, at + 1)
        if is_name(tokens[at + 1]):
            at += 1
            tag = tokens[at]
        if tokens[at + 1] != "{":
            return at
        if tag:
            found.names.append(f"{keyword} {tag}")
        at, end = at + 1, self.closing[at + 1]
        while at < end:
            if keyword == "enum" and tokens[at] in ("{", ",") and is_name(tokens[at + 1]):
                found.names.append(tokens[at + 1])
                self.enumerators.add(tokens[at + 1])
            elif keyword == "enum" and tokens[at] == "(":
                at = self.closing[at]
            elif tokens[at] in _TAGS:
                at = self._tagged(at, found)
            at += 1
        return end

    def mentioned(self, start: int, end: int) -> set[str]:
        """The declared names and tags in a run of tokens, leaving out fields."""
        tokens, declaring = self.tokens, self.declaring
        found = set()
        for at in range(start, end + 1):
            before = tokens[at - 1]
            name = f"{before} {tokens[at]}" if before in _TAGS else tokens[at]
            if name in declaring and before not in (".", "->"):
                found.add(name)
        return found

    def definition(self, name: str) -> Declaration | None:
        return next((d for d in self.declaring.get(name, ()) if d.body is not None and name in d.names), None)

    def declared_with(self, name: str) -> set[str]:
        """The words of a name's declarations, outside its parameters, where `static` speaks of an array."""
        words: set[str] = set()
        for declaration in self.declaring.get(name, ()):
            at, end = declaration.start, declaration.body or declaration.end
            while at < end:
                words.add(self.tokens[at])
                at = self.closing.get(at + 1, at) + 1 if self.tokens[at] == name else at + 1
        return words

    def needed(self, names: Iterable[str], bodies: bool) -> list[Declaration]:
        """The declarations of these names, and of all that those use, in the order of the file."""
        found: set[Declaration] = set()
        seen = set(names)
        pending = list(seen)
        while pending:
            for declaration in self.declaring.get(pending.pop(), ()):
                if declaration not in found:
                    found.add(declaration)
                    end = declaration.end if bodies or declaration.body is None else declaration.body
                    new = self.mentioned(declaration.start, end) - seen
                    seen |= new
                    pending += new
        return sorted(found, key=lambda declaration: declaration.start)


def join(tokens: Iterable[str]) -> str:
    """Tokens as readable C."""
    parts: list[str] = []
    last = "("
    for token in tokens:
        if token[0] == "#":
            parts.append(f"\n{token}\n")
        else:
            call = token == "(" and is_name(last)
            tight = call or last in ("(", "[", ".", "->") or token in (")", "[", "]", ",", ";", ".", "->")
            parts.append(token if tight and not (token == "." and last[0].isdigit()) else f" {token}")
        last = token
    return "".join(parts)
