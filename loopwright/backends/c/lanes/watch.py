"""Tests, as the lanes run, whether a load overlaps what they are going to store."""

from collections.abc import Callable, Iterator

from loopwright.backends.c.lanes.scalars import Scalars
from loopwright.backends.c.lanes.values import Mask, Values
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly
from loopwright.ir.types import UNSIGNED_LONG
from loopwright.transform.lanes.lane_code import LaneCode


class Watch:
    def __init__(self, code: LaneCode, values: Values, label: str, add: Callable[..., None]) -> None:
        """Before a load that would overlap, the code goes to the label. `add` takes scalar statements."""
        self._code, self._values, self._label, self._add = code, values, label, add
        self._stretches: list[tuple[str, str]] = []  # variables: the address of each, and its bytes

    def start(self) -> Iterator[str]:
        """Statements that find the stretches of memory in which the stores lie."""
        values, code = self._values, self._code
        targets = (node.target for node, _ in ir.walk(code.stores) if isinstance(node, ir.Assign))
        stored = (
            each for each in targets if isinstance(each, ir.Lvalue) and each.base.symbol not in code.arrays
        )
        for target in dict.fromkeys(stored):
            first, last = (
                f"(unsigned long)&{self._of_lane(at).expression(target)}" for at in (0, code.count - 1)
            )
            start, size = (
                values.declare(name, UNSIGNED_LONG, vector=False) for name in ("stored", "stored_bytes")
            )
            self._stretches.append((start, size))
            yield from (f"{start} = {first};", f"{size} = {last} - {start} + {target.type.size};")

    def before(self, node: ir.Node, mask: Mask) -> None:
        """Adds the tests of a statement's own loads, those in subscripts first."""
        values = self._values
        for load in dict.fromkeys(each for each in ir.evaluated(node) if each in self._code.watched):
            assert isinstance(load, ir.Lvalue)
            if values.varies(load) and (mask or not values.in_order(load)):
                for test in self._tests(values.one_lane.expression(load), load.type.size):
                    values.by_lane(test, mask)
            else:
                count = self._code.count if values.varies(load) else 1
                self._add(*self._tests(self._of_lane(0).expression(load), load.type.size * count))

    def _of_lane(self, number: int) -> Scalars:
        return Scalars(self._values.scope, {self._code.lane: Poly.of(number)}, self._values.variable)

    def _tests(self, first: str, size: int) -> Iterator[str]:
        """Unsigned arithmetic makes one comparison of both ends."""
        for start, stored in self._stretches:
            overlaps = f"(unsigned long)&{first} + {size - 1} - {start} < {stored} + {size - 1}"
            yield f"if ({overlaps}) goto {self._label};"
