"""The parameters of a function's definition."""

from pycparser import c_ast

from loopwright.frontend.c.function import Function
from loopwright.frontend.lower.variables import Variable


def named_parameters(function: Function) -> list[Variable] | None:
    """None where the function has no prototype, takes `...`, or leaves a parameter without a name."""
    arguments = function.node.decl.type.args
    listed = [each for each in (arguments.params if arguments else ()) if not _is_void(each)]
    if all(isinstance(each, c_ast.Decl) and each in function.variables for each in listed):
        return [function.variables[each] for each in listed]
    return None


def _is_void(parameter: object) -> bool:
    inner = getattr(getattr(parameter, "type", None), "type", None)
    return isinstance(parameter, c_ast.Typename) and getattr(inner, "names", None) == ["void"]
