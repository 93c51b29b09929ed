"""A nest as LoopLearner sees it: its text, the types of its names, and how its loops are nested."""

from collections.abc import Mapping
from dataclasses import dataclass

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop, Loop, Nest
from loopwright.ir.types import CType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
TYPES = (*_INTEGERS.values(), "float", "double", "struct")


@dataclass(frozen=True, slots=True)
class Listing:
    text: str
    types: Mapping[str, str]  # of a variable, or of an array's elements: one of TYPES
    paths: tuple[tuple[str, ...], ...]  # the labels from the outside down to each innermost loop

    @staticmethod
    def of(nest: Nest) -> "Listing":
        named = {access.base.text.rpartition(">")[2]: access.base.type for access in tree.accesses(nest.body)}
        named |= {symbol.name: symbol.type for symbol in tree.symbols(nest.body)}
        paths = (
            (*(outer.label for outer in around), node.label)
            for node, around in tree.walk(nest.body)
            if isinstance(node, Loop | IrregularLoop) and tree.is_innermost(node)
        )
        types = {name: found for name, ctype in sorted(named.items()) if (found := _type(ctype))}
        return Listing(nest.site.text, types, tuple(paths))


def _type(ctype: CType) -> str | None:
    while ctype.target is not None:
        ctype = ctype.target
    if ctype.kind == "float":
        return "float" if ctype.size == 4 else "double"
    return _INTEGERS.get(ctype.size) if ctype.kind == "int" else "struct" if ctype.fields else None
