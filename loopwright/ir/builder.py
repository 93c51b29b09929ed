"""Builds typed code, in which an expression has no side effect and every conversion is written out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopwright.ir import kernel as k
from loopwright.ir.types import INT, CType, common_type

_EXACT_IN_FLOAT = 1 << 24
Arm = tuple[Sequence[k.Node], k.Expression]  # a value, with the statements that must run before it


def converted(value: k.Expression, ctype: CType) -> k.Expression:
    if value.type == ctype:
        return value
    if isinstance(value, k.Constant) and isinstance(value.value, int):
        if ctype.kind == "int" and ctype.minimum <= value.value <= ctype.maximum:
            return k.Constant(value.value, ctype)
        if ctype.kind == "float" and abs(value.value) <= _EXACT_IN_FLOAT:
            return k.Constant(float(value.value), ctype)
    return k.Cast(value, ctype)


def unary(operator: str, operand: k.Expression) -> k.Expression:
    if operator == "!":
        return k.Operation("!", (operand,), INT)
    ctype = k.NUMBERS[operand.type.promoted]
    operand = converted(operand, ctype)
    if operator == "-" and isinstance(operand, k.Constant) and ctype.signed and operand.value >= 0:
        return k.Constant(-operand.value, ctype)
    return operand if operator == "+" else k.Operation(operator, (operand,), ctype)


def binary(operator: str, left: k.Expression, right: k.Expression) -> k.Expression:
    """With C's usual arithmetic conversions."""
    ctype = k.NUMBERS[left.type.promoted if operator in ("<<", ">>") else common_type(left.type, right.type)]
    operands = converted(left, ctype), converted(right, ctype)
    return k.Operation(operator, operands, INT if operator in k.COMPARISONS else ctype)


class Builder(ABC):
    """Whatever an expression assigns is added to `out`, before the statement that uses its value."""

    def __init__(self) -> None:
        self.out: list[k.Node] = []

    @abstractmethod
    def temporary(self, name: str, ctype: CType) -> k.Variable: ...

    @contextmanager
    def collecting(self) -> Iterator[list[k.Node]]:
        """Gives the statements that are added within the block, and keeps them out of `out`."""
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    def held(self, line: int, name: str, value: k.Expression) -> k.Variable:
        """A variable that has the value as it is now."""
        self.out.append(k.Assign(line, kept := self.temporary(name, value.type), value))
        return kept

    def logical(self, line: int, operator: str, left: k.Expression, right: Arm) -> k.Expression:
        before, value = right
        if not before:
            return k.Operation(operator, (left, value), INT)
        truth = before, binary("!=", value, k.Constant(0, INT))
        if operator == "&&":
            return self.choice(line, left, truth, ((), k.Constant(0, INT)))
        return self.choice(line, left, ((), k.Constant(1, INT)), truth)

    def choice(self, line: int, test: k.Expression, yes: Arm, no: Arm) -> k.Expression:
        """`test ? yes : no`, which becomes an `If` where an arm has side effects."""
        ctype = k.NUMBERS[common_type(yes[1].type, no[1].type)]
        if not (yes[0] or no[0]):
            return k.Operation("?", (test, converted(yes[1], ctype), converted(no[1], ctype)), ctype)
        kept = self.temporary("chosen", ctype)
        arms = ((*before, k.Assign(line, kept, converted(value, ctype))) for before, value in (yes, no))
        self.out.append(k.If(line, test, *arms))
        return kept
