"""The typed code of one statement of a nest."""

from collections.abc import Callable, Iterable
from functools import cached_property

from loopwright.ir import typed_code as ir


class Code:
    """A step's changes are made when the code is first read: a search makes many statements and reads few."""

    def __init__(self, make: Callable[[], Iterable[ir.Node]] = tuple) -> None:
        self._make = make

    @cached_property
    def nodes(self) -> tuple[ir.Node, ...]:
        return tuple(self._make())

    def rewritten(self, change: Callable[[ir.Expression], ir.Expression]) -> "Code":
        return Code(lambda: ir.rewritten(self.nodes, change))
