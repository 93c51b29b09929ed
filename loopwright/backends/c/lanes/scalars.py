"""Prints typed code as scalar C in the user's names: a value that all lanes share, or that of one lane."""

import math
from collections.abc import Callable

from loopwright.backends.c import templates
from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.scope import Scope
from loopwright.backends.c.typed_code import Dialect
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.text import Local
from loopwright.ir.types import FLOAT, LONG


class Scalars(Dialect):
    def __init__(self, scope: Scope, lane: dict[Symbol, Poly], variable: Callable[[Symbol], str]) -> None:
        """`lane` gives the lane's number, and `variable` spells the lane's own variables."""
        self._scope, self._lane, self._variable = scope, lane, variable

    def poly(self, poly: Poly) -> str:
        return Arithmetic(LONG, self._scope.spelling).text(poly.substitute(self._lane))

    def function(self, call: ir.Call) -> str:
        return f"__builtin_{super().function(call)}"

    def constant(self, constant: ir.Constant) -> str:
        if math.isinf(constant.value):
            return (
                f"{'-' if constant.value < 0 else ''}__builtin_inf{'f' if constant.type == FLOAT else ''}()"
            )
        narrow = constant.type != constant.type.promoted
        return f"({constant.type.name}){constant.value}" if narrow else super().constant(constant)

    def operand(self, expression: ir.Expression) -> str:
        plain = isinstance(expression, ir.Lvalue | ir.Macro)
        return self.expression(expression) if plain else super().operand(expression)

    def expression(self, expression: ir.Expression) -> str:
        match expression:
            case ir.Variable(symbol):
                return self._variable(symbol)
            case ir.Macro(name):
                return name if name.startswith("(") else f"({name})"
            case ir.Lvalue():
                return self._lvalue(expression)
            case ir.Affine(poly, ctype):
                poly = poly.substitute(self._lane)
                if isinstance(poly.atom, Symbol):
                    name, declared = self._scope.spelling(poly.atom)
                    # C++ does not take an enumerator beside a vector.
                    enumerator = poly.atom.value is not None and name.isidentifier()
                    return name if declared == ctype and not enumerator else f"({ctype.name}){name}"
                return super().expression(ir.Affine(poly, ctype))
        return super().expression(expression)

    def _lvalue(self, lvalue: ir.Lvalue) -> str:
        text, path = lvalue.base.text, lvalue.path
        if (symbol := lvalue.base.symbol) is not None:
            # A buffer's leading axes may be laid end to end.
            leading = len(self._scope.lengths.get(symbol, ())) + 1 if self._scope.lengths.get(symbol) else 0
            subscripts = tuple(
                step.substitute(self._lane) for step in path[:leading] if isinstance(step, Poly)
            )
            text, path = templates.variable(Local(symbol, subscripts), self._scope), path[leading:]
        for step in path:
            if not isinstance(step, str):
                text += f"[{self.poly(step) if isinstance(step, Poly) else self.expression(step)}]"
            elif not step.startswith("<"):  # an anonymous member has no name of its own
                arrow = text == f"{lvalue.base.text}[0]" and lvalue.base.kind == "pointer"
                text = f"{lvalue.base.text}->{step}" if arrow else f"{text}.{step}"
        return text
