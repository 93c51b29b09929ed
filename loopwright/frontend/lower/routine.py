"""A function as lowering sees it. A language's front end fills it in."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.variables import Scope, Variable
from loopwright.frontend.source.unit import Declaration, Unit
from loopwright.ir.types import CType


class Tree(NamedTuple):
    body: s.Block
    # None without a prototype, or with `...`, where an argument is not converted to its parameter's type.
    parameters: tuple[Variable, ...] | None
    declarations: dict[Variable, s.Declaration]
    labels: list[s.Label]


class Routine:
    tree: Tree
    name: str
    returns: CType
    unit: Unit
    file: Scope
    declaration: Declaration
    named_at: dict[int, Variable]  # by the position of the name
    assignments: list[tuple[int, Variable]]  # in order of position
    local_types: list[s.Span]  # declarations of typedefs, tags and enumerators
    unread: list[s.Span]  # statements that could not be parsed, and so are missing from the tree
    annotated: list[int]  # where an attribute was left out of the tree
    altered: list[int]  # where that attribute changes what the code means

    def find_writes_and_escapes(self, nodes: Iterable[s.Node]) -> None:
        """Fills in `assignments`, and each variable's `writes` and `escapes`, from the function's nodes."""
        self.assignments = []
        for node in nodes:
            if isinstance(node, s.Change):
                target = (
                    node.target.operand if isinstance(node.target, s.Unary) else node.target
                )  # `__real__ z`
                if variable := s.root(target):
                    self.assignments.append((target.extent[0], variable))
            elif isinstance(node, s.Lvalue) and s.is_pointed_at(node) and (variable := s.root(node)):
                variable.escapes = True
        self.assignments.sort(key=itemgetter(0))
        for position, variable in self.assignments:
            if variable.storage != "global":
                variable.writes.append(position)

    def assigned(self, start: int, end: int) -> set[Variable]:
        """The variables that are assigned by name, in whole or in part, between two positions."""
        first, last = (bisect_left(self.assignments, at, key=itemgetter(0)) for at in (start, end + 1))
        return {variable for _, variable in self.assignments[first:last]}

    def names_variable(self, first: int, last: int) -> bool:
        named = (self.named_at.get(position) for position in range(first, last + 1))
        return any(variable and variable.storage != "constant" for variable in named)

    def line(self, node: s.Node) -> int:
        return self.unit.line(node.position)
