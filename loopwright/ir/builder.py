"""Builds typed code, in which an expression has no side effect and every conversion is written out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopwright.ir import typed_code as ir
from loopwright.ir.types import INT, CType, common_type

_EXACT_IN_FLOAT = 1 << 24
Arm = tuple[Sequence[ir.Node], ir.Expression]  # a value, with the statements that must run before it


def converted(value: ir.Expression, ctype: CType) -> ir.Expression:
    if value.type == ctype:
        return value
    if isinstance(value, ir.Constant) and isinstance(value.value, int):
        if ctype.kind == "int" and ctype.minimum <= value.value <= ctype.maximum:
            return ir.Constant(value.value, ctype)
        if ctype.kind == "float" and abs(value.value) <= _EXACT_IN_FLOAT:
            return ir.Constant(float(value.value), ctype)
    return ir.Cast(value, ctype)


def unary(operator: str, operand: ir.Expression) -> ir.Expression:
    if operator == "!":
        return ir.Operation("!", (operand,), INT)
    ctype = ir.NUMBERS[operand.type.promoted]
    operand = converted(operand, ctype)
    if operator == "-" and isinstance(operand, ir.Constant) and ctype.signed and operand.value >= 0:
        return ir.Constant(-operand.value, ctype)
    return operand if operator == "+" else ir.Operation(operator, (operand,), ctype)


def binary(operator: str, left: ir.Expression, right: ir.Expression) -> ir.Expression:
    """With C's usual arithmetic conversions."""
    ctype = ir.NUMBERS[left.type.promoted if operator in ("<<", ">>") else common_type(left.type, right.type)]
    operands = converted(left, ctype), converted(right, ctype)
    return ir.Operation(operator, operands, INT if operator in ir.COMPARISONS else ctype)


class Builder(ABC):
    """Whatever an expression assigns is added to `out`, before the statement that uses its value."""

    def __init__(self) -> None:
        self.out: list[ir.Node] = []

    @abstractmethod
    def temporary(self, name: str, ctype: CType) -> ir.Variable: ...

    @contextmanager
    def collecting(self) -> Iterator[list[ir.Node]]:
        """Gives the statements that are added within the block, and keeps them out of `out`."""
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    def held(self, line: int, name: str, value: ir.Expression) -> ir.Variable:
        """A variable that has the value as it is now."""
        self.out.append(ir.Assign(line, kept := self.temporary(name, value.type), value))
        return kept

    def logical(self, line: int, operator: str, left: ir.Expression, right: Arm) -> ir.Expression:
        before, value = right
        if not before:
            return ir.Operation(operator, (left, value), INT)
        truth = before, binary("!=", value, ir.Constant(0, INT))
        if operator == "&&":
            return self.choice(line, left, truth, ((), ir.Constant(0, INT)))
        return self.choice(line, left, ((), ir.Constant(1, INT)), truth)

    def choice(self, line: int, test: ir.Expression, yes: Arm, no: Arm) -> ir.Expression:
        """`test ? yes : no`, which becomes an `If` where an arm has side effects."""
        ctype = ir.NUMBERS[common_type(yes[1].type, no[1].type)]
        if not (yes[0] or no[0]):
            return ir.Operation("?", (test, converted(yes[1], ctype), converted(no[1], ctype)), ctype)
        kept = self.temporary("chosen", ctype)
        arms = ((*before, ir.Assign(line, kept, converted(value, ctype))) for before, value in (yes, no))
        self.out.append(ir.If(line, test, *arms))
        return kept
