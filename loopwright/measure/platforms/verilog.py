"""The open FPGA flow: Icarus Verilog gives outputs and cycles, and Yosys with nextpnr area and clock."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from loopwright.backends.design import Design
from loopwright.backends.verilog.designs import designs
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.build.toolchain import on_every_core
from loopwright.measure.platforms import ice40
from loopwright.measure.platforms.base import Platform, Tools, Trial
from loopwright.measure.platforms.finalists import LONGEST_SECONDS, Finalists
from loopwright.measure.verdict import Figures, Verdict
from loopwright.sandbox import Runner

# Each program's name in reports, the option that prints its version, its use, and its Debian package.
_PROGRAMS = {
    "iverilog": ("Icarus Verilog", "-V", "compiles the Verilog for simulation", "iverilog"),
    "vvp": ("vvp", "-V", "simulates the Verilog", "iverilog"),
    "yosys": ("Yosys", "-V", "is needed for area and clock", "yosys"),
    "nextpnr-ice40": ("nextpnr", "--version", "is needed for area and clock", "nextpnr-ice40"),
}
_CYCLES = "cycles simulated by Icarus Verilog"
_METHOD = (
    f"{_CYCLES}; area, with small memories, and clock estimated by Yosys and nextpnr; nothing ran on a board"
)

_SHARED_RULES = f"""\
lw_simulator.o check/lw_simulator.o: lw_simulator.c lw_simulator.h
\t$(CC) $(CFLAGS) -std=gnu11 $(DEFINES) -c $< -o $@

# `make synth` prints the area and the clock on this part.
PART = {ice40.PART_FLAGS}
.PHONY: synth tidy
.DELETE_ON_ERROR:
synth: $(MODULES:%=%.asc)
\t@for name in $(MODULES); do echo "$$name, as nextpnr estimates it:"; \\
\t    grep -E 'ICESTORM_(LC|RAM):.*%' $$name.log; grep 'Max frequency' $$name.log | tail -n 1; done
# ABC, which Yosys runs, fails in a temporary folder whose name has a space.
%.json: %.v %_top.v lw_parts.v
\tTMPDIR=. yosys -q -p 'synth_ice40 -top $*_top -json $@' $^
%.asc: %.json
\tnextpnr-ice40 -q $(PART) --timing-allow-fail --json $< --log $*.log --asc $@
%_bench.vvp: %_bench.sv %.v lw_parts.v
\tiverilog -g2012 -s $*_bench -o $@ $^
%_bench.h: %_bench.vvp
\tsed -e 's/[\\\\"?]/\\\\&/g' -e 's/.*/"&\\\\n",/' $< > $@
clean: tidy
tidy:
\trm -f $(foreach end,_bench.vvp _bench.h .json .asc .log,$(MODULES:%=%$(end)))
"""
_EXPLAINED = """\
{listed} The comment at the top of a module describes its ports. `lw_parts.v` has
the memory, the multiplier and the divider that modules use.

The C entry point does not drive a board: it simulates the module with `vvp`, so `make check` needs Icarus
Verilog, and the ported program is far slower than the original. A call whose sizes do not fit the module's
inputs runs the original.

    make synth    # area and clock on an {part}; needs Yosys and nextpnr-ice40

The area is that of the module's `_top.v`, which adds a small block RAM for each array. The clock is nextpnr's
estimate, and a time is simulated cycles over that clock, without transfers. Nothing has run on a board.
"""


class Verilog(Platform):
    name, timed = "verilog", False
    work = 2500.0  # a simulator runs some thousands of cycles a second

    def __init__(self, runner: Runner, threads: int) -> None:
        super().__init__(runner, threads)
        self._clocks: dict[str, float] = {}  # in MHz, by a module's text

    @cached_property
    def _versions(self) -> dict[str, str]:
        """The title and version of each program that runs."""
        found = {}
        with self.runner.scratch() as folder:
            for program, (title, option, *_) in _PROGRAMS.items():
                if (version := self.version_of([program, option], folder)) is not None:
                    found[program] = f"{title} {'.'.join(version.split('.')[:2])}".strip()
        return found

    @cached_property
    def tools(self) -> Tools:
        found = self._versions
        missing = tuple(
            f"`{program}`, which {use}, was not found; install it with `apt install {package}`"
            for program, (_, _, use, package) in _PROGRAMS.items()
            if program not in found
        )
        detail = ", ".join(version for program, version in found.items() if program != "vvp")
        runs = {"iverilog", "vvp"} <= found.keys()
        return Tools("iverilog" in found, runs, detail, f"{ice40.PART}, simulated" if runs else None, missing)

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return designs(kernel, sizes)

    def rules(self, designs: Sequence[Design]) -> str:
        lines = [f"MODULES = {' '.join(design.kernel.name for design in designs)}"]
        for design in designs:
            name, clock = design.kernel.name, self._clocks.get(_module(design))
            known = f" -DLW_CLOCK_MHZ={clock:g}" if clock else ""
            lines += [
                f"{name}.o check/{name}.o: {name}.c {name}_bench.h lw_simulator.h",
                f"\t$(CC) $(CFLAGS) -std=gnu11{known} $(DEFINES) -c $< -o $@",
            ]
        return "\n".join([*lines, _SHARED_RULES])

    def explain(self, designs: Sequence[Design]) -> str:
        listed = ", ".join(f"`{design.kernel.name}.v`" for design in designs)
        return _EXPLAINED.format(listed=f"The hardware is in {listed}.", part=ice40.PART)

    def assess(self, trials: Sequence[Trial], deadline: float) -> None:
        for trial in trials:
            cycles = int(trial.notes.get("cycles", 0))
            trial.figures = Figures("simulated", ice40.PART, cycles=cycles, method=_CYCLES)
        if not {"yosys", "nextpnr-ice40"} <= self._versions.keys():
            return
        finalists = Finalists(trials, deadline)

        def work() -> None:
            while taken := finalists.take():
                (trial, seconds), started = taken, time.monotonic()
                found = ice40.synthesise(self.runner, trial.folder, trial.design.kernel.name, seconds)
                self._record(trial, found, cut_short=found.timed_out and seconds < LONGEST_SECONDS)
                finalists.learn(trial, time.monotonic() - started)

        on_every_core([work] * len(os.sched_getaffinity(0)), self.runner)

    def _record(self, trial: Trial, found: ice40.Synthesis, cut_short: bool) -> None:
        assert trial.figures is not None
        if found.area:
            trial.figures = replace(trial.figures, area=found.area, fits=found.fits, method=_METHOD)
        if clock := found.clock_mhz:
            seconds = (trial.figures.cycles or 0) / (1e6 * clock)
            trial.figures = replace(trial.figures, seconds=seconds, clock_mhz=clock)
            self._clocks[_module(trial.design)] = clock
        elif cut_short:
            trial.verdict = replace(trial.verdict, detail="the budget ended before its synthesis did")
        elif found.failure:
            trial.verdict = Verdict("timeout" if found.timed_out else "compile_error", detail=found.failure)


def _module(design: Design) -> str:
    return design.files[f"{design.kernel.name}.v"]
