"""The open FPGA flow with the real Icarus, Yosys and nextpnr."""

import os
import shutil
import subprocess
import time

import pytest
from kernels_of import kernel_of, request_of

from loopwright.backends.verilog.circuit import Settings
from loopwright.backends.verilog.designs import design
from loopwright.folders import write_folder
from loopwright.measure.platforms import ice40
from loopwright.measure.platforms.base import Trial
from loopwright.measure.platforms.verilog import Verilog
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.port import port
from loopwright.tuning.observer import Observer

BRIGHTEN = """
void brighten(unsigned char n, const unsigned char *restrict from, unsigned char *restrict to) {
    for (int i = 0; i < n; i++)
        to[i] = from[i] > 200 ? 255 : from[i] + 55;
}
"""
# Four lanes of three arrays of 64 bits take 48 block RAMs.
WIDE = """
void mix(const long *restrict a, const long *restrict b, long *restrict c) {
    for (int i = 0; i < 1024; i++)
        c[i] = a[i] ^ b[i];
}
"""


def make(folder, *targets):
    return subprocess.run(["make", "-s", "-C", folder, *targets], capture_output=True, text=True, check=False)


def test_a_port_has_figures_and_its_folder_simulates_and_synthesises(tmp_path, monkeypatch):
    monkeypatch.setattr(Verilog, "most", 2)
    result = port(request_of(BRIGHTEN, to="verilog", args={"n": 64}, budget=1200), Runner(), Observer())
    write_folder(out := tmp_path / "a folder", result.folder)

    (loop,) = result.loops
    figures = {candidate.schedule: candidate.figures for candidate in loop.candidates}
    plain, unrolled = figures["to(verilog); pipeline"], figures["to(verilog); unroll(4); pipeline"]
    assert plain.cycles - unrolled.cycles in range(46, 49)
    assert (plain.area["block RAMs"], unrolled.area["block RAMs"]) == (2, 8)
    for each in figures.values():
        assert (each.basis, each.fits) == ("simulated", True)
        assert each.seconds == pytest.approx(each.cycles / each.clock_mhz / 1e6)
    best = figures[loop.recommended]
    assert best.seconds == min(plain.seconds, unrolled.seconds)

    checked = make(out, "check", "synth")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "n=64: agrees exactly" in checked.stdout
    assert f"{1e3 * best.seconds:.4g} ms, from {best.cycles} simulated cycles" in checked.stdout
    assert f" {best.area['logic cells']}/" in checked.stdout
    assert f"{best.clock_mhz:.2f} MHz" in checked.stdout
    module = out / "brighten_verilog.v"
    module.write_text(module.read_text().replace("+ 55", "+ 54"))
    assert "DIFFERS" in make(out, "check").stdout


def trials(folder, platform, source, *unrolls):
    kernel, made = kernel_of(source), []
    for unroll in unrolls:
        each = design(kernel, {}, Settings(unroll=unroll))
        files = {**each.files, "Makefile": platform.rules([each])}
        write_folder(own := folder / f"by {unroll}", {name: text.encode() for name, text in files.items()})
        made.append(Trial(each, own, Verdict("verified"), {"cycles": 64 / unroll}))
    return made


def test_a_design_that_does_not_fit_is_marked_and_so_are_larger_ones(tmp_path, monkeypatch):
    platform = Verilog(Runner(), 1)
    small, large = trials(tmp_path, platform, WIDE, 4, 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})

    platform.assess([small, large], time.monotonic())

    assert (small.figures.fits, small.figures.seconds, small.figures.area["block RAMs"]) == (False, None, 48)
    assert (large.figures.fits, large.figures.area, large.figures.cycles) == (False, None, 8)


def test_a_synthesis_that_fails_or_never_ends_is_a_result(tmp_path):
    platform = Verilog(Runner(), 1)
    broken, slow = trials(tmp_path, platform, BRIGHTEN, 1, 2)
    (broken.folder / "kernel_port.v").write_text("module kernel_port (;\n")

    platform.assess([broken], time.monotonic())
    stopped = ice40.synthesise(Runner(), slow.folder, "kernel_port", 0.01)

    assert broken.verdict.status == "compile_error"
    assert broken.verdict.detail.startswith("synthesis failed: syntax error")
    assert (stopped.timed_out, stopped.failure) == (True, "synthesis ran past 0.01 s")


def test_without_yosys_there_are_cycles_alone(tmp_path, monkeypatch):
    for program in ("iverilog", "vvp", "nextpnr-ice40"):
        (tmp_path / program).symlink_to(shutil.which(program))
    platform = Verilog(Runner(), 1)
    (trial,) = trials(tmp_path, platform, BRIGHTEN, 2)
    monkeypatch.setenv("PATH", str(tmp_path))

    platform.assess([trial], time.monotonic() + 600)

    (lack,) = platform.tools.missing
    assert platform.tools.runs
    assert "apt install yosys" in lack
    assert (trial.verdict.status, trial.figures.cycles, trial.figures.seconds) == ("verified", 32, None)
