"""The adapters, against stand-ins for Vitis HLS and Bambu whose reports follow the documented formats."""

import os
import subprocess
import time

import pytest
from kernels_of import APPLICATIONS, kernel_of, request_of

from loopwright.folders import write_folder
from loopwright.measure.platforms.base import Trial
from loopwright.measure.platforms.hls import HLS
from loopwright.measure.verdict import Verdict
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.port import port
from loopwright.tuning.observer import Observer

VITIS = """\
case "$1" in -version|--version) echo "stand-in v2099.1 (64-bit)"; exit;; esac
for script; do :; done
test "$*" = "%(arguments)s $script" && test -f "$(sed -n 's/^add_files //p' "$script")" || exit 9
report="$(sed -n 's/^open_project -reset //p' "$script")/solution/syn/report"
mkdir -p "$report"
cat > "$report/csynth.xml" <<END
<profile><PerformanceEstimates>
  <SummaryOfTimingAnalysis>
    <unit>ns</unit><EstimatedClockPeriod>8.000</EstimatedClockPeriod>
  </SummaryOfTimingAnalysis>
  <SummaryOfOverallLatency>
    <Average-caseLatency>%(latency)s</Average-caseLatency><Worst-caseLatency>undef</Worst-caseLatency>
  </SummaryOfOverallLatency>
</PerformanceEstimates><AreaEstimates>
  <Resources><BRAM_18K>3</BRAM_18K><DSP>%(dsps)s</DSP><LUT>900</LUT></Resources>
  <AvailableResources><BRAM_18K>280</BRAM_18K><DSP>220</DSP><LUT>53200</LUT></AvailableResources>
</AreaEstimates></profile>
END
"""
USUAL = {"arguments": "-f", "latency": 5000, "dsps": 7}
# It builds and runs the test bench, as the real one does, and has the defaults of release 2024.03.
BAMBU = """\
test "$1" = --version && { echo "Version: stand-in 2099.10"; exit; }
test "$1" = --help && { printf '    %s\\n' I386_GCC49 I386_CLANG7 I386_CLANG13 I386_CLANGVVD; exit; }
cc=gcc standard=gnu90
for word; do case "$word" in --compiler=I386_CLANG13) cc=clang;; --std=*) standard=${word#*=};; esac; done
test "$cc" = clang || { echo "error: the pragmas are ignored"; exit 9; }
$cc -std=$standard -D__BAMBU__ -pedantic -Wall -Wextra -Werror "$1" "${3#--generate-tb=}" -o bench || exit 9
./bench || exit 9
for function in helper:140.5:10 "${2#--top-fname=}:125:4321.4"; do
    IFS=: read -r name clock area <<END
$function
END
    echo "    Estimated max frequency (MHz): $clock"
    echo "    Total estimated area: $area"
    echo "    Estimated number of DSPs: 2"
    echo "  Total number of flip-flops in function $name: 640"
done
echo '<bambu_results><CYCLES value="2500"/></bambu_results>' > bambu_results_0.xml
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Real synthesis tools are hidden, wherever they are."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)

    for name in ("vitis_hls", "vitis-run", "bambu", "verilator"):
        write(name, "exit 127")
    return write


@pytest.fixture(scope="module")
def kernel():
    return kernel_of(APPLICATIONS / "sobel.c")


def assessed(kernel, folder, seconds=600):
    platform, trials = HLS(Runner(), 1), []
    for at, design in enumerate(platform.designs(kernel, dict.fromkeys(kernel.scalars, 50))):
        files = {**design.files, "Makefile": platform.rules([design])}
        write_folder(folder / str(at), {name: text.encode() for name, text in files.items()})
        trials.append(Trial(design, folder / str(at), Verdict("verified")))
    platform.assess(trials, time.monotonic() + seconds)
    return platform.tools, trials


@pytest.mark.parametrize(
    ("program", "changes"),
    [("vitis_hls", {}), ("vitis-run", {"arguments": "--mode hls --tcl"})],
)
def test_figures_come_from_the_report_of_vitis(tmp_path, install, kernel, program, changes):
    install(program, VITIS % (USUAL | changes))

    tools, (trial, *_) = assessed(kernel, tmp_path)

    assert (tools.detail, tools.missing) == ("C simulation, Vitis HLS 2099.1", ())
    figures = trial.figures
    assert (figures.basis, figures.cycles, figures.clock_mhz, figures.fits) == ("estimated", 5000, 125, True)
    assert (figures.seconds, figures.area) == (pytest.approx(4e-5), {"BRAM_18K": 3, "DSP": 7, "LUT": 900})
    assert figures.method == "cycles, clock and area estimated by Vitis HLS 2099.1"


def test_a_design_too_large_is_marked_and_an_unknown_latency_is_the_models(tmp_path, install, kernel):
    install("vitis_hls", VITIS % (USUAL | {"latency": "undef", "dsps": 221}))

    trial = assessed(kernel, tmp_path)[1][0]

    assert (trial.figures.fits, trial.figures.cycles) == (False, trial.design.settings.estimate.cycles)
    assert "gave no latency" in trial.figures.method


def test_figures_come_from_the_results_and_log_of_bambu(tmp_path, install, kernel):
    install("bambu", BAMBU)
    assert "Verilator" in HLS(Runner(), 1).tools.missing[0]
    install("verilator", "echo Verilator 5.006")

    _, (first, *others) = assessed(kernel, tmp_path, seconds=0)

    assert (first.figures.basis, first.figures.cycles, first.figures.clock_mhz) == ("simulated", 2500, 125)
    assert (first.figures.area, first.figures.fits) == ({"area units": 4321, "DSP": 2, "FF": 640}, None)
    assert others
    assert all(
        each.figures.seconds is None and "no time to run Bambu" in each.figures.method for each in others
    )


def test_bambu_runs_from_an_unpacked_appimage(tmp_path, install, kernel):
    image = tmp_path / "squashfs-root"
    (image / "usr/bin").mkdir(parents=True)
    (image / "AppRun").touch()
    needs = f'test "$APPDIR" = {image} && test "${{LD_LIBRARY_PATH%%:*}}" = {image}/usr/lib || exit 127\n'
    install("bambu", needs + BAMBU)
    (tmp_path / "bin/bambu").rename(image / "usr/bin/bambu")
    (tmp_path / "bin/bambu").symlink_to(image / "usr/bin/bambu")
    install("verilator", "echo Verilator 5.006")

    tools, (first, *_) = assessed(kernel, tmp_path, seconds=0)

    assert (tools.detail, first.figures.cycles) == ("C simulation, Bambu 2099.10", 2500)


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("echo 'ERROR: [HLS 0-0] no licence'; exit 1", "failed: ERROR: [HLS 0-0] no licence"),
        ("echo 'ERROR: [HLS 0-0] no such part'", "failed: ERROR: [HLS 0-0] no such part"),
        ("exit 3", "failed: it exited with status"),
        ("true", "it left no csynth.xml"),
        ("d=kernel_port_vitis/solution/syn/report; mkdir -p $d; echo '<pro' > $d/csynth.xml", "is not XML"),
        ("d=kernel_port_vitis/solution/syn/report; mkdir -p $d; echo '<a/>' > $d/csynth.xml", "no clock"),
    ],
)
def test_a_failed_synthesis_is_a_verdict(tmp_path, install, kernel, script, detail):
    install("vitis_hls", f'test "$1" = -version && exit\n{script}')

    _, trials = assessed(kernel, tmp_path)

    assert {(trial.verdict.status, trial.figures) for trial in trials} == {("compile_error", None)}
    assert detail in trials[0].verdict.detail


def test_without_a_tool_a_port_is_checked_as_c_and_says_that_it_is_estimated(tmp_path, install):
    result = port(
        request_of(APPLICATIONS / "convolve.c", to="hls", cflags="-O1", budget=600), Runner(), Observer()
    )
    write_folder(out := tmp_path / "out", result.folder)

    (loop,) = result.loops
    assert {each.status for each in loop.candidates} == {"verified"}
    assert {each.figures.basis for each in loop.candidates} == {"estimated"}
    assert "Loopwright's own rough model" in loop.candidates[0].figures.method
    assert result.speedup is None
    assert any("neither Vitis HLS nor Bambu" in note for note in result.notes)
    install("vitis_hls", VITIS % USUAL)
    made = subprocess.run(
        ["make", "-s", "-C", out, "check", "vitis"], capture_output=True, text=True, check=False
    )
    assert (made.returncode, made.stdout.count("agrees exactly") > 1) == (0, True), made.stdout + made.stderr
    assert (out / "convolve_hls_vitis/solution/syn/report/csynth.xml").exists()
