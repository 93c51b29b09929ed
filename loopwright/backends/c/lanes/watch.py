"""Tests, as the lanes run, whether a load overlaps what they are going to store."""

from collections.abc import Iterator

from loopwright.backends.c.lanes.scalars import Scalars
from loopwright.backends.c.lanes.values import Values
from loopwright.ir import kernel as k
from loopwright.ir.poly import Poly
from loopwright.ir.types import UNSIGNED_LONG
from loopwright.transform.lanes.lane_code import LaneCode


class Watch:
    def __init__(self, code: LaneCode, values: Values, clash: str) -> None:
        self._code, self._values, self.clash = code, values, clash
        self._stretches: list[tuple[str, str]] = []  # variables: the address of each, and its bytes

    def start(self) -> Iterator[str]:
        """Statements that find the stretches of memory in which the stores lie."""
        values, code = self._values, self._code
        targets = (node.target for node, _ in k.walk(code.stores) if isinstance(node, k.Assign))
        stored = (
            each for each in targets if isinstance(each, k.Lvalue) and each.base.symbol not in code.arrays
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

    def of_stretches(self, value: k.Expression, masked: bool) -> Iterator[str]:
        """Tests of the watched loads whose elements lie side by side, for all lanes at once."""
        for load in self._loads(value):
            if not self._is_scattered(load, masked):
                count = self._code.count if self._values.varies(load) else 1
                yield from self._tests(self._of_lane(0).expression(load), load.type.size * count)

    def of_each_lane(self, value: k.Expression, masked: bool) -> Iterator[str]:
        """Tests of the other watched loads, for one lane."""
        for load in self._loads(value):
            if self._is_scattered(load, masked):
                yield from self._tests(self._values.one_lane.expression(load), load.type.size)

    def _loads(self, value: k.Expression) -> list[k.Lvalue]:
        loads = (each for each in k.parts(value) if isinstance(each, k.Lvalue))
        return [each for each in dict.fromkeys(loads) if each in self._code.watched]

    def _is_scattered(self, load: k.Lvalue, masked: bool) -> bool:
        return self._values.varies(load) and (masked or not self._values.in_order(load))

    def _of_lane(self, number: int) -> Scalars:
        return Scalars(self._values.scope, {self._code.lane: Poly.of(number)}, self._values.variable)

    def _tests(self, first: str, size: int) -> Iterator[str]:
        """Unsigned arithmetic makes one comparison of both ends."""
        for start, stored in self._stretches:
            yield f"{self.clash} |= (unsigned long)&{first} + {size - 1} - {start} < {stored} + {size - 1};"
