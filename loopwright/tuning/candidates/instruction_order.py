"""The winner with its instructions reordered, as one more candidate of a tuning job."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from loopwright.backends.c.rewrite import Rewrite
from loopwright.errors import InputError, Unavailable
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.compiler import Compiler, first_error
from loopwright.instructions.compiling import memory_order_line
from loopwright.instructions.processors import find_processor
from loopwright.instructions.reordering import MAX_ASSEMBLY_BYTES, reorder
from loopwright.measure.bench import Bench, Variant
from loopwright.measure.build.toolchain import BuildFailed, write_new
from loopwright.measure.timing.paired_timing import MIN_GAIN
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Limits, Runner
from loopwright.tuning.candidates.rewrites import FixedVariants, gain_over
from loopwright.tuning.driver import Driver
from loopwright.tuning.observer import Observer
from loopwright.tuning.reports import Tuned
from loopwright.tuning.result import REORDERED_MARK, LoopReport, Place
from loopwright.tuning.tasks import TuningTask

_BUILD_SECONDS = 60.0
_NONE = "There is no reordered assembly"


def _cpu_for(compiler: Compiler, runner: Runner) -> str:
    """The CPU that the flags tune for, if LLVM knows it, and otherwise this machine's."""
    named = re.findall(r"-m(?:tune|cpu)=(?!generic)([\w.-]+)", " ".join(compiler.code_flags))
    with suppress(InputError):
        if named and (processor := find_processor(named[-1], runner)).architecture.native:
            return processor.name
    return find_processor("native", runner).name


class _Reordered(FixedVariants):
    """The winner in a new order. Its assembly is delivered if it is correct, whether or not it gains."""

    must_gain = False

    def __init__(self, bench: Bench, name: str, variant: Variant, unordered: Variant) -> None:
        super().__init__(bench, {name: variant})
        self._unordered = unordered
        self.gain = 1.0  # over the same code in the compiler's order

    def confirm(self, name: str, deadline: float, grace: float) -> Verdict | None:
        gain = gain_over(self.bench, self.variant(name), self._unordered, deadline)
        self.gain = gain if gain and gain >= MIN_GAIN else 1.0
        verdict = super().confirm(name, time.monotonic() + self.allowance, grace)
        if not (verdict and verdict.speedup):
            return verdict
        compared = f"{self.gain:.2f} times as fast as" if self.gain > 1 else "no faster than"
        return replace(verdict, detail=f"{compared} in the compiler's order")


