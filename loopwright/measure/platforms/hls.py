"""C for high-level synthesis. It is checked as C, and priced by Vitis HLS, by Bambu, or else by a model."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from loopwright.backends.design import Design
from loopwright.backends.hls.code import top_name
from loopwright.backends.hls.companions import PERIOD_NS
from loopwright.backends.hls.designs import Priced, designs
from loopwright.backends.hls.estimate import CLOCK_MHZ, DEVICE
from loopwright.ir.kernel import Kernel
from loopwright.ir.poly import Symbol
from loopwright.measure.platforms.base import Platform, Tools, Trial
from loopwright.measure.platforms.hls_reports import Unreadable, bambu_report, vitis_report
from loopwright.measure.verdict import Figures, Status, Verdict
from loopwright.sandbox import Limits, Outcome

_SYNTHESIS_SECONDS = 900.0
_FIRST_TRIES = 3  # designs that may be synthesised past the deadline, until one succeeds
_MODEL = "by Loopwright's own rough model, which has not been checked against a synthesis tool"
_NO_TOOL = (
    "neither Vitis HLS nor Bambu was found, so cycles and area are only estimated; put vitis_hls or vitis-run"
    " (from AMD), or bambu (github.com/ferrandi/PandA-bambu) and verilator, on the PATH; for a worker,"
    " unpack Bambu's AppImage under /opt, since the sandbox cannot mount it"
)
_NO_SIMULATOR = "Bambu needs Verilator to count cycles, so they are only estimated; apt-get install verilator"
_SETTINGS = f"""\
# Newer releases of Vitis have only vitis-run. The part and the clock are in the Tcl scripts.
VITIS = $(if $(shell command -v vitis_hls),vitis_hls -f,vitis-run --mode hls --tcl)
# From an unpacked AppImage, Bambu finds its compilers through APPDIR, and needs the image's libraries.
BAMBU_ROOT = $(patsubst %/usr/bin/bambu,%,$(realpath $(shell command -v bambu)))
BAMBU_IMAGE = APPDIR='$(BAMBU_ROOT)' PATH='$(BAMBU_ROOT)/usr/bin':"$$PATH" \\
    LD_LIBRARY_PATH='$(BAMBU_ROOT)/usr/lib:$(BAMBU_ROOT)/lib/x86_64-linux-gnu'
BAMBU = $(if $(wildcard $(BAMBU_ROOT)/AppRun),$(BAMBU_IMAGE)) bambu
# Its default front end may be gcc 4.9, which assumes C90. Only its clang front ends read `#pragma HLS`.
BAMBU_CLANG = $(lastword $(shell $(BAMBU) --help | grep -o 'I386_CLANG[0-9][0-9]*' | sort -V))
BAMBU_FLAGS = $(addprefix --compiler=,$(BAMBU_CLANG)) --std=gnu11 -O2 -m64 -lm \\
    --device-name=xc7z020,-1,clg484,VVD --clock-period={PERIOD_NS:g} --simulate --simulator=VERILATOR
.PHONY: vitis bambu bambu-version clean-synthesis
bambu-version:
\t$(BAMBU) --version
clean: clean-synthesis
"""
_RULES = """
{name}.o check/{name}.o: {name}.c
\t$(CC) $(CFLAGS) $(DEFINES) -c $< -o $@
{top}.o check/{top}.o: {top}.c
\t$(CC) $(CFLAGS) $(DEFINES) -c $< -o $@
.PHONY: vitis-{name} bambu-{name}
vitis: vitis-{name}
vitis-{name}:
\t$(VITIS) {name}.tcl
bambu: bambu-{name}
bambu-{name}:
\trm -rf {name}_bambu && mkdir {name}_bambu
\tcd {name}_bambu && {{ $(BAMBU) ../{top}.c --top-fname={top} --generate-tb=../{name}_bench.c \\
\t    $(BAMBU_FLAGS) > bambu.log 2>&1; status=$$?; cat bambu.log; exit $$status; }}
"""
_EXPLANATION = """\
Synthesise the function in {tops}.

`make check` is a C simulation: it compiles that same file with the C compiler, so it shows that the results
are right, and nothing of the hardware's speed. The call in your function also runs it as C, until you put
your board's driver in its place.

    make vitis    # synthesises with Vitis HLS, into NAME_vitis/
    make bambu    # synthesises with Bambu and counts cycles with Verilator, into NAME_bambu/

