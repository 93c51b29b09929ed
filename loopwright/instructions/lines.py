"""Sorts the lines of assembly by their text alone. The assembler then says what the instructions are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from loopwright.instructions.processors import X86_64, Architecture


class Kind(Enum):
    BLANK = auto()  # or a comment: instructions pass it, and it stays
    LABEL = auto()
    DIRECTIVE = auto()  # one that has no hold on its neighbours
    UNWIND = auto()  # it describes the instruction before it
    STATEMENT = auto()  # alone on its line, and perhaps an instruction
    OPAQUE = auto()  # for all that is known, a prefix of the instruction after it


@dataclass(frozen=True, slots=True)
class Line:
    kind: Kind
    code: str  # without comments, and with its strings emptied


KEEP_MEMORY_ORDER = "# loopwright: keep memory order"  # a comment to both architectures' assemblers
_NAME = r"[A-Za-z_.$\x80-\xff][\w.$\x80-\xff]*"
_LABELS = re.compile(rf"(?:(?:{_NAME}|\d+)\s*:\s*)+")
_STATEMENT = re.compile(r"(?:\{\w+\}\s*)?[A-Za-z][\w.]*(?:[ \t][^;=\"'\\\r\f\v\0]*)?")
_HARMLESS = re.compile(
    r"\.(?:p2align|b?align|loc|file|globa?l|local|weak|hidden|type|size|text|section|arch|cpu|ident)\b[^;\r]*"
)
_INLINE = re.compile(r"\s*(?:#|//)\s*(NO_)?APP\s*")
_OPENS = re.compile(r"(?:^|[;:])\s*\.(?:macro\s+([\w.$]+)|rept?\b|irpc?\b)", re.IGNORECASE)
_CLOSES = re.compile(r"(?:^|[;:])\s*\.end(?:m|macro|r)\b", re.IGNORECASE)
_HERE = r"(?<![\w.$])\.(?![\w.$])"
# The linker rewrites the sequences that reach thread-local data, and expects them as they were.
_PLACED = re.compile(rf"{_HERE}|(?<![\w.])\$(?![\w.(+~-])|[@:](?:tls|gottp|dtp)", re.IGNORECASE)
_PREPROCESSOR = re.compile(r"\s*#\s*(?:define\s+\w|include\s*[<\"])|#(?:if|ifdef|ifndef|elif|else|endif)\b")
_UNREAD = re.compile(r"(?:^|[;:])\s*(\.include|\.code16\w*|\.code32|\.altmacro|\.reloc)\b", re.IGNORECASE)
_OFFSET = re.compile(
    rf"(?<![\w.$])\$?({_NAME}|\d+[bf])\)?\s*[-+]\s*\(?\s*(?!\d+[bf]\b)\d|(?<![\w.$])\d\w*\s*\+\s*({_NAME})"
)
_SECTION = re.compile(
    r"(?:^|[;:])\s*(?:\.(?:push)?section\s+([\w.]*)|(\.text|\.data|\.bss)\b|\.previous|\.popsection)"
)
_DATA = re.compile(r"\.(?:t?data|t?bss|rodata|debug|note|eh_frame|gcc_except_table)")
_NUMBERED_TARGET = re.compile(
    r"(?:^|[;:]\s*)(?:bl?|b\.?(?:eq|ne|[chv][cs]|l[oste]|mi|pl|hi|g[et])|[ct]bn?z|adr)\s(?:.*,)?\s*#?-?(?:0x\w+|\d+)$",
    re.IGNORECASE,
)
_NUMBERED_PLACE = re.compile(r"[\s,*]-?(?:0x\w+|\d+)?(?:\(%rip\)|\[rip(?:\s*[-+]\s*\d\w*)?\])", re.IGNORECASE)


def keeps_memory_order(texts: Sequence[str]) -> bool:
    return any(text.strip() == KEEP_MEMORY_ORDER for text in texts)


def sorted_lines(lines: Sequence[str], architecture: Architecture) -> Iterator[Line]:
    noise = re.compile(rf'"(?:[^"\\]|\\.)*"|/\*.*?\*/|(?:^\s*#|{architecture.comment})[^\r]*')
    inline, depth = False, 0
    macros: set[str] = set()
    for line in lines:
        code = noise.sub(lambda found: '""' if found[0][0] == '"' else " ", line).strip()
        opened = _OPENS.findall(code)
        macros.update(name.lower() for name in opened)
        depth += len(opened)
        if marker := _INLINE.fullmatch(line):
            inline, kind = not marker[1], Kind.OPAQUE
        elif inline or depth or line.count("/*") != line.count("*/") or "*/" in code:
            kind = Kind.OPAQUE
        else:
            kind = _kind(code, macros)
        depth = max(0, depth - len(_CLOSES.findall(code)))
        yield Line(kind, code)


def _kind(code: str, macros: set[str]) -> Kind:
    if not code:
        return Kind.BLANK
    if _LABELS.fullmatch(code):
        return Kind.LABEL
    if code.startswith(".cfi_") and ";" not in code:
        return Kind.UNWIND
    if _HARMLESS.fullmatch(code):
        return Kind.DIRECTIVE
    plain = _STATEMENT.fullmatch(code) and not _LABELS.match(code) and not _PLACED.search(code)
    return Kind.STATEMENT if plain and code.split()[0].lower() not in macros else Kind.OPAQUE


def hazard(texts: Sequence[str], lines: Sequence[Line], architecture: Architecture) -> tuple[int, str] | None:
    """The first line, from 1, because of which no instruction of the file can safely move; and why."""
    sections = list(_sections(lines))
    in_code = [not _DATA.match(section) for section in sections]
    heads = (_LABELS.match(line.code) for line, code in zip(lines, in_code, strict=True) if code)
    labels = {name for head in heads if head for name in head[0].replace(":", " ").split()}
    numbered = _NUMBERED_PLACE if architecture == X86_64 else _NUMBERED_TARGET
    for at, (text, line) in enumerate(zip(texts, lines, strict=True)):
        if _PREPROCESSOR.match(text):
            return at + 1, "it has not been through the preprocessor"
        if found := _UNREAD.search(line.code):
            return at + 1, f"what follows from {found[1]} cannot be seen"
        if sections[at].startswith(".debug"):
            continue
        names = (first or second for first, second in _OFFSET.findall(line.code))
        offset = any(name in labels or name[0].isdigit() or (name == "." and in_code[at]) for name in names)
        if offset or numbered.search(line.code):
            return at + 1, "it reaches into code by a distance, where it could use a label"
    return None


def _sections(lines: Sequence[Line]) -> Iterator[str]:
    """The section that each line is in. Where that is in doubt, the line counts as code."""
    section = ".text"
    for line in lines:
        for found in _SECTION.finditer(line.code):
            section = found[1] or found[2] or ".text"
        yield section
