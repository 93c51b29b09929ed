"""Turns the GNU C that headers and users write into the standard C that pycparser reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loopwright.frontend.source.tokens import is_name

OPAQUE_TYPE = "__loopwright_opaque"  # a type that is carried but not understood
UNKNOWN_CALL = "__loopwright_unknown"  # something with effects that are not understood
_OPAQUE_VALUE = "1.0L"  # a number that is not reasoned about
_LONG_TABLE = 200

ATTRIBUTES = frozenset({"__attribute__", "__attribute", "__declspec", "_Alignas"})
ASSEMBLY = frozenset({"asm", "__asm", "__asm__"})
ANNOTATIONS = ATTRIBUTES | ASSEMBLY | {"_Static_assert"}
TYPEOF = frozenset({"typeof", "__typeof", "__typeof__", "typeof_unqual", "__typeof_unqual__"})
_EXOTIC_TYPES = frozenset({
    "__builtin_va_list", "__auto_type", "__int128_t", "__uint128_t", "__float128", "__float80", "__fp16",
    "__bf16", "_Float16", "_Float32", "_Float32x", "_Float64", "_Float64x", "_Float128", "_Decimal32",
    "_Decimal64", "_Decimal128",
})  # fmt: skip
TYPE_WORDS = _EXOTIC_TYPES | {
    "void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "_Bool", "_Complex",
    "__int128", "__signed__", "__signed", "__complex__",
}  # fmt: skip
_RESPELLED = {
    **{f"__{w}{end}": w for w in ("restrict", "inline", "const", "volatile", "signed") for end in ("", "__")},
    **dict.fromkeys(_EXOTIC_TYPES, OPAQUE_TYPE),
    "__complex__": "_Complex",
    "__thread": "_Thread_local",
    "__alignof__": "sizeof",
    "__alignof": "sizeof",
}
_IGNORED = frozenset({"__extension__", "_Nullable", "_Nonnull", "_Null_unspecified"})
KEYWORDS = TYPE_WORDS | _RESPELLED.keys() | _IGNORED | {
    "auto", "const", "extern", "inline", "register", "restrict", "static", "typedef", "volatile",
    "_Atomic", "_Noreturn", "_Thread_local",
}  # fmt: skip
# These change what a declaration means, so it cannot be understood without them.
_MEANINGFUL = re.compile(
    r"(__)?(vector_size|ext_vector_type|neon_\w+|mode|may_alias|cleanup|alias|weakref)(__)?"
)
_IMAGINARY = re.compile(r"(?!0[xX])[0-9.].*[ijIJ].*")
_SIZED_FLOAT = re.compile(r"(?!0[xX])[0-9.].*([fF](16|32|64|128)x?|[qQ])")


@dataclass(slots=True)
class Standard:
    """Tokens for pycparser, each with the position of the preprocessed token that it stands for."""

    tokens: list[str] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    annotated: list[int] = field(default_factory=list)  # where an attribute was dropped
    altered: list[int] = field(default_factory=list)  # where one was that changes the meaning
    unevaluated: list[int] = field(default_factory=list)  # names inside `typeof`, `offsetof` and assembly

    def add(self, position: int, *tokens: str) -> None:
        self.tokens += tokens
        self.positions += [position] * len(tokens)


def standardise(tokens: Sequence[str], closing: Mapping[int, int], start: int, end: int) -> Standard:
    result = Standard()
    at = start
    while at <= end:
        token = tokens[at]
        after = closing.get(at + 1, at)
        if token in ATTRIBUTES or (token == "[" and tokens[at + 1] == "["):
            after = closing[at] if token == "[" else after
            result.annotated.append(at)
            if any(_MEANINGFUL.fullmatch(word) for word in tokens[at:after]):
                result.altered.append(at)
            at = after
        elif token in ASSEMBLY and (opening := _assembly_operands(tokens, at)):
            if result.tokens[-1:] in ([";"], ["{"], ["}"], [":"], ["else"]) or _follows_header(result):
                result.add(at, UNKNOWN_CALL, "(")
                result.add(closing[opening], ")")
                result.unevaluated += range(opening, closing[opening])
            result.altered.append(at)
            at = closing[opening]
        elif token in TYPEOF and after != at:
            result.add(at, OPAQUE_TYPE)
            result.unevaluated += range(at + 2, after)
            at = after
        elif token in ("__real__", "__imag__"):
            result.add(at, "+")
            result.altered.append(at)
        elif token == "__builtin_offsetof":
            result.add(at, "offsetof")
            subscripts = (opening for opening in range(at, after) if tokens[opening] == "[")
            result.unevaluated += (
                inside for opening in subscripts for inside in range(opening, closing[opening])
            )
        elif token == "?" and tokens[at + 1] == ":":
            result.add(at, "?", _OPAQUE_VALUE)
        elif token == "..." and tokens[at + 1] != ")":  # a range of cases or of designators
            result.add(at, "+")
        elif token == "{" and tokens[at - 1] == "=" and _long_table(tokens, at, closing[at]):
            result.add(at, "{", "0")
            at = closing[at] - 1
        elif token[0] in "0123456789." and (_IMAGINARY.fullmatch(token) or _SIZED_FLOAT.fullmatch(token)):
            result.add(at, _OPAQUE_VALUE)
        elif token[0] != "#" and token not in _IGNORED:
            result.add(at, _RESPELLED.get(token, token))
        at += 1
    if result.tokens[-1:] not in ([";"], ["}"]):  # a function without its body
        result.add(end, ";")
    return result


def _long_table(tokens: Sequence[str], opening: int, closing: int) -> bool:
    """Whether the braces hold many literals, which would be slow to parse and name no variable."""
    return closing - opening > _LONG_TABLE and not any(map(is_name, tokens[opening:closing]))


def _assembly_operands(tokens: Sequence[str], at: int) -> int | None:
    at += 1
    while _RESPELLED.get(tokens[at], tokens[at]) in ("volatile", "inline", "goto"):
        at += 1
    return at if tokens[at] == "(" else None


def _follows_header(result: Standard) -> bool:
    """Whether the tokens so far end in `if (...)`, `for (...)` or `while (...)`."""
    depth = 0
    for at in range(len(result.tokens) - 1, 0, -1):
        depth += (result.tokens[at] == ")") - (result.tokens[at] == "(")
        if depth <= 0:
            return result.tokens[at] == "(" and result.tokens[at - 1] in ("if", "for", "while")
    return False
