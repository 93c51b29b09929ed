"""The run-time libraries when a device fails, the emulation's checks, and whole ports."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from gpu_runs import EMULATE, build, disagreements, run, shaped, sizes_of
from kernels_of import APPLICATIONS, kernel_of

from loopwright.backends.gpu.block import Shape

TWO_RESULTS = """
void f(int n, int *restrict sums, int *restrict doubles) {
    for (int i = 0; i < n; i++) sums[i] += 1;
    for (int i = 0; i < n; i++) doubles[i] *= 2;
}
"""
# The second call of the function that FAILING names goes wrong, once an earlier one has done its work.
BREAKING = """
#include <string.h>
#include "lw_opencl.h"
static int broken(const char *name) {
    static int calls;
    return getenv("FAILING") && !strcmp(getenv("FAILING"), name) && ++calls == 2;
}
#define LAUNCH(T) T(cl_command_queue) a, T(cl_kernel) b, T(cl_uint) c, T(size_t *) d, T(size_t *) e, \\
    T(size_t *) f, T(cl_uint) g, T(void *) h, T(void *) i
#define MAP(T) T(cl_command_queue) a, T(cl_mem) b, T(cl_bool) c, T(cl_map_flags) d, T(size_t) e, \\
    T(size_t) f, T(cl_uint) g, T(void *) h, T(void *) i, T(cl_int *) status
