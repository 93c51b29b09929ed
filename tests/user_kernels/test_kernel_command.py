"""`loopwright kernel`, with OpenCL on PoCL. CUDA is compiled, and run only where there is a GPU."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from forked import run_command

from loopwright.sandbox import Confinement
from loopwright.tuning.jobs.user_kernel import tune_kernel
from loopwright.tuning.observer import Observer
from loopwright.tuning.request import Options, Request
from loopwright.user_kernels.spec import load

HAS_GPU = Path("/dev/nvidiactl").exists()
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
FAULTS = ["wrong", "compile_error", "timeout", "crashed", "launch_failed", "invalid"]
# WORK only wastes time, so the best is plain on any machine.
WASTEFUL = """__kernel void twice(__global float *out, __global const float *in, __local float *unused) {
    volatile float value = in[get_global_id(0)];
    for (int i = 0; i < WORK; i++) value = value;
    out[get_global_id(0)] += 2 * value;
}
"""


def kernel(path, *options, status=0):
    done = run_command("kernel", path, *options, cwd=path.parent)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if "--json" in options else done


def statuses(answer):
    return {each["setting"]: each["status"] for each in answer["settings"]}


@pytest.fixture
def wasteful(spec_file):
    def write(**fields):
        parameters = {"FAULT": "[0]", "GROUP": "[64]", "WORK": "[2000, 500, 0]"}
        path = spec_file("faults_cl", parameters, KernelFile="wasteful.cl", **fields)
        path.write_text(path.read_text().replace("WriteOnly", "ReadWrite"))
        (path.parent / "wasteful.cl").write_text(WASTEFUL)
        return path

    return write


@pytest.mark.parametrize(
    "sample", ["faults_cl", pytest.param("faults_cu", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU"))]
)
def test_each_failure_is_classed_and_the_search_goes_on(spec_file, sample):
    path = spec_file(sample)

    found = statuses(kernel(path, "--mode", "exhaustive", "--json", "--t4", "out.json"))

    assert [found.pop(f"FAULT={number} GROUP=64") for number in range(1, 7)] == FAULTS
    assert len(found) == 3
    assert set(found.values()) <= {"verified", "slower"}
    results = json.loads((path.parent / "out.json").read_text())["results"]
    assert [each["invalidity"] for each in results] == [
        *("correct", "correct", "correctness", "compile", "timeout", "runtime", "runtime", "constraints"),
        "correct",
    ]
    assert [bool(each["times"]["runtimes"]) for each in results] == [each["correctness"] for each in results]


def test_the_winner_is_confirmed_written_and_remembered(wasteful):
    path = wasteful()
    assert "there are none" in kernel(path, "--mode", "static", status=2).stderr

    answer = kernel(path, "--json", "--header", "best.h", "--t4", "out.json")

    assert answer["flags"] == "-DFAULT=0 -DGROUP=64 -DWORK=0"
    assert (path.parent / "best.h").read_text() == "#define FAULT 0\n#define GROUP 64\n#define WORK 0\n"
    assert 2 < answer["interval"][0] <= answer["speedup"] <= answer["interval"][1]
    smaller = wasteful(GlobalSize={"X": "1024"})
    for source in ([], ["--fresh", "--history", "out.json"]):
        predicted = kernel(smaller, "--mode", "static", "--json", *source)
        assert (predicted["flags"], predicted["speedup"]) == (answer["flags"], None)
    shown = kernel(smaller, "--mode", "dynamic", "--top-k", "1").stdout
    assert "Settings: 2 timed." in shown
    assert "-DWORK=0" in shown
    (path.parent / "wasteful.cl").write_text(WASTEFUL.replace("2 *", "3 *"))
    assert "there are none" in kernel(path, "--mode", "static", status=2).stderr


def test_a_reference_in_the_spec_decides_what_is_right(wasteful):
    path = wasteful(
        ReferenceArguments=[{"TargetName": "out", "FillType": "BinaryRaw", "DataSource": "out.bin"}]
    )
    document = json.loads(path.read_text())
    document["KernelSpecification"]["Arguments"][1] |= {"FillType": "Generator", "DataSource": "i"}
    path.write_text(json.dumps(document | {"Budget": [{"Type": "ConfigurationCount", "BudgetValue": 2}]}))

    np.arange(0, 8192, 2, np.float32).tofile(path.parent / "out.bin")
    assert [each["speedup"] > 0 for each in kernel(path, "--json")["settings"]] == [True, True]

    np.arange(4096, dtype=np.float32).tofile(path.parent / "out.bin")
    assert "(WORK=2000) fails: out[1] is 2.0, not 1.0" in kernel(path, status=2).stderr


def test_a_job_resumes_without_measuring_a_setting_again(wasteful):
    class Rows(Observer, list):
        measured = list.append

    path, first, second = wasteful(), Rows(), Rows()
    request = Request(b"", path.name, path.parent, path.parent, Options(), confinement=Confinement())
    tune_kernel(load(path), request, first)

    answer = tune_kernel(load(path), request, second, recorded=[row for row in first if not row.confirmation])

    assert answer.result.loops[0].recommended == "WORK=0"
    assert "WORK=2000" in {row.schedule for row in first} - {row.schedule for row in second}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("+= 2 * value", "+= 0", "nothing can be checked"),
        (", __local float *unused", "", "the kernel takes 2 arguments, and the spec gives 3"),
        ("__kernel", '#include "{outside}"\n__kernel', "outside.h"),
    ],
)
def test_a_default_that_cannot_give_a_reference_ends_the_job(wasteful, tmp_path, old, new, reason):
    path = wasteful()
    (tmp_path / "outside.h").touch()
    (path.parent / "wasteful.cl").write_text(
        WASTEFUL.replace(old, new.format(outside=tmp_path / "outside.h"))
    )

    assert reason in kernel(path, status=2).stderr


@pytest.mark.parametrize("name", ["spec.json", "filter.cu", "filter.h"])
def test_no_output_replaces_an_input(spec_file, name):
    assert "also reads or writes it" in kernel(spec_file("filter"), "--header", name, status=2).stderr


@needs_nvcc
def test_cuda_is_compiled_and_is_timed_only_on_a_gpu(spec_file):
    parameters = {"BLOCK_X": "[16]", "BLOCK_Y": "[16]", "COLUMNS": "[1]", "ROWS": "[1]"}
    path = spec_file("filter", parameters | {"SIDE": {"Type": "string", "Values": "['9', 'oops']"}})
    (path.parent / "filter.h").write_text("")

    answer = kernel(path, "--json")

    found = statuses(answer)
    assert found["STAGED=0 SIDE=oops"] == found["STAGED=1 SIDE=oops"] == "compile_error"
    if HAS_GPU:
        assert answer["speedup"] >= 1
    else:
        assert found["STAGED=0 SIDE=9"] == found["STAGED=1 SIDE=9"] == "untested"
        assert (answer["speedup"], answer["best"]) == (None, None)
