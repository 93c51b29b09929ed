"""The arithmetic subset of Python in which a spec writes its values, conditions and sizes."""

import ast
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes, InvalidExpression

from loopwright.errors import InputError

MAX_VALUES = 10_000  # in one list
_MAX_CHARACTERS, _MAX_STEPS, _MAX_BITS = 20_000, 200_000, 128
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Call, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.ListComp, ast.GeneratorExp, ast.comprehension),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


def _range(*bounds: int) -> list[int]:
    if len(numbers := range(*bounds)) > MAX_VALUES:
        raise InvalidExpression(f"a list may have at most {MAX_VALUES:,} values")
    return list(numbers)


def _power(base: float, exponent: float) -> Any:
    if abs(exponent) > _MAX_BITS:
        raise InvalidExpression(f"an exponent may be at most {_MAX_BITS}")
    return base**exponent


def _of_numbers(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Repeating a list, or formatting a string, could fill the memory in one step."""

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise InvalidExpression("it multiplies or divides something that is not a number")
        return operator(left, right)

    return apply


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    """`max(N)` is N where the parameter N has a single value."""
    return lambda *values: choose(values[0] if len(values) == 1 and isinstance(values[0], list) else values)


_OPERATORS = DEFAULT_OPERATORS | {ast.Pow: _power}
_OPERATORS |= {node: _of_numbers(_OPERATORS[node]) for node in (ast.Mult, ast.Mod)}
_BUILT_IN: tuple[Any, ...] = (abs, int, float, len, list, sum, all, any, sorted)
_FUNCTIONS = {
    **{each.__name__: each for each in _BUILT_IN},
    **{each.__name__: each for each in (math.ceil, math.floor, math.log2, math.sqrt, math.gcd)},
    "range": _range,
    "pow": _power,
    "min": _extreme(min),
    "max": _extreme(max),
}


class _Evaluator(EvalWithCompoundTypes):  # type: ignore[misc]
    """Counts its steps, and each item of a list as one, so that its time and memory are bounded."""

    steps = 0

    def _eval(self, node: ast.AST) -> Any:
        value = super()._eval(node)
        self.steps += 1
        if isinstance(value, list | tuple):
            value = list(value)
            self.steps += len(value)
            if any(isinstance(item, list) for item in value):
                raise InvalidExpression("a list may not hold lists")
        elif isinstance(value, str):
            self.steps += len(value)
        elif isinstance(value, int) and value.bit_length() > _MAX_BITS:
            raise InvalidExpression(f"a number may have at most {_MAX_BITS} bits")
        if self.steps > _MAX_STEPS:
            raise InvalidExpression(f"it takes more than {_MAX_STEPS:,} steps")
        return value


class Undefined(InputError):
    """An expression has no value for these numbers, as where it divides by zero."""


class Expression:
    """Checked once, and then evaluated by one thread at a time."""

    def __init__(self, text: str | float, place: str, known: Collection[str] = ()) -> None:
        self.text, self._place = str(text).strip(), place
        if len(self.text) > _MAX_CHARACTERS:
            raise self.error(f"is longer than {_MAX_CHARACTERS:,} characters")
        try:
            self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.error("is not a Python expression") from None
        nodes = list(ast.walk(self._tree))
        for node in nodes:
            if not isinstance(node, _SYNTAX):
                raise self.error(f"uses Python's {type(node).__name__}; a spec may use only arithmetic")
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in _FUNCTIONS:
                raise self.error(f"calls {ast.unparse(node.func)}; it may call {', '.join(_FUNCTIONS)}")
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        counters = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        if unknown := sorted({node.id for node in names} - counters - set(known)):
            raise self.error(f"uses {unknown[0]}, which is not a parameter")
        self.names = tuple(name for name in known if any(node.id == name for node in names))
        self._evaluator = _Evaluator(_OPERATORS, dict(_FUNCTIONS))

    def error(self, complaint: str, kind: type[InputError] = InputError) -> InputError:
        shown = self.text if len(self.text) <= 80 else f"{self.text[:77]}..."
        return kind(f"{self._place}: `{shown}` {complaint}")

    def __call__(self, names: Mapping[str, object]) -> Any:
        self._evaluator.names, self._evaluator.steps = names, 0
        try:
            return self._evaluator.eval(self.text, self._tree)
        except (ArithmeticError, ValueError) as error:
            raise self.error(f"has no value: {error}", Undefined) from None
        except (InvalidExpression, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise self.error(f"cannot be evaluated: {error}") from None

    def count(self, names: Mapping[str, object], least: int = 1) -> int:
        """Evaluates the expression as a size, which must be a whole number."""
        value = self(names)
        if not isinstance(value, int | float) or not least <= value < 1 << 63 or value != int(value):
            raise self.error(f"is {value!r:.40}, where a whole number from {least} up is needed", Undefined)
        return int(value)
