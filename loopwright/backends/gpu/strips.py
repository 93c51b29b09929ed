"""Writes an inner loop in strips, each of which reads its own tiles in shared memory. Its order stays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loopwright.backends.c.typed_code import braced
from loopwright.backends.gpu.block import Block
from loopwright.backends.gpu.dialects import loop_lines
from loopwright.backends.gpu.staging import Staged
from loopwright.ir.poly import ZERO, Poly, Symbol, combine
from loopwright.ir.ranges import Range


@dataclass(frozen=True, slots=True)
class Strips:
    block: Block
    bounds: Range
    start: Symbol  # the first iteration of a strip
    offset: Symbol  # of an iteration within it
    stages: Sequence[Staged]
    body: Callable[[Poly], list[str]]  # of an iteration, which reads the given half of each tile
    unrolled: bool

    def lines(self) -> list[str]:
        """The loop over whole strips, and then the remainder."""
        device, length, bounds = self.block.device, self.block.shape.strip, self.bounds
        count = combine("max", [bounds.span + 1, ZERO])
        end = bounds.first + count - combine("rem", [count, Poly.of(length)])
        whole = Range(self.start, bounds.first, bounds.last - (length - 1), length)
        if all(stage.halves == 2 for stage in self.stages):
            lines = self._versions(whole, end - length)
        else:
            lines = braced(device.header(whole), self._filled(lambda: self._work(ZERO)))
        header = device.header(Range(self.start, end, bounds.last, length))
        rest = device.header(Range(self.offset, ZERO, bounds.last - self.start, 1))
        return lines + braced(
            header, self._filled(lambda: ["#pragma unroll 1", *braced(rest, self.body(ZERO))])
        )

    def _filled(self, work: Callable[[], list[str]]) -> list[str]:
        barrier = self.block.device.barrier
        return [*(line for stage in self.stages for line in stage.fill()), barrier, *work(), barrier]

    def _work(self, half: Poly) -> list[str]:
        header = self.block.device.repeat(self.offset, self.block.shape.strip)
        return loop_lines(header, self.body(half), self.unrolled)

    def _versions(self, whole: Range, final: Poly) -> list[str]:
        """Adds a version that tests no load and may fetch vectors, for blocks whose tiles lie within their
        arrays.
        """
        device = self.block.device
        if any(stage.tile.origin.coefficient(self.start) is None for stage in self.stages):
            return braced("", self._pipeline(whole, guarded=True))
        tests = [device.at_most(whole.first, whole.last)]
        for stage in self.stages:
            tests += stage.tests(self.start, (whole.first, final), whole.step)
        unguarded = self._pipeline(whole, guarded=False)
        return device.either(list(dict.fromkeys(tests)), unguarded, self._pipeline(whole, guarded=True))

    def _pipeline(self, whole: Range, guarded: bool) -> list[str]:
        """Fetches the next tiles into their second halves, so that one barrier a strip is enough."""
        device, following = self.block.device, Poly.of(self.start) + whole.step
        half = device.counter("lw_half")
        device.magnitudes.counters[half] = Poly.of(1)
        header = device.header(whole)

        def fetched(start: Poly) -> list[str]:
            return [line for stage in self.stages for line in stage.fetch({self.start: start}, guarded)]

        def deposited(into: Poly) -> list[str]:
            return [*(line for stage in self.stages for line in stage.deposit(into, guarded)), device.barrier]

        lines = [*(stage.registers(guarded) for stage in self.stages), f"{half.type.declare(half.name)} = 0;"]
        body = ["/* The next tiles are on their way while these are used. */"]
        body += device.when([device.at_most(following, whole.last)], fetched(following))
        body += [*self._work(Poly.of(half)), f"{half.name} ^= 1;", *deposited(Poly.of(half))]
        return [*lines, *fetched(whole.first), *deposited(ZERO), *braced(header, body)]
