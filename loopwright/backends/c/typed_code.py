"""Prints a kernel as C. The dialects of devices override what they spell differently."""

import math
import struct
from collections.abc import Iterable, Sequence

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.scope import indented
from loopwright.ir import typed_code as ir
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import FLOAT, INT, LONG, UNSIGNED, UNSIGNED_LONG, CType

INDENT = "    "
_SUFFIXES = {UNSIGNED: "u", LONG: "l", UNSIGNED_LONG: "ul", FLOAT: "f"}
_ARITHMETIC = {"*": 2, "/": 2, "%": 2, "+": 1, "-": 1}


def pointer_type(element: CType, written: bool) -> str:
    return f"{element.name} *" if written else f"const {element.name} *"


def parameters(kernel: Kernel) -> list[str]:
    scalars = [symbol.type.declare(symbol.name) for symbol in kernel.scalars]
    return scalars + [pointer_type(a.element, a.written) + a.name for a in kernel.arrays]


def prototype(kernel: Kernel) -> str:
    return f"int {kernel.name}({', '.join(parameters(kernel)) or 'void'})"


def braced(opening: str, lines: Iterable[str], indent: str = INDENT) -> list[str]:
    return [f"{opening} {{".lstrip(), *indented(lines, indent), "}"]


def branch(test: str, lines: Iterable[str], otherwise: Sequence[str] = (), indent: str = INDENT) -> list[str]:
    first = braced(f"if ({test})", lines, indent)
    return [*first[:-1], *braced("} else", otherwise, indent)] if otherwise else first


def listed(
    opening: str,
    items: Iterable[str],
    closing: str,
    separator: str = ",",
    width: int = 100,
    indent: str = 2 * INDENT,
) -> str:
    """A call, a heading or an initialiser, over several lines where it is long."""
    lines, items = [opening], list(items)
    for number, item in enumerate(items, 1):
        item += separator if number < len(items) else ""
        if number == 1:
            lines[-1] += item
        elif len(lines[-1]) + len(item) > width:
            lines.append(indent + item)
        else:
            lines[-1] += f" {item}"
    return "\n".join(lines) + closing


def identity(operator: str, ctype: CType) -> ir.Constant:
    """The value from which a part of a reduction starts."""
    if ctype.kind == "float":
        return ir.Constant({"+": -0.0, "*": 1.0, "min": math.inf, "max": -math.inf}[operator], ctype)
    ones = -1 if ctype.signed else ctype.maximum
    return ir.Constant(
        {"*": 1, "&": ones, "min": ctype.maximum, "max": ctype.minimum}.get(operator, 0), ctype
    )


def join_parts(operator: str, left: ir.Expression, right: ir.Expression) -> ir.Expression:
    """Joins two parts of a reduction. Integers wrap around, since a part may overflow and the whole not."""
    ctype = left.type
    if operator in ("min", "max"):
        test = ir.Operation("<" if operator == "min" else ">", (right, left), INT)
        return ir.Operation("?", (test, right, left), ctype)
    worked = ctype if ctype.kind == "float" else UNSIGNED_LONG if ctype.size == LONG.size else UNSIGNED
    if worked == ctype:
        return ir.Operation(operator, (left, right), ctype)
    return ir.Cast(ir.Operation(operator, (ir.Cast(left, worked), ir.Cast(right, worked)), worked), ctype)


def _shortest(value: float) -> float:
    """The number with the fewest digits that still means this `float`; nine always do."""
    same = struct.pack("f", value)
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 9) if abs(value) < 1e38)
    return next((each for each in shorter if struct.pack("f", each) == same), float(f"{value:.9g}"))


