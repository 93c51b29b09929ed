"""Keeps new code right where `-D` changes the type of a macro's number, as in `-DN=2u` or `-DS=0.5`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.ir.nest import Site
from loopwright.ir.text import Text
from loopwright.ir.types import DOUBLE, INT, CType


def integer_tests(site: Site) -> list[str]:
    """Half of -1 is zero only in a signed integer type. A product is an `int` only if each factor is."""
    ints = " * ".join(f"({name})" for name, ctype in site.numbers if ctype == INT)
    size = f"sizeof({ints})" if " " in ints else f"sizeof{ints}"
    tests = [f"/* still int? */ {size} == sizeof(int) && (0 * {ints} - 1) / 2 == 0"] if ints else []
    for name, ctype in site.numbers:
        if ctype.kind == "int" and ctype != INT:
            kind = f"(0 * ({name}) - 1) / 2 {'== 0' if ctype.signed else '> 0'}"
            tests.append(f"sizeof({name}) == sizeof({ctype.name}) && {kind}")
    return tests


def number_tests(site: Site) -> list[str]:
    """For code that takes the types of floating-point macros for granted too, as a kernel does."""
    return [*integer_tests(site), *(_floating(*each) for each in site.numbers if each[1].kind == "float")]


def vector_tests(site: Site) -> Iterator[str]:
    """A vector of doubles takes any narrower number as a scalar would. A cast must change nothing."""
    yield from integer_tests(site)
    for name, ctype in site.numbers:
        if ctype == DOUBLE and not site.loose_operands:
            yield f"sizeof({name}) <= sizeof(double)"
        elif ctype.kind == "float":
            yield _floating(name, ctype)
        if name in site.loose_operands:
            yield f"/* one operand? */ (sizeof +{name}) == sizeof({name})"


def _floating(name: str, ctype: CType) -> str:
    return f"sizeof({name}) == sizeof({ctype.name}) && (0 * ({name}) + 1) / 2 > 0"


def takes_vectors(text: Text, site: Site) -> bool:
    """Whether the statement's macros do, in every build."""
    written = " ".join(piece for piece in text.pieces if isinstance(piece, str)) if site.scalar_macros else ""
    for operand in (each for each in site.loose_operands if "(" in each):
        written = written.replace(operand, " ")
    return site.scalar_macros.isdisjoint(tokenize(written))


def with_casts(text: Text, element: CType, site: Site) -> Text:
    """A vector statement with its loose operands cast. Subscripts, casts and macro calls stay as they are."""
    if not site.loose_operands:
        return text
    longest_first = sorted(site.loose_operands, key=len, reverse=True)
    token = re.compile(
        rf"(?:{'|'.join(map(re.escape, longest_first))})(?![\w.(\[]|->)|/\*.*?\*/|//.*|[\w.]+|->|\S"
    )
    numbers, previous = dict(site.numbers), "="
    closed_off: list[bool] = []  # for each open bracket

    def cast(found: re.Match[str]) -> str:
        nonlocal previous
        word, before = found[0], previous
        if word.startswith(("/*", "//")):
            return word
        previous = word
        if word in ("(", "["):
            closed_off.append(word == "[" or before == ")" or is_name(before))
        elif word in (")", "]"):
            del closed_off[-1:]
        elif word in site.loose_operands and not any(closed_off) and before not in (")", "->", "."):
            return f"({element.declare('')})" + (f"({word})" if word in numbers else word)
        return word

    pieces = (token.sub(cast, piece) if isinstance(piece, str) else piece for piece in text.pieces)
    return replace(text, pieces=tuple(pieces))
