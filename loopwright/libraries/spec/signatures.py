"""A library function's parameters, with what its annotations say of each."""

import operator
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pycparser import c_ast, c_parser

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.ir.kernel import NUMBERS
from loopwright.ir.poly import Symbol, truncated
from loopwright.ir.types import CType, pointer_to

RETURN = "return"
_LONGEST = 400
TYPES = {ctype.name or "": ctype for ctype in NUMBERS.values()} | {"char": CType("int", 1, name="char")}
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


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: str  # one of TYPES: its own, or of what it points at
    # A `reference` is one number behind a pointer, as Fortran takes it; `null` is a pointer fixed at that.
    passing: Literal["value", "reference", "array", "null"] = "value"
    const: bool = False
    size: str | None = None  # of an array, in entries
    pack: int = 1  # numbers in an entry
    output: bool = False
    indices: bool = False
    choices: Mapping[str, float] = field(
        default_factory=dict
    )  # of `enum` or `fixed`: as written, and its value

    @property
    def ctype(self) -> CType:
        return TYPES[self.type]

    @property
    def symbol(self) -> Symbol:
        return _symbol(self.name, self.type, self.passing == "array")

    @property
    def is_offsets(self) -> bool:
        """An index array of one entry more than something has is taken to say where those start."""
        return self.indices and bool(re.fullmatch(r"\*?\w+\+1|1\+\*?\w+", (self.size or "").replace(" ", "")))

    def takes(self, value: float) -> bool:
        if self.ctype.kind == "float":
            return abs(value) <= (3e38 if self.type == "float" else 1e308)
        return self.ctype.minimum <= value <= self.ctype.maximum and value == int(value)

    def declare(self, name: str) -> str:
        return f"{'const ' * self.const}{self.type} {'*' * (self.passing != 'value')}{name}".rstrip()


@cache
def _symbol(name: str, kind: str, array: bool) -> Symbol:
    return Symbol(f"%{name}", name, pointer_to(TYPES[kind]) if array else TYPES[kind], "parameter")


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    returns: str | None
    parameters: tuple[Parameter, ...]

    def __getitem__(self, name: str) -> Parameter:
        for each in self.places:
            if each.name == name:
                return each
        raise KeyError(name)

    @property
    def places(self) -> tuple[Parameter, ...]:
        """The parameters, and then what it returns, as one more output."""
        result = [Parameter(RETURN, self.returns, "array", size="1", output=True)] if self.returns else []
        return (*self.parameters, *result)

    @property
    def arrays(self) -> list[Parameter]:
        return [each for each in self.places if each.passing == "array"]

    @property
    def sizes(self) -> list[str]:
        """The integers that the arrays' lengths depend on. A row's length may show only as its stride."""
        named = {name for each in self.arrays for name in names_in(each.size or "1")}
        if any(each.ctype.kind == "float" and "*" in (each.size or "")[1:] for each in self.arrays):
            named |= {each.name for each in self.parameters if each.ctype.kind == "int"}
        return [p.name for p in self.parameters if p.name in named and p.passing != "array" and not p.choices]

    @property
    def scalars(self) -> list[Parameter]:
        """Those that may have any value."""
        plain = (each for each in self.parameters if each.passing in ("value", "reference"))
        return [each for each in plain if not each.choices and each.name not in self.sizes]

    @property
    def constants(self) -> dict[str, float]:
        return {text: value for each in self.parameters for text, value in each.choices.items()}

    def check_size(self, array: Parameter) -> None:
        """Raises ValueError."""
        whole = {
            p.name for p in self.parameters if p.ctype.kind == "int" and p.passing in ("value", "reference")
        }
        # Other index arrays are made up only once all lengths are known.
        starts = {p.name for p in self.parameters if p.is_offsets and p is not array}
        _check_size(array.size or "", {*whole, *self.constants}, starts)

    def prototype(self, name: str | None = None) -> str:
        listed = ", ".join(each.declare(each.name) for each in self.parameters)
        return f"{self.returns or 'void'} {name or self.name}({listed or 'void'})"


@cache
def expression(text: str) -> AST:
    """Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"an expression may have {_LONGEST} characters")
    try:
        (only,) = c_parser.CParser().parse(f"int _ = ({text});").ext
    except (c_parser.ParseError, RecursionError, ValueError, AssertionError):
        raise ValueError(f"`{text}` is not an expression") from None
    return only.init


def names_in(text: str) -> set[str]:
    nodes = list(descendants(expression(text)))
    called = {node.name for node in nodes if isinstance(node, c_ast.FuncCall)}
    return {node.name for node in nodes if isinstance(node, c_ast.ID) and node not in called}


def _check_size(text: str, integers: Container[str], indices: Container[str]) -> None:
    """Raises ValueError unless every part of it, whichever arms are taken, can be evaluated."""
    pending = [expression(text)]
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
                raise ValueError(f"`{text}` {_ALLOWED}")


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    """A size, in numbers or in polynomials. Raises ValueError or TypeError for what it cannot work out."""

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
                    return right * left if node.op == "*" else (right if node.op == "+" else -right) + left
                return _OPERATORS[node.op](left, right)
            case c_ast.TernaryOp():
                return value(node.iftrue if value(node.cond) else node.iffalse)
            case c_ast.FuncCall(name=c_ast.ID(), args=c_ast.ExprList()) if node.name.name in _FUNCTIONS:
                return _FUNCTIONS[node.name.name](*map(value, node.args.exprs))
            case c_ast.ArrayRef():
                return int(value(node.name)[value(node.subscript)])
        raise ValueError(f"`{text}` {_ALLOWED}")

    return value(expression(text))
