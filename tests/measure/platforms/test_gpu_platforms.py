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
from loopwright.measure.platforms.cuda import CUDA
from loopwright.measure.platforms.opencl import OpenCL
from loopwright.measure.verdict import Figures
from loopwright.sandbox import Runner
from loopwright.tuning.candidates.ports.designs import design_cost
from loopwright.tuning.result import Measurement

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
#define READ(T) T(cl_command_queue) a, T(cl_mem) b, T(cl_bool) c, T(size_t) d, T(size_t) e, T(void *) f, \\
    T(cl_uint) g, T(void *) h, T(void *) i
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
cl_int __real_clEnqueueReadBuffer(READ(TYPED));
cl_int __wrap_clEnqueueReadBuffer(READ(TYPED)) {
    return broken("read") ? CL_OUT_OF_RESOURCES : __real_clEnqueueReadBuffer(READ(BARE));
}
"""
ONE_CALL = """
float a[4000], b[4000];
__attribute__((noinline)) void scale(int n) { for (int i = 0; i < n; i++) b[i] = 2 * a[i]; }
int main(int count, char **words) { scale(3999 + count); return b[7] != 0; }
"""
# Another thread's elements are played by pages that cannot be written.
READ_ONLY_GAPS = """
#include <stdio.h>
#include <sys/mman.h>
int port(int n, int *a);
int main(void) {
    int *a = mmap(NULL, 1 << 18, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 3; i++) mprotect(a + 16384 * i, 4, PROT_READ | PROT_WRITE);
    int status = port(3, a);
    printf("%d %d %d %d\\n", status, a[0], a[16384], a[32768]);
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
    wrapped = (f"-Wl,--wrap=clEnqueue{call}" for call in ("NDRangeKernel", "MapBuffer", "ReadBuffer"))
    build("opencl", cases, folder, ["breaking.c", *wrapped])
    return folder


@pytest.mark.parametrize(
    ("failing", "copy", "call"),
    [
        ("launch", "0", "clEnqueueNDRangeKernel"),
        ("launch", "1", "clEnqueueNDRangeKernel"),
        ("map", "0", "clEnqueueMapBuffer"),
        ("map", "1", "a transfer"),
        ("read", "1", "a transfer"),  # the first array's results have already reached the caller
    ],
)
def test_an_opencl_failure_leaves_the_arrays_and_the_next_call_works(breakable, failing, call, copy):
    lines, (error,) = run(breakable, FAILING=failing, LOOPWRIGHT_OPENCL_COPY=copy)

    assert statuses(lines) == ["2 same", "0 same"]
    assert error.startswith(f"port: OpenCL: {call} failed")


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
        "unsynchronised": ("__syncthreads();", ""),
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
    assert ("in its shape for GPUs, n=5000, sum=0: agrees" in checked.stdout) == ("PoCL" in figures["device"])
    assert ("in kernels" in checked.stdout) != emulated


def test_starting_the_device_counts_against_a_program_that_calls_its_loop_once(tmp_path):
    (tmp_path / "once.c").write_text(ONE_CALL)
    command = [sys.executable, "-m", "loopwright", "port", "once.c", "--to", "opencl", "--function", "scale"]
    command += ["--budget", "1", "--out", "out", "--json"]
    settings = {**os.environ, "LOOPWRIGHT_OPENCL_COPY": "1"}
    job = json.loads(
        subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, check=True).stdout
    )

    (loop,) = job["loops"]
    assert job["speedup"] < loop["speedup"]
    readme = (tmp_path / "out" / "README.md").read_text().split("\n\n")[1].replace("\n", " ")
    assert readme.endswith("keep the original.")
    assert readme.endswith(job["notes"][-1])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_a_port_that_is_built_for_one_gpu_also_holds_ptx_for_others(tmp_path):
    design = shaped("cuda", kernel_of(TWO_RESULTS), "port", Shape((4, 1)))
    for name, text in {**design.files, "Makefile": CUDA(Runner(), 1).rules([design])}.items():
        (tmp_path / name).write_text(text)

    subprocess.run(
        ["make", "-s", "CUDA_ARCH=-gencode arch=compute_90,code=sm_90", "NVCC=nvcc --keep", "port.o"],
        cwd=tmp_path,
        check=True,
    )

    assert (tmp_path / "port.o").stat().st_size
    assert len(list(tmp_path.glob("*.ptx"))) == 2
    assert len(list(tmp_path.glob("*.cubin"))) == 1


