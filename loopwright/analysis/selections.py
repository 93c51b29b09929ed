"""Finds the minima and maxima that a loop keeps, with the values that it records beside them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.analysis.variables import Variable
from loopwright.ir import typed_code as ir
from loopwright.ir.updates import record


@dataclass(frozen=True, slots=True)
class Selection:
    """Numbers whose values after the loop all come from the one iteration that wins."""

    variables: tuple[Variable, ...]
    # With `>`, the first iteration that has the greatest value for the first variable wins, and with `>=` the
    # last. `<` and `<=` are the same for a minimum. With none, the last iteration that assigns it wins.
    order: str = ""
    ties_matter: bool = True
    element: ir.Lvalue | None = (
        None  # the `a[m]` that is compared, where the first variable is only its index
    )


def selection_by(key: Variable, variables: Sequence[Variable]) -> Selection | None:
    """Where the loop uses the key, and some of these variables, only in `if (v > key) {key = v; at = i;}`."""
    numbers: dict[object, Variable] = {(v.access.base, v.access.path): v for v in variables if not v.rank}
    statements = {id(use.statement): use.statement for use in key.uses}.values()
    code = [node for statement in statements for node in statement.code.nodes]
    if any(isinstance(part, ir.Opaque) for part in ir.expressions(code)):
        return None

    def variable(place: ir.Place) -> Variable | None:
        return numbers.get((place.base, place.path)) if isinstance(place, ir.Lvalue) else None

    records: list[tuple[tuple[str, ir.Expression], list[Variable | None]]] = []
    for choice in (node for node, _ in ir.walk(code) if isinstance(node, ir.If)):
        assignments = [node for node in choice.body if isinstance(node, ir.Assign)]
        own = next((each for each in assignments if variable(each.target) is key), None)
        beside = [each for each in assignments if each is not own]
        if own and (test := record(choice, own)) and all(_is_harmless(a, choice) for a in beside):
            records.append((test, [variable(each.target) for each in beside]))
    if not records:
        return None
    test, others = records[0]
    # No use may be left over: each record reads the key once, and writes it and each of the others once.
    alike = all((mine, Counter(map(id, its))) == (test, Counter(map(id, others))) for mine, its in records)
    recorded = [each for each in others if each and len(each.uses) == len(records)]
    if not alike or len(recorded) < len(others) or len(key.uses) != 2 * len(records):
        return None
    order, best = test
    element = best if isinstance(best, ir.Lvalue) and ir.operands(best) else None
    return Selection((key, *recorded), order, element=element)


def _is_harmless(assignment: ir.Assign, choice: ir.If) -> bool:
    """A thread also records values that the original passes over, so working them out must not fail."""
    tested = list(ir.parts(choice.test))
    if any(isinstance(part, ir.Operation) and part.operator in ("?", "||") for part in tested):
        tested = []  # the test may not have evaluated them all
    return all(part in tested or not _may_fail(part) for part in ir.parts(assignment.value))


def _may_fail(value: ir.Expression) -> bool:
    """Whether it may trap, overflow or set `errno`, once its operands are known."""
    match value:
        case ir.Operation(operator) if value.type.kind == "int":
            # A position such as `i * m + j` is taken to fit, as it must where it is a subscript.
            parts = ir.parts(value)
            of_data = any(isinstance(each, ir.Lvalue) and (each.path or each.base.symbol) for each in parts)
            overflows = of_data and value.type.signed and operator in ("+", "-", "*")
            return overflows or operator in ("/", "%", "<<", ">>")
        case ir.Cast(operand):
            return operand.type.kind != value.type.kind == "int"
        case ir.Lvalue():
            return bool(value.path)
    return isinstance(value, ir.Call)
