"""Prints a kernel as C. The dialects of devices override what they spell differently."""

import math
import struct
from collections.abc import Iterable

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.printer import indented
from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.types import FLOAT, INT, LONG, UNSIGNED, UNSIGNED_LONG, CType

INDENT = "    "
_SUFFIXES = {UNSIGNED: "u", LONG: "l", UNSIGNED_LONG: "ul", FLOAT: "f"}
_ARITHMETIC = {"*": 2, "/": 2, "%": 2, "+": 1, "-": 1}


def parameters(kernel: k.Kernel) -> list[str]:
    scalars = [symbol.type.declare(symbol.name) for symbol in kernel.scalars]
    return scalars + [f"{'const ' * (not a.written)}{a.element.name} *{a.name}" for a in kernel.arrays]


def prototype(kernel: k.Kernel) -> str:
    return f"int {kernel.name}({', '.join(parameters(kernel)) or 'void'})"


def braced(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{".lstrip(), *indented(lines, INDENT), "}"]


def identity(operator: str, ctype: CType) -> k.Constant:
    """What a part of a reduction starts from."""
    if ctype.kind == "float":
        return k.Constant({"+": -0.0, "*": 1.0, "min": math.inf, "max": -math.inf}[operator], ctype)
    ones = -1 if ctype.signed else ctype.maximum
    return k.Constant({"*": 1, "&": ones, "min": ctype.maximum, "max": ctype.minimum}.get(operator, 0), ctype)


def combined(operator: str, left: k.Expression, right: k.Expression) -> k.Expression:
    """Two parts of a reduction, joined. Integers wrap around, since a part may overflow and the whole not."""
    ctype = left.type
    if operator in ("min", "max"):
        test = k.Operation("<" if operator == "min" else ">", (right, left), INT)
        return k.Operation("?", (test, right, left), ctype)
    worked = ctype if ctype.kind == "float" else UNSIGNED_LONG if ctype.size == LONG.size else UNSIGNED
    if worked == ctype:
        return k.Operation(operator, (left, right), ctype)
    return k.Cast(k.Operation(operator, (k.Cast(left, worked), k.Cast(right, worked)), worked), ctype)


def _shortest(value: float) -> float:
    """With the fewest digits that still mean this `float`; nine always do."""
    same = struct.pack("f", value)
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 9) if abs(value) < 1e38)
    return next((each for each in shorter if struct.pack("f", each) == same), float(f"{value:.9g}"))


class Dialect:
    """C99 with `math.h` and `stdlib.h`. Built with `-ffp-contract=off`, it computes what the original did."""

    index_type = LONG  # in which polynomials are worked out

    def poly(self, poly: Poly) -> str:
        return Arithmetic(self.index_type).text(poly)

    def element(self, element: k.Element) -> str:
        index = self.expression(element.index) if element.flat is None else self.poly(element.flat)
        return f"{element.array.name}[{index}]"

    def function(self, call: k.Call) -> str:
        return "labs" if call.name == "abs" and call.type == LONG else call.name + "f" * (call.type == FLOAT)

    def constant(self, constant: k.Constant) -> str:
        value, ctype = constant.value, constant.type
        if math.isinf(value):
            return f"{'-' * (value < 0)}{'(double)' * (ctype != FLOAT)}INFINITY"
        if ctype.kind == "int" and ctype.size >= INT.size and value == ctype.minimum < 0:
            return f"({value + 1}{_SUFFIXES.get(ctype, '')} - 1)"
        return repr(_shortest(value) if ctype == FLOAT else value) + _SUFFIXES.get(ctype, "")

    def expression(self, expression: k.Expression) -> str:
        match expression:
            case k.Constant():
                return self.constant(expression)
            case k.Variable():
                return expression.symbol.name
            case k.Affine():
                return self._affine(expression)
            case k.Element():
                return self.element(expression)
            case k.Cast():
                return f"({expression.type.name}){self.operand(expression.operand)}"
            case k.Call():
                return f"{self.function(expression)}({', '.join(map(self.expression, expression.operands))})"
        assert isinstance(expression, k.Operation)
        return self._operation(expression)

    def operand(self, expression: k.Expression) -> str:
        """Fit to stand beside any operator."""
        text = self.expression(expression)
        plain = isinstance(expression, k.Variable | k.Element | k.Call | k.Cast) or text.isidentifier()
        return text if plain or (isinstance(expression, k.Constant) and text[0] != "-") else f"({text})"

    def _affine(self, affine: k.Affine) -> str:
        atom = affine.poly.atom
        if isinstance(atom, Symbol):
            return f"({affine.type.name})" * (atom.type != affine.type) + atom.name
        if affine.poly.constant is not None:
            return self.constant(k.Constant(affine.poly.offset, affine.type))
        text = self.poly(affine.poly)
        return text if affine.type == self.index_type else f"({affine.type.name})({text})"

    def _operation(self, operation: k.Operation) -> str:
        texts = list(map(self.operand, operation.operands))
        first, rank = operation.operands[0], _ARITHMETIC.get(operation.operator)
        if len(texts) != 2:
            return f"{texts[0]} ? {texts[1]} : {texts[2]}" if texts[1:] else operation.operator + texts[0]
        for at, operand in enumerate(operation.operands):
            # Sums and products read from the left, and products bind more tightly.
            binary = isinstance(operand, k.Operation) and len(operand.operands) == 2
            inner = _ARITHMETIC.get(operand.operator, 0) if binary and isinstance(operand, k.Operation) else 0
            if rank and (inner > rank or (inner == rank and operand is first and not at)):
                texts[at] = texts[at][1:-1]
        return f" {operation.operator} ".join(texts)

    def declaration(self, symbol: Symbol) -> str:
        """A scalar starts at zero, since compilers cannot always see that it is assigned before use."""
        return f"{symbol.type.declare(symbol.name)}{' = 0' * symbol.type.is_number};"

    def header(self, loop: k.For) -> str:
        bounds, name = loop.range, loop.var.name
        arithmetic = Arithmetic(self.index_type)
        if bounds.step > 0:
            test = f"{name} < {arithmetic.compared(bounds.last + 1)}"
        else:
            test = f"{name} >= {arithmetic.compared(bounds.last)}"
        advance = {1: f"{name}++", -1: f"{name}--"}.get(bounds.step, f"{name} += {bounds.step}")
        first = self.expression(k.Affine(bounds.first, loop.var.type))
        return f"for ({loop.var.type.declare(name)} = {first}; {test}; {advance})"

    def loop(self, loop: k.For) -> list[str]:
        return braced(self.header(loop), self.block(loop.body, loop.locals))

    def assignment(self, node: k.Assign) -> list[str]:
        return [f"{self.expression(node.target)} = {self.expression(node.value)};"]

    def block(self, nodes: Iterable[k.Node], variables: Iterable[Symbol] = ()) -> list[str]:
        lines = list(map(self.declaration, variables))
        for node in nodes:
            match node:
                case k.Assign():
                    lines += self.assignment(node)
                case k.For():
                    lines += self.loop(node)
                case k.Repeat():
                    lines += braced("for (;;)", self.block(node.body))
                case k.Break():
                    lines.append("break;")
                case k.If():
                    lines += braced(f"if ({self.expression(node.test)})", self.block(node.body))
                    if node.otherwise:
                        lines[-1:] = braced("} else", self.block(node.otherwise))
        return lines
