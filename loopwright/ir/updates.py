"""Recognises the assignments that accumulate: sums, products, bitwise updates, minima and maxima.

Every use of a reduction starts here: the dependence analysis, threads, and the kernels of ports.
"""

from dataclasses import dataclass, replace

from loopwright.ir import typed_code as ir
from loopwright.ir.counting import polynomial
from loopwright.ir.poly import Poly
from loopwright.ir.types import LONG, CType

_FAMILIES = {"+": "+", "-": "+", "*": "*", "&": "&", "|": "|", "^": "^"}


@dataclass(frozen=True, slots=True)
class Accumulation:
    """A statement, read as `target = target OPERATOR operand`."""

    assignment: ir.Assign  # `if (v > m) m = v;` is the assignment `m = v > m ? v : m;`
    operator: str  # +, *, &, |, ^, min or max
    operand: ir.Expression
    worked: CType  # the type of the arithmetic
    reads: tuple[ir.Expression, ...]  # the very nodes in which the statement reads the accumulator

    @property
    def reorderable(self) -> bool:
        """Whether any order of such updates is defined. Another order of a signed sum could overflow."""
        if self.operator in ("min", "max"):
            return False
        return self.worked.kind == "float" or self.operator in "&|^" or not self.worked.signed


def accumulation(node: ir.Node) -> Accumulation | None:
    match node:
        case ir.If(line, test, (ir.Assign(_, target, value),), ()):
            choice = ir.Operation("?", (test, value, target), target.type)
            return _extreme(ir.Assign(line, target, choice), choice)
        case ir.Assign(_, target, value) if target.type in ir.NUMBERS:
            worked = value.operand if isinstance(value, ir.Cast) else value
            # Arithmetic may be done in a wider type. The low bits of an integer depend on no higher ones.
            if worked.type.kind == target.type.kind and worked.type.size >= target.type.size:
                return _extreme(node, _widened(worked)) or _arithmetic(node, worked)
    return None


def with_update(node: ir.Assign | ir.If, floating: bool) -> ir.Node:
    """For a kernel: the statement as an assignment with an `Update`, where its order does not matter.

    With `floating`, floating-point updates count too.
    """
    found = accumulation(node)
    if found is None:
        return node
    target, operand = found.assignment.target, found.operand
    if target.type.kind == "float" and not (floating and found.worked == target.type):
        return node
    read = (part for part in ir.parts(operand) if isinstance(part, ir.Variable | ir.Element))
    if any(ir.symbol_of(part) is ir.symbol_of(target) for part in read):
        return node
    return replace(found.assignment, update=ir.Update(found.operator, _as(operand, target.type)))


def record(choice: ir.If, assignment: ir.Assign) -> tuple[str, ir.Expression] | None:
    """Reads `if (v > m) {m = v; ...}`, or `if (a[i] > a[m]) {m = i; ...}`, given its assignment to `m`.

    Gives the comparison, with the best so far on its right, and that best: `m` or `a[m]`. Other conditions
    may come first, as in `if (valid && v > m)`.
    """
    test, target, value = choice.test, assignment.target, assignment.value
    while isinstance(test, ir.Operation) and test.operator == "&&":
        test = test.operands[1]
    if (
        choice.otherwise
        or not isinstance(test, ir.Operation)
        or not all(type(n) is ir.Assign for n in choice.body)
    ):
        return None
    for best in map(_widened, test.operands):
        if isinstance(best, ir.Lvalue) and target in ir.parts(best) and best != target:
            steps = (value if step in (target, ir.Cast(target, LONG)) else step for step in best.path)
            path = [step if isinstance(step, Poly | str) else polynomial(step) for step in steps]
            if None not in path:
                assignment = ir.Assign(assignment.line, best, replace(best, path=tuple(filter(None, path))))
    if (found := accumulation(ir.If(choice.line, test, (assignment,)))) is None:
        return None
    return ("<" if found.operator == "min" else ">") + test.operator[1:], assignment.target


def _as(value: ir.Expression, ctype: CType) -> ir.Expression:
    return value if value.type == ctype else ir.Cast(value, ctype)


def _widened(value: ir.Expression) -> ir.Expression:
    """The value without the conversions that change no integer."""
    while isinstance(value, ir.Cast) and value.type.kind == value.operand.type.kind == "int":
        if not value.type.holds(value.operand.type):
            break
        value = value.operand
    return value


def _arithmetic(node: ir.Assign, value: ir.Expression) -> Accumulation | None:
    """The accumulator may stand anywhere in a chain of one operator, as in `s = a + (s - b)`."""
    if not (isinstance(value, ir.Operation) and value.operator in _FAMILIES and len(value.operands) == 2):
        return None
    operator, ctype, (left, right) = _FAMILIES[value.operator], value.type, value.operands
    # The other terms are put together in a type that wraps, since by themselves they could overflow.
    wrapping = ctype if ctype.kind == "float" else ir.NUMBERS[replace(ctype, signed=False)]
    sides = [(left, right), (right, left)]
    if value.operator == "-":
        sides = [(left, ir.Operation("-", (_as(right, wrapping),), wrapping))]
    for own, other in sides:
        read = own.operand if isinstance(own, ir.Cast) else own
        if read == node.target:
            return Accumulation(node, operator, other, ctype, (read,))
        if (inner := _arithmetic(node, own)) and inner.operator == operator:
            terms = _as(inner.operand, wrapping), _as(other, wrapping)
            return replace(inner, operand=ir.Operation(operator, terms, wrapping))
    return None


def _extreme(node: ir.Assign, value: ir.Expression) -> Accumulation | None:
    target, ctype = node.target, node.target.type
    match value:
        case ir.Operation("?", (ir.Operation("<" | "<=" | ">" | ">=" as order, compared), *arms)):
            (left, right), (yes, no) = map(_widened, compared), map(_widened, arms)
        case ir.Call("fmin" | "fmax" as name, (left, right)):
            order, yes, no = "<" if name == "fmin" else ">", left, right
        case _:
            return None
    if (yes, no) not in ((left, right), (right, left)) or target not in (yes, no):
        return None
    operand = no if yes == target else yes
    fits = operand.type == ctype or (ctype.kind == operand.type.kind == "int" and ctype.holds(operand.type))
    if not fits or target in ir.parts(operand):
        return None
    least = order.startswith("<") == (yes == left)
    reads = tuple(each for each in (left, right, yes, no) if each == target)
    return Accumulation(node, "min" if least else "max", operand, ctype, reads)
