"""The operands of floating-point arithmetic that may not fit a vector in another build.

`0.1 * x` compiles for any number `x`, but not for a vector of floats. Such a build runs the original loops,
yet it compiles the new ones too. So vector code casts these operands, and passes no vector to a macro that
hides one or that `-D` can replace.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.context import Context
from loopwright.frontend.lower.uniform import is_constant, uniform_value
from loopwright.frontend.source.macros import names_used
from loopwright.frontend.source.token_map import TokenMap
from loopwright.ir.types import DOUBLE, FLOAT, CType


class Term(NamedTuple):
    node: s.Expression
    written: s.Span  # the source token, or the macro call, in which it starts
    castable: bool  # the term is just that token or call, so a cast before it covers all of it
    leaf: bool  # the term is not taken apart any further


def terms(origins: TokenMap, node: s.Expression) -> Iterator[Term]:
    """The value of a uniform statement, and its operands at any depth."""
    written = origins.calls[node.extent[0]]
    whole = next((extent for extent in reversed(node.bracketings) if origins.whole(*extent) == written), None)
    # A cast would bind to only a part of a sum without brackets.
    operand = whole is not None and not (isinstance(node, s.Binary) and whole == node.extent)
    castable = operand and (written[0] == written[1] or is_constant(node))
    leaf = castable or not isinstance(node, s.Binary | s.Unary)
    yield Term(node, written, castable, leaf)
    for part in () if leaf else s.operands(node):
        yield from terms(origins, part)


class Operands:
    """Finds the operands that vector code must cast, and the macros that it must not use.

    `numbers` are the macros that a build can set, and `replaceable` those whose whole text it can.
    With `retyped`, a build can change the types in the nest.
    """

    def __init__(
        self,
        context: Context,
        roots: Sequence[s.Node],
        numbers: Collection[str],
        replaceable: Collection[str],
        retyped: bool,
    ) -> None:
        self._macros, self._origins = context.function.unit.macros, context.origins
        self._numbers, self._replaceable, self._retyped = set(numbers), set(replaceable), retyped
        self.loose: set[str] = set()  # as the user wrote them
        self.scalar_macros: set[str] = set()
        nodes = (each for root in roots for each in s.descendants(root))
        for value, target in (
            filter(None, map(uniform_value, nodes)) if numbers or replaceable or retyped else ()
        ):
            for term in terms(self._origins, value):
                self._read(term, target)

    def _read(self, term: Term, target: CType) -> None:
        node, origins, (low, high) = term.node, self._origins, term.written
        (start, end), words = node.extent, origins.source.tokens[low : high + 1]
        replaceable = not self._replaceable.isdisjoint(names_used(self._macros, words, start))
        if replaceable and words[1:]:
            self.scalar_macros.add(words[0])
        constant = is_constant(node)
        if not (term.leaf and (term.castable or constant or isinstance(node, s.Name))):
            return
        uses = {use[0] for at in range(start, end + 1) for use in origins.within.get(at, ())}
        narrow = target == FLOAT or (self._retyped and target.name != DOUBLE.name)
        retyped = self._retyped and may_be_wider(node.type, target)
        retyped &= not (constant and target.name == FLOAT.name)
        if retyped or replaceable or (narrow and uses & self._numbers):
            if term.castable:
                self.loose.add(origins.written(low, high))
            elif not origins.written_out(start):
                self.scalar_macros.add(words[0])


def may_be_wider(scalar: CType, lane: CType) -> bool:
    """Whether a type that `-D` sets could make the scalar wider than a lane.

    A global variable's type is known only by what it is in this build, and not by the macro that names it.
    """
    alike = lane.name == DOUBLE.name or scalar.name == lane.name != FLOAT.name
    return scalar.kind == "float" and not alike
