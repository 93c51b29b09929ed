"""Recognises the assignments that accumulate: sums, products, bitwise updates, minima and maxima.

Every use of a reduction starts here: the dependence analysis, threads, and the kernels of ports.
"""

from dataclasses import dataclass, replace

from loopwright.ir import kernel as k
from loopwright.ir.counting import polynomial
from loopwright.ir.poly import Poly
from loopwright.ir.types import LONG, CType

_FAMILIES = {"+": "+", "-": "+", "*": "*", "&": "&", "|": "|", "^": "^"}


@dataclass(frozen=True, slots=True)
class Accumulation:
    """A statement, read as `target = target OPERATOR operand`."""

    assignment: k.Assign  # `if (v > m) m = v;` is the assignment `m = v > m ? v : m;`
    operator: str  # +, *, &, |, ^, min or max
    operand: k.Expression
    worked: CType  # the type of the arithmetic
    reads: tuple[k.Expression, ...]  # the very nodes in which the statement reads the accumulator

    @property
    def reorderable(self) -> bool:
        """Whether any order of such updates is defined. Another order of a signed sum could overflow."""
        if self.operator in ("min", "max"):
            return False
        return self.worked.kind == "float" or self.operator in "&|^" or not self.worked.signed


def accumulation(node: k.Node) -> Accumulation | None:
    match node:
        case k.If(line, test, (k.Assign(_, target, value),), ()):
            choice = k.Operation("?", (test, value, target), target.type)
            return _extreme(k.Assign(line, target, choice), choice)
        case k.Assign(_, target, value) if target.type in k.NUMBERS:
            worked = value.operand if isinstance(value, k.Cast) else value
            # Arithmetic may be done in a wider type. The low bits of an integer depend on no higher ones.
            if worked.type.kind == target.type.kind and worked.type.size >= target.type.size:
                return _extreme(node, _widened(worked)) or _arithmetic(node, worked)
    return None


def with_update(node: k.Assign | k.If, floating: bool) -> k.Node:
    """For a kernel: the statement as an assignment with an `Update`, where its order does not matter.

    With `floating`, floating-point updates count too.
    """
    found = accumulation(node)
    if found is None:
        return node
    target, operand = found.assignment.target, found.operand
    if target.type.kind == "float" and not (floating and found.worked == target.type):
        return node
    read = (part for part in k.parts(operand) if isinstance(part, k.Variable | k.Element))
    if any(k.symbol_of(part) is k.symbol_of(target) for part in read):
        return node
    return replace(found.assignment, update=k.Update(found.operator, _as(operand, target.type)))


def record(choice: k.If, assignment: k.Assign) -> tuple[str, k.Expression] | None:
    """Reads `if (v > m) {m = v; ...}`, or `if (a[i] > a[m]) {m = i; ...}`, given its assignment to `m`.

    Gives the comparison, with the best so far on its right, and that best: `m` or `a[m]`. Other conditions
    may come first, as in `if (valid && v > m)`.
    """
    test, target, value = choice.test, assignment.target, assignment.value
    while isinstance(test, k.Operation) and test.operator == "&&":
        test = test.operands[1]
    if (
        choice.otherwise
        or not isinstance(test, k.Operation)
        or not all(type(n) is k.Assign for n in choice.body)
    ):
        return None
    for best in map(_widened, test.operands):
        if isinstance(best, k.Lvalue) and target in k.parts(best) and best != target:
            steps = (value if step in (target, k.Cast(target, LONG)) else step for step in best.path)
            path = [step if isinstance(step, Poly | str) else polynomial(step) for step in steps]
            if None not in path:
                assignment = k.Assign(assignment.line, best, replace(best, path=tuple(filter(None, path))))
    if (found := accumulation(k.If(choice.line, test, (assignment,)))) is None:
        return None
    return ("<" if found.operator == "min" else ">") + test.operator[1:], assignment.target


def _as(value: k.Expression, ctype: CType) -> k.Expression:
    return value if value.type == ctype else k.Cast(value, ctype)


def _widened(value: k.Expression) -> k.Expression:
    """The value without the conversions that change no integer."""
    while isinstance(value, k.Cast) and value.type.kind == value.operand.type.kind == "int":
        if not value.type.holds(value.operand.type):
            break
        value = value.operand
    return value


def _arithmetic(node: k.Assign, value: k.Expression) -> Accumulation | None:
    """The accumulator may stand anywhere in a chain of one operator, as in `s = a + (s - b)`."""
    if not (isinstance(value, k.Operation) and value.operator in _FAMILIES and len(value.operands) == 2):
        return None
    operator, ctype, (left, right) = _FAMILIES[value.operator], value.type, value.operands
    # The other terms are put together in a type that wraps, since by themselves they could overflow.
    wrapping = ctype if ctype.kind == "float" else k.NUMBERS[replace(ctype, signed=False)]
    sides = [(left, right), (right, left)]
    if value.operator == "-":
        sides = [(left, k.Operation("-", (_as(right, wrapping),), wrapping))]
    for own, other in sides:
        read = own.operand if isinstance(own, k.Cast) else own
        if read == node.target:
            return Accumulation(node, operator, other, ctype, (read,))
        if (inner := _arithmetic(node, own)) and inner.operator == operator:
            terms = _as(inner.operand, wrapping), _as(other, wrapping)
            return replace(inner, operand=k.Operation(operator, terms, wrapping))
    return None


def _extreme(node: k.Assign, value: k.Expression) -> Accumulation | None:
    target, ctype = node.target, node.target.type
    match value:
        case k.Operation("?", (k.Operation("<" | "<=" | ">" | ">=" as order, compared), *arms)):
            (left, right), (yes, no) = map(_widened, compared), map(_widened, arms)
        case k.Call("fmin" | "fmax" as name, (left, right)):
            order, yes, no = "<" if name == "fmin" else ">", left, right
        case _:
            return None
    if (yes, no) not in ((left, right), (right, left)) or target not in (yes, no):
        return None
    operand = no if yes == target else yes
    fits = operand.type == ctype or (ctype.kind == operand.type.kind == "int" and ctype.holds(operand.type))
    if not fits or target in k.parts(operand):
        return None
    least = order.startswith("<") == (yes == left)
    reads = tuple(each for each in (left, right, yes, no) if each == target)
    return Accumulation(node, "min" if least else "max", operand, ctype, reads)
