"""A rough model of a plan's cycles and area, which ranks plans where no synthesis tool does.

Its constants are round guesses for a Zynq-7020 at 100 MHz. They have not been fitted to any tool's reports.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopwright.backends.hls.copies import Copies
from loopwright.backends.hls.loops import GUESSED_TRIPS, Use, own_uses
from loopwright.backends.hls.plan import Pipeline, Plan, turns
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import Poly, Symbol

DEVICE, CLOCK_MHZ = "Zynq-7020", 100.0
AVAILABLE = {"LUT": 53_200, "DSP": 220, "BRAM_18K": 280}
_BURST_START, _SCATTERED, _RAM = 32, 8, 2  # cycles: to start a burst; for an access outside one; on the chip
_PORT_LUTS, _LOOP_LUTS, _BANK_LUTS, _BRAM_BYTES, _LUT_BYTES = 1000, 100, 40, 2048, 128


class _Unit(NamedTuple):
    cycles: float
    luts: int
    dsps: int = 0


_PLAIN = _Unit(0.25, 32)
_INTEGER = {"*": _Unit(2, 30, 3), "/": _Unit(36, 1200), "%": _Unit(36, 1200)}
_FLOATING = {"+": _Unit(4, 250, 2), "-": _Unit(4, 250, 2), "*": _Unit(3, 150, 3), "/": _Unit(16, 900)}
_CONVERSION, _FUNCTION = _Unit(3, 300), _Unit(30, 3000, 10)


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: int
    area: Mapping[str, int]
    intervals: Mapping[str, int]  # the cycles between one turn of each pipeline and the next

    @property
    def share(self) -> float:
        """The share that the plan uses of the device's scarcest resource."""
        return max(self.area[name] / most for name, most in AVAILABLE.items())


def _unit(expression: ir.Expression) -> _Unit | None:
    """The hardware for an expression's outermost operation. Wide numbers take more."""
    match expression:
        case ir.Call("abs" | "fabs" | "copysign" | "fmin" | "fmax"):
            unit = _PLAIN
        case ir.Call():
            unit = _FLOATING["/"] if expression.name == "sqrt" else _FUNCTION
        case ir.Cast() if "float" in (expression.type.kind, expression.operand.type.kind):
            unit = _CONVERSION
        case ir.Operation(operator, (left, right)) if left.type.kind == "float":
            unit = _FLOATING.get(operator, _PLAIN)
        case ir.Operation(operator, (left, right)):
            constant = isinstance(left, ir.Constant) or isinstance(right, ir.Constant)
            unit = _INTEGER.get(operator, _PLAIN) if not constant else _PLAIN
            if operator == "*" and unit.dsps and min(_width(left), _width(right)) <= 2:
                unit = unit._replace(dsps=1)
        case ir.Operation() | ir.Element():
            return _PLAIN
        case _:
            return None
    wide = expression.type.size > 4 and unit is not _PLAIN
    return _Unit(unit.cycles * 1.5, unit.luts * 3, unit.dsps * 3) if wide else unit


def _width(expression: ir.Expression) -> int:
    inner = _width(expression.operand) if isinstance(expression, ir.Cast) else expression.type.size
    return min(inner, expression.type.size)