class Reorderer:
    def __init__(self, program: Program, runner: Runner, observer: Observer) -> None:
        self._program, self._runner, self._observer = program, runner, observer
        self._gains: dict[Place, float] = {}  # over the winner, by the nest's place
        self._cpu, self._problem = "", ""
        try:
            self._cpu = _cpu_for(program.compiler, runner)
        except (InputError, Unavailable) as error:
            self._problem = str(error).partition("\n")[0]

    def measure(self, task: TuningTask, tuned: Tuned, bench: Bench) -> Tuned:
        """Measures the reordered winner and lists it next.

        The patch is unchanged, since C cannot fix an order.
        """
        report = tuned.report
        # A run without a winner is left to its parts, and a library's call has no loop left.
        if not self._cpu or (not tuned.rewrite and (task.parts or report.recommended)):
            return tuned
        winner = Variant.of(tuned.rewrite or Rewrite.unchanged(task.nest.site), task.nest.reassociate)
        name = "; ".join(filter(None, (report.recommended, f"instructions({self._cpu})")))
        kind = _Reordered(bench, name, replace(winner, edit=self._edited), winner)
        driver = Driver(kind, task.place, self._observer)
        driver.measure([name], time.monotonic() + _BUILD_SECONDS + kind.allowance)
        driver.choose(time.monotonic() + kind.allowance, kind.allowance)
        decision = driver.confirm(time.monotonic() + kind.allowance, kind.allowance)
        if decision.confirmed:
            self._gains[task.place] = kind.gain
        else:
            cause = "timeout"
            if (row := driver.results.get(name)) and row.speedup is None:
                cause = ": ".join(filter(None, (row.status.replace("_", " "), row.detail)))
            self._problem = f"reordered, the nest at line {task.found.line} failed ({cause})"
        listed, at = list(report.candidates), int(bool(tuned.rewrite))
        listed[at:at] = driver.candidates(name if driver.results else None)
        ranked = tuple(replace(candidate, rank=rank) for rank, candidate in enumerate(listed, 1))
        return tuned.with_report(candidates=ranked)

    def _edited(self, assembly: bytes) -> bytes:
        try:
            return reorder(assembly + self._memory_order, self._cpu, self._runner).text
        except (InputError, Unavailable) as error:
            raise BuildFailed(str(error)) from None

    def deliver(
        self, patched: bytes, flags: Iterable[str], reports: Iterable[LoopReport]
    ) -> tuple[bytes | None, str]:
        """Returns the patched file's reordered assembly, or None if a nest failed, and a note."""
        if self._problem or not self._gains:
            return None, f"{_NONE}: {self._problem or 'no nest could be timed with it'}."
        before = after = 0.0
        for report in reports:
            before += (seconds := (report.seconds or 0) / (report.speedup or 1))
            after += seconds / self._gains.get(report.place, 1.0)
        outcome = (
            f"makes the timed loops another {before / after:.2f} times as fast"
            if after and before > after
            else "gains nothing beyond the noise"
        )
        note = f"Reordering instructions for {self._cpu} {outcome}."
        if self._program.fragment:
            return None, f"{note} {_NONE}: a bare loop has no function that could be linked."
        try:
            result = reorder(self._compiled(patched, list(flags)), self._cpu, self._runner)
        except (InputError, Unavailable) as error:
            return None, f"{note} {_NONE}: {error}."
        if not result.in_order and before <= after:
            note += " That is usual on a core that reorders them itself."
        changed = f"{result.blocks_changed} of its {result.blocks} blocks changed"
        cycles = f"from {result.cycles_before} to {result.cycles_after} simulated cycles"
        return REORDERED_MARK + result.text, f"{note} In the whole file, {changed}, {cycles}."

    @cached_property
    def _memory_order(self) -> bytes:
        """The whole file's line on memory order, so that a nest is timed as it will be delivered."""
        with self._arguments(self._program.source.data, []) as arguments:
            return memory_order_line(self._program.compiler, arguments, self._runner)

    def _compiled(self, patched: bytes, flags: list[str]) -> bytes:
        limits = Limits(_BUILD_SECONDS, output_bytes=MAX_ASSEMBLY_BYTES)
        with self._arguments(patched, flags) as arguments:
            # Debugging directives would cut the blocks to nothing.
            outcome = self._program.compiler.run(self._runner, [*arguments, "-g0", "-S", "-o", "-"], limits)
        if outcome.status != "ok":
            raise InputError(f"compiling the patched file failed: {first_error(outcome)}")
        return outcome.stdout + self._memory_order

    @contextmanager
    def _arguments(self, text: bytes, flags: list[str]) -> Iterator[list[str]]:
        """Yields the arguments with which the compiler reads this text as it would the user's file."""
        program = self._program
        compiler, name = program.compiler, program.source.name.encode(errors="surrogateescape")
        # So that `__FILE__` is the user's, and not the copy's.
        quoted = re.sub(rb"[^\w./-]", lambda odd: b"\\%03o" % odd[0][0], name)
        # The flags are a library's. Any but these could load its code into the compiler, outside the sandbox.
        extra = [flag for flag in flags if flag.startswith(("-I", "-D"))]
        with self._runner.scratch() as folder:
            copy = folder / "patched.c"
            write_new(copy, b'#line 1 "%s"\n' % quoted + text.removeprefix(b"\xef\xbb\xbf"))
            yield [*compiler.preprocessor_flags, *extra, "-iquote", str(program.folder), str(copy)]
