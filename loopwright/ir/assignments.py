"""Makes the assignments that steps add to a nest, each with its spelling, its accesses and its typed code."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loopwright.ir import typed_code as ir
from loopwright.ir.builder import binary, converted
from loopwright.ir.code import Code
from loopwright.ir.memory import Access, local_base
from loopwright.ir.nest import Statement
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Assigns, Ends, Local, Operand, Reference, Text
from loopwright.ir.types import CType


@dataclass(frozen=True, slots=True)
class Location:
    """A variable or an element that a new statement reads or writes."""

    spelling: Local | Reference
    access: Access
    lvalue: Callable[[], ir.Lvalue]

    def touched(self, writes: bool) -> Access:
        return replace(self.access, writes=writes)


def local_location(local: Local, ctype: CType, line: int) -> Location:
    access = Access(local_base(local.symbol), local.subscripts, False, ctype, local.symbol.name)
    return Location(local, access, lambda: local_lvalue(local, ctype, line))


def local_lvalue(local: Local, ctype: CType, line: int) -> ir.Lvalue:
    use = ir.Use(line, local.symbol.name)
    return ir.Lvalue(local_base(local.symbol), local.subscripts, ir.NUMBERS.get(ctype, ctype), use)


def element_location(access: Access, text: Text, statement: Statement) -> Location:
    """The element that a statement accesses, as that statement spells it."""

    def lvalue() -> ir.Lvalue:
        # The code has no load for an element that is read only in a subscript, or in an opaque part.
        use = ir.Use(statement.line, access.text, access.reference, certain=False)
        path = tuple(step for step in access.path if step is not None)
        absent = ir.Lvalue(access.base, path, ir.NUMBERS.get(access.type, access.type), use)
        used = (each for each in ir.expressions(statement.code.nodes) if isinstance(each, ir.Lvalue))
        found = next((each for each in used if each.use.reference == access.reference), absent)
        if found is absent and access.flat_path:  # the analysis has split its subscript into rows
            raise Refusal(statement.line, f"a step has moved `{access.text}` out of a subscript")
        certain = found.use.certain and access.always
        return replace(found, use=replace(found.use, conditions=access.conditions, certain=certain))

    return Location(Reference(access.reference or (0, 0), text), access, lvalue)


def assignment(
    line: int, target: Location, value: Location | ir.Expression, spelled: str = "", operator: str = ""
) -> Statement:
    """`target = value;`, or `target += value;` with the operator `+`. A constant is printed as `spelled`."""
    reads = [value.touched(writes=False)] if isinstance(value, Location) else []
    if operator:
        reads.append(target.touched(writes=False))

    def code() -> list[ir.Node]:
        place, given = target.lvalue(), value.lvalue() if isinstance(value, Location) else value
        return [
            ir.Assign(
                line, place, converted(binary(operator, place, given) if operator else given, place.type)
            )
        ]

    given = value.spelling if isinstance(value, Location) else Operand(spelled)
    text = Text((target.spelling, Assigns(f" {operator}= "), given, Ends(";")))
    operations = (operator,) if operator else ()
    return Statement(line, text, (*reads, target.touched(writes=True)), None, operations, code=Code(code))


def initialisation(
    line: int, target: Location, value: Location | ir.Expression, spelled: str = ""
) -> Statement:
    """The declaration of a local with its first value."""
    assert isinstance(target.spelling, Local)
    plain = assignment(line, target, value, spelled)
    return replace(plain, text=Text(plain.text.assigned_value() or ()), initialises=target.spelling)


def copying(statement: Statement, ctype: CType) -> Statement:
    """A copy of floating-point numbers means the same on vectors."""
    return replace(statement, uniform=ctype) if ctype.kind == "float" else statement
