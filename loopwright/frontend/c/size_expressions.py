"""An integer expression in C that stands by itself, such as the size of an array in a library's spec."""

import operator
from collections.abc import Callable, Container, Mapping
from functools import cache
from typing import Any

from pycparser import c_ast, c_parser

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.ir.poly import truncated

_LONGEST = 400
_ALLOWED = "may use integers, + - * /, comparisons, ?:, min, max, abs and where a row starts"
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": truncated,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}


class SizeExpression:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        if len(text) > _LONGEST:
            raise ValueError(f"an expression may have {_LONGEST} characters")
        try:
            (only,) = c_parser.CParser().parse(f"int _ = ({text});").ext
        except (c_parser.ParseError, RecursionError, ValueError, AssertionError):
            raise ValueError(f"`{text}` is not an expression") from None
        self._text, self._root = text, only.init
        self.names = _variables(self._root)
        products = (node for node in descendants(self._root) if isinstance(node, c_ast.BinaryOp))
        self.factors = {name for node in products if node.op == "*" for name in _variables(node)}

    @property
    def literal(self) -> int | None:
        """The value, where the expression is one integer."""
        return literal(self._root)[0] if isinstance(self._root, c_ast.Constant) else None

    def check(self, integers: Container[str], indices: Container[str]) -> None:
        """Raises ValueError unless every part can be evaluated from these variables and arrays."""
        pending = [self._root]
        while pending:
            match node := pending.pop():
                case c_ast.ID() if node.name not in integers:
                    raise ValueError(f"`{node.name}` is no integer parameter")
                case c_ast.ID():
                    pass
                case c_ast.Constant() if literal(node)[0] is not None:
                    pass
                case c_ast.ArrayRef(name=c_ast.ID()) if node.name.name in indices:
                    pending.append(node.subscript)
                case c_ast.FuncCall(name=c_ast.ID(name="min" | "max"), args=c_ast.ExprList(exprs=[_, _, *_])):
                    pending += node.args.exprs
                case c_ast.FuncCall(name=c_ast.ID(name="abs"), args=c_ast.ExprList(exprs=[only])):
                    pending.append(only)
                case c_ast.UnaryOp(op="-" | "*") | c_ast.TernaryOp():
                    pending += node
                case c_ast.BinaryOp() if node.op in _OPERATORS:
                    pending += node
                case _:
                    raise ValueError(f"`{self._text}` {_ALLOWED}")

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Takes numbers or polynomials. Raises ValueError or TypeError where there is no result."""

        def value(node: AST) -> Any:
            match node:
                case c_ast.ID() if node.name in values:
                    return values[node.name]
                case c_ast.Constant() if (number := literal(node)[0]) is not None:
                    return number
                case c_ast.UnaryOp(op="-" | "*"):  # `*n` is a number that is passed by pointer
                    return -value(node.expr) if node.op == "-" else value(node.expr)
                case c_ast.BinaryOp() if node.op in _OPERATORS:
                    left, right = value(node.left), value(node.right)
                    if isinstance(left, int) and node.op in "+-*" and not isinstance(right, int):
                        return (
                            right * left if node.op == "*" else (right if node.op == "+" else -right) + left
                        )
                    return _OPERATORS[node.op](left, right)
                case c_ast.TernaryOp():
                    return value(node.iftrue if value(node.cond) else node.iffalse)
                case c_ast.FuncCall(name=c_ast.ID(), args=c_ast.ExprList()) if node.name.name in _FUNCTIONS:
                    return _FUNCTIONS[node.name.name](*map(value, node.args.exprs))
                case c_ast.ArrayRef():
                    return int(value(node.name)[value(node.subscript)])
            raise ValueError(f"`{self._text}` {_ALLOWED}")

        return value(self._root)


size_expression = cache(SizeExpression)


def _variables(root: AST) -> set[str]:
    nodes = list(descendants(root))
    called = {node.name for node in nodes if isinstance(node, c_ast.FuncCall)}
    return {node.name for node in nodes if isinstance(node, c_ast.ID) and node not in called}