class _Model:
    def __init__(self, plan: Plan, copies: Copies) -> None:
        self._plan, self._copies = plan, copies
        self.intervals: dict[str, int] = {}
        self.units: Counter[_Unit] = Counter()  # what does not run at once shares its hardware

    def _access(self, array: Symbol, around: tuple[str, ...]) -> float:
        if (buffer := self._plan.buffer(array, around)) is None:
            return _SCATTERED
        banks = self._plan.banks.get(buffer[0])
        return 0 if banks and banks.kind == "complete" else _RAM

    def _delay(self, expression: ir.Expression, around: tuple[str, ...]) -> float:
        own = unit.cycles if (unit := _unit(expression)) else 0
        own += self._access(expression.array, around) if isinstance(expression, ir.Element) else 0
        return own + max((self._delay(each, around) for each in ir.operands(expression)), default=0)

    def _statement(self, node: ir.Node, around: tuple[str, ...]) -> float:
        if isinstance(node, ir.Assign):
            return self._delay(node.value, around)
        return self._delay(node.test, around) if isinstance(node, ir.If) else 0

    def cycles(self, nodes: Iterable[ir.Node], around: tuple[str, ...]) -> float:
        """The time of code outside any pipeline, where one thing follows another."""
        total = 0.0
        for node in nodes:
            self.units |= Counter(filter(None, map(_unit, ir.evaluated(node))))
            if isinstance(node, ir.For):
                total += self._loop(node, around)
            elif isinstance(node, ir.Repeat):
                total += GUESSED_TRIPS * (1 + self.cycles(node.body, around))
            else:
                ports = sum(self._access(use.array, around) == _SCATTERED for use in own_uses(node))
                total += max(self._statement(node, around), ports * _SCATTERED)
                if isinstance(node, ir.If):
                    total += max(self.cycles(node.body, around), self.cycles(node.otherwise, around))
        return total

    def moving(self, label: str | None, trips: int) -> float:
        moved = [self._copies.moved(copy) for copy in self._plan.copies if copy.loop == label]
        bursts = (burst for before, each in moved for burst in ((before, 1), (each, trips)))
        return sum((length + _BURST_START) * times for length, times in bursts if length)

    def _loop(self, loop: ir.For, around: tuple[str, ...]) -> float:
        trips, inside = self._plan.trips[loop.label][1], (*around, loop.label)
        if (pipeline := self._plan.pipelines.get(loop.label)) is None:
            return self.moving(loop.label, trips) + trips * math.ceil(1 + self.cycles(loop.body, inside))
        asked = pipeline.by_array()
        waits = [self._turns(pipeline, array, uses) for array, uses in asked.items()]
        interval = math.ceil(max([1, *waits, pipeline.factor * self._recurrence(loop, around)]))
        self.intervals[loop.label] = interval
        needed: Counter[_Unit] = Counter()
        for node, inner in ir.walk(loop.body):
            for unit in filter(None, map(_unit, ir.evaluated(node))):
                needed[unit] += pipeline.factor * math.prod(each.range.trips or 0 for each in inner)
        # Cheap operators cost less than the switches that sharing them would take.
        self.units |= Counter({u: n if u is _PLAIN else math.ceil(n / interval) for u, n in needed.items()})
        start = _BURST_START * any(self._plan.buffer(array, around) is None for array in asked)
        return start + self._depth(loop.body, around) + interval * math.ceil(trips / pipeline.factor)

    def _turns(self, pipeline: Pipeline, array: Symbol, uses: Sequence[Use]) -> float:
        if buffer := self._plan.buffer(array, pipeline.around):
            return turns(uses, self._plan.banks.get(buffer[0]))
        # A port reads one element a cycle and writes one, as long as their addresses follow each other.
        sides = ([use.index for use in uses if use.writes == writes] for writes in (False, True))
        return max(len(side) * (1 if _streams(side, pipeline) else _SCATTERED) for side in sides if side)

    def _depth(self, nodes: Iterable[ir.Node], around: tuple[str, ...]) -> float:
        """The latency of one turn of a pipeline, in which the copies of an unrolled body overlap."""
        total = 0.0
        for node in nodes:
            total += self._statement(node, around) + self._depth(ir.children(node), around)
            if isinstance(node, ir.For):
                total += (node.range.trips or 0) * self._recurrence(node, around)
        return total

    def _recurrence(self, loop: ir.For, around: tuple[str, ...]) -> float:
        """How long an iteration waits for the one before."""
        waits: dict[Symbol, float] = dict.fromkeys(loop.carries, 0.0)
        reordered = {each.symbol for each in loop.reductions}
        for node, inner in ir.walk(loop.body):
            if isinstance(node, ir.Assign) and (symbol := ir.symbol_of(node.target)) in waits:
                stored = self._access(symbol, around) if isinstance(node.target, ir.Element) else 0
                # Integers are summed in a tree; floating-point sums keep their order.
                tree = symbol in reordered and node.target.type.kind == "int"
                chain = 0 if tree else _chain(node.value, symbol) or self._statement(node, around)
                waits[symbol] += (chain + stored) * math.prod(each.range.trips or 0 for each in inner)
        return max(waits.values(), default=0)


def _chain(expression: ir.Expression, symbol: Symbol) -> float | None:
    """The cycles from a use of the symbol to the expression's value; None where it has none."""
    if isinstance(expression, ir.Variable | ir.Element) and ir.symbol_of(expression) is symbol:
        return 0
    found = [chain for each in ir.operands(expression) if (chain := _chain(each, symbol)) is not None]
    return max(found) + (unit.cycles if (unit := _unit(expression)) else 0) if found else None


def _streams(indices: Sequence[Poly | None], pipeline: Pipeline) -> bool:
    known, loop = [index for index in indices if index], pipeline.loop
    if len(known) < len(indices) or len({index.shape for index in known}) > 1:
        return False
    stride, offsets = known[0].coefficient(loop.var), [index.offset for index in known]
    dense = max(offsets) - min(offsets) + 1 == len(known)
    return (
        dense and stride is not None and stride * (loop.range.step * pipeline.factor) == Poly.of(len(known))
    )


def _storage(plan: Plan) -> tuple[int, int]:
    """The LUTs and the blocks of RAM that the plan's buffers and local arrays take."""
    kernel, luts, blocks = plan.kernel, 0, 0
    variables = (*kernel.locals, *(symbol for loop in ir.loops(kernel.body) for symbol in loop.locals))
    sizes = {each.name: each.type.count * each.type.element.size for each in variables if each.type.count}
    sizes |= {copy.name: copy.capacity * copy.array.element.size for copy in plan.copies}
    sizes |= {copy.mask: copy.capacity for copy in plan.copies if copy.has_gaps}
    for name, size in sizes.items():
        kind, count = (banks.kind, banks.count) if (banks := plan.banks.get(name)) else ("cyclic", 1)
        each = size if kind == "replicated" else math.ceil(size / count)
        small = kind == "complete" or each <= _LUT_BYTES
        luts += count * _BANK_LUTS
        blocks += 0 if small else count * math.ceil(each / _BRAM_BYTES)
    return luts, blocks


def estimate(plan: Plan, copies: Copies) -> Estimate:
    kernel, model = plan.kernel, _Model(plan, copies)
    cycles = model.moving(None, 0) + model.cycles(kernel.body, ())
    luts, blocks = _storage(plan)
    luts += _PORT_LUTS * len(kernel.arrays) + _LOOP_LUTS * (len(ir.loops(kernel.body)) + len(plan.copies))
    area = {
        "LUT": luts + sum(unit.luts * count for unit, count in model.units.items()),
        "DSP": sum(unit.dsps * count for unit, count in model.units.items()),
        "BRAM_18K": blocks,
    }
    return Estimate(max(math.ceil(cycles), 1), area, model.intervals)