def test_designs_are_ranked_by_their_kernels_and_not_by_the_noise_of_their_transfers():
    def timed(speedup, kernel_seconds):
        figures = Figures(
            "measured", "GPU", 1 / speedup, kernel_seconds, steady_seconds=kernel_seconds + 0.02
        )
        return Measurement("f", 1, "i", "to(cuda)", "verified", None, speedup, figures=figures)

    lucky, quick = timed(12.4, 5e-4), timed(12.0, 2.6e-4)

    assert min([lucky, quick], key=design_cost) is quick


@pytest.mark.parametrize("language", ["opencl", "cuda"])
def test_a_port_stores_to_no_element_that_the_loop_leaves_alone(language, tmp_path):
    kernel = kernel_of("void f(int n, int *a) { for (int i = 0; i < n; i++) a[16384 * i] += i + 1; }")
    build(language, [(shaped(language, kernel, "port", Shape((4, 1))), [])], tmp_path)
    (tmp_path / "gaps.c").write_text(READ_ONLY_GAPS)
    sources = ["port.c", "lw_opencl.c", "-lOpenCL"] if language == "opencl" else ["all.o", "-lstdc++"]
    subprocess.run(["cc", "gaps.c", *sources, "-fsanitize=bounds", "-o", "driver"], cwd=tmp_path, check=True)

    assert run(tmp_path, LOOPWRIGHT_OPENCL_COPY="1") == (["0 1 2 3"], [])


# It says that the device is a GPU, and prints each launch's threads to a block.
POSING_AS_GPU = """
#include <stdio.h>
#include "lw_opencl.h"
cl_int __real_clGetDeviceInfo(cl_device_id, cl_device_info, size_t, void *, size_t *);
cl_int __wrap_clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void *to, size_t *got) {
    cl_int status = __real_clGetDeviceInfo(device, what, size, to, got);
    if (what == CL_DEVICE_TYPE && getenv("POSING")) *(cl_device_type *)to = CL_DEVICE_TYPE_GPU;
    return status;
}
#define LAUNCH(T) T(void *) a, T(void *) b, T(cl_uint) c, T(void *) d, T(void *) e, T(size_t *) block, \\
    T(cl_uint) g, T(void *) h, T(void *) i
#define TYPED(type) type
#define BARE(type)
cl_int __real_clEnqueueNDRangeKernel(LAUNCH(TYPED));
cl_int __wrap_clEnqueueNDRangeKernel(LAUNCH(TYPED)) {
    fprintf(stderr, "%zu\\n", block[0] * block[1]);
    return __real_clEnqueueNDRangeKernel(LAUNCH(BARE));
}
"""


def test_an_opencl_port_that_was_tuned_on_a_cpu_takes_a_gpus_shape_on_one(tmp_path):
    kernel, platform = kernel_of(APPLICATIONS / "convolve.c", "port"), OpenCL(Runner(), 1)
    if not platform.tools.device.startswith("CPU"):
        pytest.skip("OpenCL runs on a GPU here")
    design = next(iter(platform.designs(kernel, dict.fromkeys(kernel.scalars, 2000))))
    (tmp_path / "posing.c").write_text(POSING_AS_GPU)
    wrapped = (f"-Wl,--wrap={call}" for call in ("clGetDeviceInfo", "clEnqueueNDRangeKernel"))
    build("opencl", [(design, sizes_of(kernel, (37, 52)))], tmp_path, ["posing.c", *wrapped])

    (on_cpu, (few,)), (on_gpu, (many,)) = run(tmp_path), run(tmp_path, POSING="1")

    assert statuses(on_cpu + on_gpu) == ["0 same"] * 2
    assert int(few) == 1
    assert int(many) >= 64
