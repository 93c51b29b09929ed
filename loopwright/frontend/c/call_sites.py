"""What the compiler learns about a static function's parameters from the calls in its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.knowledge import DEEPEST, Tracer
from loopwright.frontend.c.syntax import AST
from loopwright.frontend.lower.variables import Variable

_NOT_INLINED = frozenset({"noinline", "__noinline__", "noipa", "__noipa__"})


@dataclass(frozen=True, slots=True)
class CallSites:
    constants: Mapping[Variable, str]  # what every call passes, as C
    inlinable: bool
    inlined: bool  # there is one call, so the compiler inlines it
    distinct: frozenset[Variable]  # that call passes an array or an allocation of its own


def call_sites(tracer: Tracer, function: Function, parameters: Sequence[Variable]) -> CallSites | None:
    """None where the function may be called from elsewhere, so that its callers prove nothing."""
    if not (calls := tracer.calls(function)):
        return None
    numbers = {each: _number(tracer, function, each, DEEPEST) for each in parameters if each.type.is_number}
    inlinable = _NOT_INLINED.isdisjoint(function.unit.declared_with(function.name))
    inlined = inlinable and len(calls) == 1
    pointers = (each for each in parameters if inlined and each.type.kind == "pointer")
    targets = {
        each: found.identity for each in pointers if (found := tracer.target_of(function, each, DEEPEST))
    }
    return CallSites(
        {parameter: str(number) for parameter, number in numbers.items() if number is not None},
        inlinable,
        inlined,
        frozenset(each for each, target in targets.items() if list(targets.values()).count(target) == 1),
    )


def _number(tracer: Tracer, function: Function, variable: Variable, depth: int) -> int | str | None:
    """The variable's one constant value: an integer, or the text of a floating-point number."""
    if variable.storage in ("constant", "global"):
        return variable.value if tracer.value_of(function, variable, depth) else None
    values = {_value(tracer, *source, depth - 1) for source in tracer.sources(function, variable, depth)}
    return values.pop() if len(values) == 1 else None


def _value(tracer: Tracer, function: Function, node: AST, depth: int) -> int | str | None:
    def named(name: AST) -> int | str | None:
        variable = function.variables.get(name)
        return _number(tracer, function, variable, depth) if variable else None

    def integer(name: AST) -> int | None:
        return number if isinstance(number := named(name), int) else None

    if function.type_of(node).kind == "int":
        return estimate(node, integer)
    return str(node.value) if isinstance(node, c_ast.Constant) else named(node)