#define TYPED(type) type
#define BARE(type)
cl_int __real_clEnqueueNDRangeKernel(LAUNCH(TYPED));
cl_int __wrap_clEnqueueNDRangeKernel(LAUNCH(TYPED)) {
    return broken("launch") ? CL_OUT_OF_RESOURCES : __real_clEnqueueNDRangeKernel(LAUNCH(BARE));
}
void *__real_clEnqueueMapBuffer(MAP(TYPED));
void *__wrap_clEnqueueMapBuffer(MAP(TYPED)) {
    return broken("map") ? *status = CL_MAP_FAILURE, NULL : __real_clEnqueueMapBuffer(MAP(BARE));
}
"""
THREADS = """
#include <pthread.h>
#include <stdlib.h>
int port(int n, int *sums, int *doubles);
static void *work(void *number) {
    int n = 100 * *(int *)number, *sums = calloc(n, 4), *doubles = calloc(n, 4);
    for (int round = 0; round < 50; round++) {
        for (int i = 0; i < n; i++) sums[i] = 0, doubles[i] = n + round;
        if (port(n, sums, doubles)) exit(1);
        for (int i = 0; i < n; i++) if (sums[i] != 1 || doubles[i] != 2 * (n + round)) exit(2);
    }
    return NULL;
}
int main(void) {
    pthread_t threads[3];
    int numbers[3] = {1, 2, 3};
    for (int at = 0; at < 3; at++) pthread_create(threads + at, NULL, work, numbers + at);
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
}
"""


def statuses(lines):
    return [line.partition(": ")[2] for line in lines]


@pytest.fixture(scope="module")
def breakable(tmp_path_factory):
    folder, kernel = tmp_path_factory.mktemp("opencl"), kernel_of(TWO_RESULTS)
    (folder / "breaking.c").write_text(BREAKING)
    cases = [(shaped("opencl", kernel, "port", Shape((4, 1))), sizes_of(kernel, (9,), (30,)))]
    build(
        "opencl", cases, folder, ["breaking.c", "-Wl,--wrap=clEnqueueNDRangeKernel,--wrap=clEnqueueMapBuffer"]
    )
    return folder


@pytest.mark.parametrize("copy", ["0", "1"])
@pytest.mark.parametrize(("failing", "call"), [("launch", "NDRangeKernel"), ("map", "MapBuffer")])
def test_an_opencl_failure_leaves_the_arrays_and_the_next_call_works(breakable, failing, call, copy):
    lines, (error,) = run(breakable, FAILING=failing, LOOPWRIGHT_OPENCL_COPY=copy)

    assert statuses(lines) == ["2 same", "0 same"]
    assert error.startswith(f"port: OpenCL: clEnqueue{call} failed")


def test_an_absent_opencl_device_is_one_line_a_call(breakable):
    lines, errors = run(breakable, LOOPWRIGHT_OPENCL_DEVICE="no such device")

    assert statuses(lines) == ["2 same"] * 2
    assert errors == ["port: OpenCL: no device was found for LOOPWRIGHT_OPENCL_DEVICE"] * 2


def test_threads_may_call_a_port_at_once(breakable):
    (breakable / "threads.c").write_text(THREADS)
    command = ["cc", "threads.c", "port.c", "lw_opencl.c", "-lOpenCL", "-lpthread", "-o", "threads"]
    subprocess.run(command, cwd=breakable, check=True)

    settings = {**os.environ, "POCL_CACHE_DIR": str(breakable / "cache"), "LOOPWRIGHT_OPENCL_COPY": "1"}
    assert subprocess.run(["./threads"], cwd=breakable, env=settings, check=False).returncode == 0


def test_the_emulation_catches_what_a_gpu_might_let_pass(tmp_path):
    kernel = kernel_of(APPLICATIONS / "multiply.c")
    faults = {
        "sound": ("", ""),
        "unsynchronised": ("__syncthreads();\n        /*", "/*"),
        "divergent": ("__syncthreads();", "if (lw_thread != 1) __syncthreads();"),
        "overflowing": ("lw_a_tile1[", "lw_a_tile1[-1 + "),
        "early": (" c[", " c[-1 + "),
    }
    cases = []
    for name, (old, new) in faults.items():
        design = shaped("cuda", kernel, name, Shape((2, 2), (2, 2), True, 4))
        text = (
            design.files[f"{name}.cu"]
            .replace(old, new)
            .replace("float lw_a_tile1[-1 + ", "float lw_a_tile1[")
        )
        cases.append((replace(design, files={**design.files, f"{name}.cu": text}), sizes_of(kernel, (9,))))
    build("cuda", cases, tmp_path, compiler=EMULATE)

    lines, errors = run(tmp_path)

    assert statuses(lines) == ["0 same", "0 DIFFERENT", "2 same", "2 same", "2 same"]
    assert [error.rpartition(": ")[2] for error in errors] == [
        "a block's threads did not all reach the same barrier",
        *["an access was outside its array"] * 2,
    ]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_what_nvcc_builds_agrees_on_a_gpu_and_fails_cleanly_without_one(tmp_path):
    kernel = kernel_of(APPLICATIONS / "threshold.c")
    cases = [(shaped("cuda", kernel, "port", Shape((32, 4), (2, 2))), sizes_of(kernel, (70, 9, 3)))]
    build("cuda", cases, tmp_path, ["--Werror", "all-warnings"], compiler=["nvcc", "--fmad=false"])

    lines, (error,) = run(tmp_path, CUDA_VISIBLE_DEVICES="")

    assert statuses(lines) == ["2 same"]
    assert error.startswith("port: CUDA: cudaGetDevice failed: ")
    assert disagreements(cases, tmp_path) in ([], [*lines, error])


@pytest.mark.parametrize("platform", ["opencl", "cuda"])
def test_a_port_says_what_ran_it_and_its_folder_checks_itself(platform, tmp_path):
    command = [sys.executable, "-m", "loopwright", "port", APPLICATIONS / "dot.c", "--to", platform]
    command += ["--arg", "n=5000", "--budget", "1", "--out", tmp_path / "out", "--json"]
    job = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    settings = {**os.environ, "POCL_CACHE_DIR": str(tmp_path / "cache")}
    checked = subprocess.run(
        ["make", "-s", "-C", tmp_path / "out", "check"],
        capture_output=True,
        text=True,
        env=settings,
        check=False,
    )

    figures = job["loops"][0]["candidates"][0]["figures"]
    emulated = "emulating" in figures["device"]
    assert (figures["basis"], figures["seconds"] is None) == (
        "simulated" if emulated else "measured",
        emulated,
    )
    assert emulated or 0 < figures["kernel_seconds"] <= figures["seconds"]
    assert "PoCL" not in figures["device"] or figures["device"].startswith("CPU")
    assert (checked.returncode, checked.stderr) == (0, "")
    assert "n=5000" in checked.stdout
    assert ("CUDA is emulated" if emulated else "runs on") in checked.stdout
    assert ("in kernels" in checked.stdout) != emulated