These two targets were written from the tools' documentation and source, and Loopwright's tests have never run
them against the real programs. A tool's floating-point units may round differently from C's.
"""


@dataclass(frozen=True, slots=True)
class _Synthesiser:
    name: str
    asking: tuple[str, ...]  # for its version
    making: tuple[str, ...]  # the arguments of make that run it
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


_BAMBU = _Synthesiser("Bambu", ("make", "-s", "bambu-version"), ("bambu",))
_SYNTHESISERS = (
    _Synthesiser("Vitis HLS", ("vitis_hls", "-version"), ("vitis", "VITIS=vitis_hls -f")),
    _Synthesiser("Vitis HLS", ("vitis-run", "--version"), ("vitis", "VITIS=vitis-run --mode hls --tcl")),
    _BAMBU,
)


class HLS(Platform):
    name, timed = "hls", False
    work = 1e6  # Bambu simulates every cycle of a call

    def _version(self, command: Sequence[str]) -> str | None:
        with self.runner.scratch() as folder:
            (folder / "Makefile").write_text(_SETTINGS)
            return self.version_of(command, folder)

    @cached_property
    def _found(self) -> _Synthesiser | str:
        """The first synthesis tool that works, or else a sentence on what is missing."""
        for each in _SYNTHESISERS:
            if (version := self._version(each.asking)) is not None:
                lame = each is _BAMBU and self._version(["verilator", "--version"]) is None
                return _NO_SIMULATOR if lame else replace(each, version=version)
        return _NO_TOOL

    @cached_property
    def tools(self) -> Tools:
        found, device = self._found, "CPU, as a C simulation"
        if isinstance(found, str):
            return Tools(True, True, "C simulation", device, (found,))
        return Tools(True, True, f"C simulation, {found}", device)

    def designs(self, kernel: Kernel, sizes: Mapping[Symbol, int]) -> Iterable[Design]:
        return designs(kernel, sizes)

    def rules(self, designs: Sequence[Design]) -> str:
        kernels = [design.kernel for design in designs]
        made = " ".join(f"{kernel.name}_{tool}" for kernel in kernels for tool in ("vitis", "bambu"))
        own = "".join(_RULES.format(name=kernel.name, top=top_name(kernel)) for kernel in kernels)
        return f"{_SETTINGS}clean-synthesis:\n\trm -rf {made} vitis_hls.log\n{own}"

    def explain(self, designs: Sequence[Design]) -> str:
        tops = " and ".join(f"`{top_name(design.kernel)}.c`" for design in designs)
        return _EXPLANATION.format(tops=tops)

    def assess(self, trials: Sequence[Trial], deadline: float) -> None:
        tool, succeeded = self._found, False
        for trial in trials:
            trial.figures = _modelled(trial.design)
        if isinstance(tool, str):
            return
        for at, trial in enumerate(sorted(trials, key=_promise)):
            owed = not succeeded and at < _FIRST_TRIES
            seconds = _SYNTHESIS_SECONDS if owed else min(deadline - time.monotonic(), _SYNTHESIS_SECONDS)
            if seconds > 0 and self._synthesise(tool, trial, seconds):
                succeeded = succeeded or bool(trial.figures and trial.figures.fits is not False)
            else:
                # Without a time it ranks last, since the model's do not compare with a tool's.
                method = f"there was no time to run {tool}, so cycles and area are {_MODEL}"
                trial.figures = replace(_modelled(trial.design), seconds=None, clock_mhz=None, method=method)

    def _synthesise(self, tool: _Synthesiser, trial: Trial, seconds: float) -> bool:
        """Gives a trial the tool's figures, or a failure. Returns False if the budget stopped the tool."""
        settings = {"MAKEFLAGS": "", "TMPDIR": str(trial.folder)}
        command, limits = ["make", "-s", *tool.making], Limits(seconds, output_bytes=1 << 26)
        outcome = self.runner.run(command, cwd=trial.folder, limits=limits, env=settings)
        if outcome.status == "timeout" and seconds < _SYNTHESIS_SECONDS:
            return False
        try:
            if outcome.status != "ok":
                raise Unreadable(f"it {outcome.describe()}")
            trial.figures = _read_figures(tool, trial)
        except Unreadable as failure:
            detail = f"synthesis with {tool} failed: {_complaint(outcome, str(failure))}"
            status: Status = "timeout" if outcome.status == "timeout" else "compile_error"
            trial.verdict, trial.figures = Verdict(status, detail=detail), None
        return True


def _promise(trial: Trial) -> tuple[bool, int]:
    figures = _modelled(trial.design)
    return not figures.fits, figures.cycles or 0


def _modelled(design: Design) -> Figures:
    assert isinstance(design.settings, Priced)
    found, method = design.settings.estimate, f"cycles and area {_MODEL}; the clock is assumed"
    seconds = found.cycles / CLOCK_MHZ / 1e6
    return Figures(
        "estimated", DEVICE, seconds, None, found.cycles, CLOCK_MHZ, found.area, found.share <= 1, method
    )


def _read_figures(tool: _Synthesiser, trial: Trial) -> Figures:
    figures, made = _modelled(trial.design), trial.folder / f"{trial.design.kernel.name}_{tool.making[0]}"
    if tool.name == _BAMBU.name:
        report = bambu_report(made)
        method = f"cycles simulated by Verilator; clock and area estimated by {tool}"
        figures = replace(figures, basis="simulated")
    else:
        report, method = vitis_report(made), f"cycles, clock and area estimated by {tool}"
    if report.cycles is None:
        method = f"clock and area estimated by {tool}, which gave no latency; cycles {_MODEL}"
    cycles = report.cycles or figures.cycles or 0
    figures = replace(figures, seconds=cycles / report.clock_mhz / 1e6, cycles=cycles, method=method)
    return replace(figures, clock_mhz=report.clock_mhz, area=report.area, fits=report.fits)


def _complaint(outcome: Outcome, otherwise: str) -> str:
    """The tool's first error. Vitis may print one and still exit with 0."""
    lines = (outcome.stdout + outcome.stderr).decode(errors="replace").splitlines()
    errors = (line.strip()[:300] for line in lines if re.search(r"\b(ERROR:|error:|error ->)", line))
    return next(errors, otherwise)
