"""A library function's parameters, with what its annotations say of each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from loopwright.frontend.c.size_expressions import SizeExpression, size_expression
from loopwright.ir.poly import Symbol
from loopwright.ir.typed_code import NUMBERS
from loopwright.ir.types import CType, pointer_to

RETURN = "return"
TYPES = {ctype.name or "": ctype for ctype in NUMBERS.values()} | {"char": CType("int", 1, name="char")}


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
    choices: Mapping[str, float] = field(default_factory=dict)  # from `enum` or `fixed`, by their text

    @property
    def ctype(self) -> CType:
        return TYPES[self.type]

    @property
    def symbol(self) -> Symbol:
        return _symbol(self.name, self.type, self.passing == "array")

    @property
    def length(self) -> SizeExpression:
        return size_expression(self.size or "1")

    @property
    def is_offsets(self) -> bool:
        """Whether this index array has one entry more than a size, and so says where rows start."""
        return self.indices and bool(re.fullmatch(r"\*?\w+\+1|1\+\*?\w+", (self.size or "").replace(" ", "")))

    def takes(self, value: float) -> bool:
        if self.ctype.kind == "float":
            return abs(value) <= (3e38 if self.type == "float" else 1e308)
        return self.ctype.minimum <= value <= self.ctype.maximum and value == int(value)

    def declare(self, name: str) -> str:
        qualifier, pointer = "const " if self.const else "", "" if self.passing == "value" else "*"
        return f"{qualifier}{self.type} {pointer}{name}".rstrip()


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
        """The parameters, and then the function's result as one more output."""
        result = [Parameter(RETURN, self.returns, "array", size="1", output=True)] if self.returns else []
        return (*self.parameters, *result)

    @property
    def arrays(self) -> list[Parameter]:
        return [each for each in self.places if each.passing == "array"]

    @property
    def sizes(self) -> list[str]:
        """The integers that the arrays' lengths depend on. A row's length may show only as its stride."""
        named = {name for each in self.arrays for name in each.length.names}
        if any(each.ctype.kind == "float" and "*" in (each.size or "")[1:] for each in self.arrays):
            named |= {each.name for each in self.parameters if each.ctype.kind == "int"}
        return [p.name for p in self.parameters if p.name in named and p.passing != "array" and not p.choices]

    @property
    def size_symbols(self) -> list[Symbol]:
        return [self[name].symbol for name in self.sizes]

    @property
    def scalars(self) -> list[Parameter]:
        """The numbers that may have any value, as neither sizes nor enums may."""
        plain = (each for each in self.parameters if each.passing in ("value", "reference"))
        return [each for each in plain if not each.choices and each.name not in self.sizes]

    @property
    def constants(self) -> dict[str, float]:
        return {text: value for each in self.parameters for text, value in each.choices.items()}

    def check_size(self, array: Parameter) -> None:
        """Raises ValueError unless the array's size can be worked out from the other parameters."""
        whole = {
            p.name for p in self.parameters if p.ctype.kind == "int" and p.passing in ("value", "reference")
        }
        # Other index arrays are made up only once all lengths are known.
        starts = {p.name for p in self.parameters if p.is_offsets and p is not array}
        array.length.check({*whole, *self.constants}, starts)

    def prototype(self, named: bool = True) -> str:
        """Without `named`, the parameters have no names, which might be the user's macros."""
        listed = ", ".join(each.declare(each.name if named else "") for each in self.parameters)
        return f"{self.returns or 'void'} {self.name}({listed or 'void'})"
