"""What only a GPU makes the tuner do, simulated: with a stand-in for NVIDIA's driver, and on PoCL."""

import json
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from loopwright.sandbox import Confinement, toolchain_grants
from loopwright.tuning.jobs.user_kernel import tune_kernel
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request
from loopwright.user_kernels.runner import KernelRunner
from loopwright.user_kernels.spec import load


@dataclass(frozen=True)
class WithLibraries(Confinement):
    def sandbox(self, folder, readable):
        sandbox = super().sandbox(folder, readable)
        sandbox.grant(
            replace(toolchain_grants(self.tool_folders), libraries=tuple(map(str, self.tool_folders)))
        )
        return sandbox


def tune(path, confinement):
    request = Request(b"", path.name, path.parent, path.parent, Options(budget=600), confinement=confinement)
    (report,) = tune_kernel(load(path), request, Observer()).result.loops
    return report, {each.schedule: each.status for each in report.candidates}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_cuda_fills_constants_classes_failures_and_times_by_events(spec_file, tmp_path, monkeypatch):
    (driver := tmp_path / "driver").mkdir()
    source = Path(__file__).with_name("stand_in_driver.c")
    build = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", source, "-o", driver / "libcuda.so.1"]
    subprocess.run(build, check=True)
    monkeypatch.setattr("loopwright.user_kernels.bench._KEPT_BUILDS", 1)  # so the winner is built again
    path = spec_file("faults_cu", {"FAULT": "range(7)"})
    document = json.loads(path.read_text())
    factor = {"Name": "factor", "Type": "float", "MemoryType": "Symbol", "Size": 1, "FillValue": 2}
    document["KernelSpecification"]["Arguments"].insert(1, factor)
    path.write_text(json.dumps(document))

    report, statuses = tune(path, WithLibraries(tool_folders=(driver,)))

    classes = [statuses[f"FAULT={number} GROUP=64"] for number in range(7)]
    assert classes == ["verified", "wrong", "compile_error", "timeout", "crashed", "launch_failed", "invalid"]
    assert (report.recommended, report.speedup, report.seconds) == ("FAULT=0 GROUP=128", 2, 250e-6)


def test_opencl_is_compiled_in_one_process_and_run_in_another(spec_file, monkeypatch):
    opened = KernelRunner.open
    monkeypatch.setattr(KernelRunner, "open", lambda runner: replace(opened(runner), is_processor=False))

    report, statuses = tune(spec_file("faults_cl", {"FAULT": "range(3)", "GROUP": "[64]"}), Confinement())

    assert statuses == {"FAULT=0": "verified", "FAULT=1": "wrong", "FAULT=2": "compile_error"}
    assert (report.recommended, report.speedup) == (None, 1.0)
