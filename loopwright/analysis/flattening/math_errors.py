"""Works out, in the kernel, whether a call of the maths library would have set `errno`.

Devices and other processes cannot set the caller's `errno`, so a kernel gathers `DOMAIN` and `RANGE` in one
more array, and its caller sets `errno` from that.
"""

import math
from collections.abc import Sequence
from functools import reduce

from loopwright.ir import typed_code as ir
from loopwright.ir.types import INT

DOMAIN, RANGE = 1, 2
# A domain error gives a NaN for arguments that are not NaNs.
_DOMAIN = {
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "acosh",
    "atanh",
    "log",
    "log2",
    "log10",
    "log1p",
    "pow",
    "fmod",
}
# A pole or an overflow gives an infinity for finite arguments, and an underflow gives 0 for nonzero ones.
_OVERFLOW = {"atanh", "log", "log2", "log10", "log1p", "pow", "exp", "exp2", "expm1", "sinh", "cosh", "hypot"}
_UNDERFLOW = {"pow", "exp", "exp2", "erfc", "atan2"}
FAILING = {"sqrt", *_DOMAIN, *_OVERFLOW, *_UNDERFLOW}


def may_fail(call: ir.Call) -> bool:
    if call.name == "sqrt":
        return not _never_negative(call.operands[0])
    return call.name in FAILING


def errors_of(call: ir.Call, result: ir.Expression) -> ir.Expression:
    """An `int` with the bits `DOMAIN` and `RANGE`. It has no branch, so loops around it stay vectorisable."""
    zero, infinity = ir.Constant(0.0, call.type), ir.Constant(math.inf, call.type)
    if call.name == "sqrt":
        return _test("<", call.operands[0], zero)

    def size(value: ir.Expression) -> ir.Expression:
        return ir.Call("fabs", (value,), call.type)

    arguments = [operand for operand in call.operands if not isinstance(operand, ir.Constant)]
    finite = [_test("<", size(operand), infinity) for operand in call.operands]
    errors, beyond = [], []
    if call.name in _DOMAIN:
        errors.append(_joined("&", [_test("!=", result, result), *(_test("==", a, a) for a in arguments)]))
    if call.name in _OVERFLOW:
        beyond.append(_test("==", size(result), infinity))
    if call.name in _UNDERFLOW:
        beyond.append(_joined("&", [_test("==", result, zero), _test("!=", call.operands[0], zero)]))
    if beyond:
        errors.append(_joined("*", [_joined("&", [_joined("|", beyond), *finite]), ir.Constant(RANGE, INT)]))
    return _joined("|", errors)


def _test(operator: str, left: ir.Expression, right: ir.Expression) -> ir.Expression:
    return ir.Operation(operator, (left, right), INT)


def _joined(operator: str, operands: Sequence[ir.Expression]) -> ir.Expression:
    return reduce(lambda left, right: _test(operator, left, right), operands)


def _never_negative(value: ir.Expression) -> bool:
    """As a sum of squares is. It may be a NaN, which is no error."""
    match value:
        case ir.Constant():
            return value.value >= 0
        case ir.Call("fabs" | "sqrt" | "exp" | "hypot"):
            return True
        case ir.Cast(operand) if value.type.kind == "float":
            return _never_negative(operand)
        case ir.Operation("+" | "*" as operator, (left, right)) if value.type.kind == "float":
            return (operator == "*" and left == right) or (_never_negative(left) and _never_negative(right))
    return not value.type.signed and value.type.kind == "int"
