"""The operands of floating-point arithmetic that may not fit a vector in another build.

`0.1 * x` compiles for any number `x`, but not for a vector of floats. Such a build runs the original loops,
yet it compiles the new ones too. So vector code casts these operands, and passes no vector to a macro that
hides one or that `-D` can replace.
"""

from collections.abc import Sequence

from pycparser import c_ast

from loopwright.frontend.c.build_tests import Tests
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.frontend.lower.context import Context
from loopwright.frontend.lower.uniform import assignment_type, value_type
from loopwright.frontend.source.macros import names_used
from loopwright.ir.types import DOUBLE, FLOAT, CType


class Operands:
    def __init__(self, context: Context, roots: Sequence[AST], tests: Tests) -> None:
        function = context.function
        self._function, self._origins = function, context.origins
        self._numbers = {name for name, _ in tests.numbers}
        self._replaceable = {use.partition("(")[0] for use, _ in tests.spellings}
        self._retyped = bool(tests.types)
        self.loose: set[str] = set()  # as the user wrote them
        self.scalar_macros: set[str] = set()
        nodes = [each for root in roots for each in descendants(root)]
        for node in nodes if self._numbers or self._replaceable or self._retyped else ():
            if isinstance(node, c_ast.Assignment) and (target := assignment_type(function, node)):
                self._read(node.rvalue, target)
            variable = function.variables.get(node) if isinstance(node, c_ast.Decl) and node.init else None
            if variable and (target := value_type(function, node.init, variable.type)):
                self._read(node.init, target)
        if any(map(_casts_signed_arithmetic, nodes)):
            self.loose -= self._numbers

    def _read(self, node: AST, target: CType) -> None:
        function, origins = self._function, self._origins
        extents = list(function.syntax.bracketings(node))
        start, end = extents[0]
        low, high = origins.calls[start]
        words = origins.source.tokens[low : high + 1]
        replaceable = not self._replaceable.isdisjoint(names_used(function.unit.macros, words, start))
        if replaceable and words[1:]:
            self.scalar_macros.add(words[0])
        arithmetic = isinstance(node, c_ast.BinaryOp) or getattr(node, "op", None) in ("+", "-")
        whole = next((extent for extent in reversed(extents) if origins.whole(*extent) == (low, high)), None)
        # A cast would bind to only a part of a sum without brackets.
        operand = whole and not (isinstance(node, c_ast.BinaryOp) and whole == extents[0])
        constant = not any(isinstance(each, c_ast.ID) for each in descendants(node))
        castable = operand and (constant or not words[1:])
        if arithmetic and not castable:
            for part in node:
                self._read(part, target)
        elif castable or constant or isinstance(node, c_ast.ID):
            ctype = function.type_of(node)
            uses = {use[0] for at in range(start, end + 1) for use in origins.within.get(at, ())}
            narrow = target == FLOAT or (self._retyped and target.name != DOUBLE.name)
            retyped = self._retyped and may_be_wider(ctype, target)
            retyped &= not (constant and target.name == FLOAT.name)
            if retyped or replaceable or (narrow and uses & self._numbers):
                if castable:
                    self.loose.add(origins.written(low, high))
                elif not origins.written_out(start):
                    self.scalar_macros.add(words[0])


def may_be_wider(scalar: CType, lane: CType) -> bool:
    """Where `-D` sets a type. A global variable's type is known by its meaning only, and not by the macro."""
    alike = lane.name == DOUBLE.name or scalar.name == lane.name != FLOAT.name
    return scalar.kind == "float" and not alike


def _casts_signed_arithmetic(node: AST) -> bool:
    """As text, `(float)-(K / 2)` looks like a subtraction, though its `K` must stay an integer."""
    signed = isinstance(node, c_ast.Cast) and isinstance(node.expr, c_ast.UnaryOp)
    return signed and isinstance(node.expr.expr, c_ast.BinaryOp)