class Dialect:
    """C99 with `math.h` and `stdlib.h`. With `-ffp-contract=off`, the text computes what the original did."""

    index_type = LONG  # in which polynomials are worked out
    infinity = "INFINITY"

    def poly(self, poly: Poly) -> str:
        return Arithmetic(self.index_type).text(poly)

    def element(self, element: ir.Element) -> str:
        index = self.expression(element.index) if element.flat is None else self.poly(element.flat)
        return f"{element.array.name}[{index}]"

    def function(self, call: ir.Call) -> str:
        if call.name == "abs" and call.type == LONG:
            return "labs"
        return f"{call.name}f" if call.type == FLOAT else call.name

    def constant(self, constant: ir.Constant) -> str:
        value, ctype = constant.value, constant.type
        if math.isinf(value):
            infinity = self.infinity if ctype == FLOAT else f"(double){self.infinity}"
            return f"-{infinity}" if value < 0 else infinity
        if ctype.kind == "int" and ctype.size >= INT.size and value == ctype.minimum < 0:
            return f"({value + 1}{_SUFFIXES.get(ctype, '')} - 1)"
        return repr(_shortest(value) if ctype == FLOAT else value) + _SUFFIXES.get(ctype, "")

    def expression(self, expression: ir.Expression) -> str:
        match expression:
            case ir.Constant():
                return self.constant(expression)
            case ir.Variable():
                return expression.symbol.name
            case ir.Affine():
                return self._affine(expression)
            case ir.Element():
                return self.element(expression)
            case ir.Cast():
                return f"({expression.type.name}){self.operand(expression.operand)}"
            case ir.Call():
                return f"{self.function(expression)}({', '.join(map(self.expression, expression.operands))})"
        assert isinstance(expression, ir.Operation)
        return self._operation(expression)

    def operand(self, expression: ir.Expression) -> str:
        """Text that can stand beside any operator."""
        text = self.expression(expression)
        plain = isinstance(expression, ir.Variable | ir.Element | ir.Call | ir.Cast) or text.isidentifier()
        return text if plain or (isinstance(expression, ir.Constant) and text[0] != "-") else f"({text})"

    def _affine(self, affine: ir.Affine) -> str:
        atom = affine.poly.atom
        if isinstance(atom, Symbol):
            return atom.name if atom.type == affine.type else f"({affine.type.name}){atom.name}"
        if affine.poly.constant is not None:
            return self.constant(ir.Constant(affine.poly.offset, affine.type))
        text = self.poly(affine.poly)
        return text if affine.type == self.index_type else f"({affine.type.name})({text})"

    def _operation(self, operation: ir.Operation) -> str:
        texts = list(map(self.operand, operation.operands))
        rank = _ARITHMETIC.get(operation.operator)
        if len(texts) != 2:
            return f"{texts[0]} ? {texts[1]} : {texts[2]}" if texts[1:] else operation.operator + texts[0]
        for at, operand in enumerate(operation.operands):
            # Sums and products read from the left, and products bind more tightly.
            if rank and isinstance(operand, ir.Operation) and len(operand.operands) == 2:
                inner = _ARITHMETIC.get(operand.operator, 0)
                if inner > rank or (inner == rank and at == 0):
                    texts[at] = texts[at][1:-1]
        return f" {operation.operator} ".join(texts)

    def declaration(self, symbol: Symbol) -> str:
        """Starts a scalar at zero, since compilers cannot always see that it is assigned before use."""
        return symbol.type.declare(symbol.name) + (" = 0;" if symbol.type.is_number else ";")

    def header(self, bounds: Range) -> str:
        name, ctype, arithmetic = bounds.var.name, bounds.var.type, Arithmetic(self.index_type)
        if bounds.step > 0:
            test = f"{name} < {arithmetic.compared(bounds.last + 1)}"
        else:
            test = f"{name} >= {arithmetic.compared(bounds.last)}"
        advance = {1: f"{name}++", -1: f"{name}--"}.get(bounds.step, f"{name} += {bounds.step}")
        first = self.expression(ir.Affine(bounds.first, ctype))
        return f"for ({ctype.declare(name)} = {first}; {test}; {advance})"

    def loop(self, loop: ir.For) -> list[str]:
        return braced(self.header(loop.range), self.block(loop.body, loop.locals))

    def assignment(self, node: ir.Assign) -> list[str]:
        return [f"{self.expression(node.target)} = {self.expression(node.value)};"]

    def block(self, nodes: Iterable[ir.Node], variables: Iterable[Symbol] = ()) -> list[str]:
        lines = list(map(self.declaration, variables))
        for node in nodes:
            match node:
                case ir.Assign():
                    lines += self.assignment(node)
                case ir.For():
                    lines += self.loop(node)
                case ir.Repeat():
                    lines += braced("for (;;)", self.block(node.body))
                case ir.Break():
                    lines.append("break;")
                case ir.If():
                    lines += branch(
                        self.expression(node.test), self.block(node.body), self.block(node.otherwise)
                    )
        return lines
