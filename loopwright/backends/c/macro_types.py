"""Keeps new code right where `-D` changes the type of a macro's number, as in `-DN=2u` or `-DS=0.5`."""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.ir.nest import Site
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Hole, Operand, Text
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
    """For code that takes the types of floating-point macros for granted too, as a kernel does.

    Raises Refusal where such code may hold a macro's value that no test at the nest can check.
    """
    if site.lost_macro:
        reason = (
            f"the nest relies on the macro `{site.lost_macro}`, which a patch could not test where it stands"
        )
        raise Refusal(site.line, reason, "keep one definition of it in force at both the helper and the nest")
    floating = (_floating(*each) for each in site.numbers if each[1].kind == "float")
    return [*integer_tests(site), *floating, *site.built_in, *filter(None, [site.char_test])]


def lane_tests(site: Site) -> list[str]:
    """Masked code puts brackets around each macro, which change nothing only if it is one operand."""
    return [*number_tests(site), *(_one_operand(name) for name, _ in site.numbers)]


def _one_operand(name: str) -> str:
    return f"/* one operand? */ (sizeof +{name}) == sizeof({name})"


def vector_tests(site: Site) -> Iterator[str]:
    """A vector of doubles takes any narrower number as a scalar would. A cast must change nothing."""
    yield from integer_tests(site)
    for name, ctype in site.numbers:
        if ctype == DOUBLE and not site.loose_operands:
            yield f"sizeof({name}) <= sizeof(double)"
        elif ctype.kind == "float":
            yield _floating(name, ctype)
        if name in site.loose_operands:
            yield _one_operand(name)


def _floating(name: str, ctype: CType) -> str:
    return f"sizeof({name}) == sizeof({ctype.name}) && (0 * ({name}) + 1) / 2 > 0"


def takes_vectors(text: Text, site: Site) -> bool:
    """Whether the statement's macros take vectors in every build. A call that is cast is given none."""
    operands = (piece for piece in text.pieces if isinstance(piece, Operand))
    uncast = Text(tuple(each for each in operands if "(" not in each or each not in site.loose_operands))
    return not site.scalar_macros or site.scalar_macros.isdisjoint(text.traits.names | uncast.names())


def with_casts(text: Text, element: CType, site: Site) -> Text:
    """A vector statement with its loose operands cast."""
    numbers = dict(site.numbers)

    def cast(piece: str | Hole) -> str | Hole:
        if not (isinstance(piece, Operand) and piece in site.loose_operands):
            return piece
        return f"({element.declare('')})" + (f"({piece})" if piece in numbers else piece)

    return replace(text, pieces=tuple(map(cast, text.pieces)))
