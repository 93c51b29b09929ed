"""The entry point for arrays on the device: on a GPU where there is one, and otherwise emulated."""

import json
import os
import subprocess

from gpu_runs import EMULATE, WARNINGS, shaped
from kernels_of import kernel_of

from loopwright.backends.gpu.block import Shape
from loopwright.measure.platforms.cuda import CUDA
from loopwright.measure.platforms.opencl import OpenCL
from loopwright.sandbox import Runner

# It starts within its arrays, has a sum that outlives a launch, and lets the host decide an `if`.
SOURCE = """
void f(int n, const int *from, int *to) {
    for (int round = 0; round < 3; round++) {
        int sum = 0;
        for (int i = 5; i < n; i++) sum += to[i] & 1;
        if (sum & 1)
            for (int i = 5; i < n; i++) to[i] += from[i - 1] + sum;
    }
}
"""
CALLER = """
#include "port_on_device.h"
#include "port.cu"
#define N 1000
int main() {
    static int from[N], to[N], expected[N];
    for (int i = 0; i < N; i++) from[i] = i % 7, to[i] = expected[i] = i == 9;
    int *a, *b;
    cudaStream_t stream = NULL;
#ifdef __CUDACC__
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
#endif
    cudaMalloc((void **)&a, sizeof from), cudaMalloc((void **)&b, sizeof to);
    cudaMemcpyAsync(a, from, sizeof from, cudaMemcpyHostToDevice, stream);
    cudaMemcpyAsync(b, to, sizeof to, cudaMemcpyHostToDevice, stream);
    printf("%d ", port_on_device(N, b, a, stream));
    printf("%d ", port_on_device(N, b, b + 1, stream));
    printf("%d ", port_on_device(-4, b, a, stream));
    f(N, from, expected);
    cudaMemcpyAsync(to, b, sizeof to, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    printf("%d %d", !memcmp(to, expected, sizeof to), to[N - 1] > 0);
}
"""
# Each of more contexts than are remembered has a queue that is out of order, and both arrays in one buffer.
OPENCL_CALLER = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>
#include "port_on_device.h"
#define N 1001
int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    cl_mem earlier = NULL;
    clGetPlatformIDs(1, &platform, NULL), clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    for (int turn = 0; turn < 10; turn++) {
        static int both[2 * N + 3], expected[2 * N + 3];
        for (int i = 0; i < 2 * N + 3; i++) both[i] = expected[i] = i < N + 3 ? i % 7 : i == N + 12;
        cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
        cl_command_queue queue = clCreateCommandQueue(context, device, turn % 2, NULL);
        cl_mem all = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof both, NULL, NULL);
        cl_buffer_region region = {2048, 4 * N};
        cl_mem part = clCreateSubBuffer(all, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
        clEnqueueWriteBuffer(queue, all, CL_FALSE, 0, sizeof both, both, 0, NULL, NULL);
        printf("%d", port_on_device(N, all, N + 3, all, 3, queue));
        printf("%d", port_on_device(N, all, N + 4, all, 3, queue)); /* beyond the buffer */
        printf("%d", port_on_device(N, all, N + 3, part, 0, queue)); /* they overlap */
        printf("%d", port_on_device(N, all, N + 3, earlier, 3, queue));
        printf("%d", port_on_device(0, all, N + 3, all, 3, queue));
        clEnqueueReadBuffer(queue, all, CL_TRUE, 0, sizeof both, both, 0, NULL, NULL);
        f(N, expected + 3, expected + N + 3);
        printf("%d ", !memcmp(both, expected, sizeof both) && both[2 * N] > 0);
        earlier = all;
    }
    printf("%d", port_on_device(N, earlier, N + 3, earlier, 3, NULL));
}
"""


def test_it_works_in_place_and_declines_overlaps_and_sizes_that_it_does_not_cover(tmp_path):
    design = shaped("cuda", kernel_of(SOURCE), "port", Shape((32, 1), (4, 1), True, run=4))
    for name, text in {**design.files, "caller.cu": SOURCE + CALLER}.items():
        (tmp_path / name).write_text(text)
    compiler = ["nvcc", "-arch=native"] if CUDA(Runner(), 1).timed else [*EMULATE, *WARNINGS]

    subprocess.run([*compiler, "caller.cu", "-o", "caller"], cwd=tmp_path, check=True)
    subprocess.run(
        ["cc", *WARNINGS, "-fsyntax-only", "-include", "port_on_device.h", "-xc", "/dev/null"],
        cwd=tmp_path,
        check=True,
    )

    assert subprocess.check_output(["./caller"], cwd=tmp_path, text=True) == "0 1 1 1 1"
    assert "from[4] to from[(long)n - 2]" in design.files["port_on_device.h"]


def test_opencl_takes_any_queue_and_declines_buffers_that_do_not_fit(tmp_path):
    kernel = kernel_of(SOURCE, "port")
    design = next(iter(OpenCL(Runner(), 1).designs(kernel, dict.fromkeys(kernel.scalars, 1001))))
    for name, text in {**design.files, "caller.c": SOURCE + OPENCL_CALLER}.items():
        (tmp_path / name).write_text(text)
        if name.endswith(".cl"):
            (tmp_path / f"{name[:-3]}_source.h").write_text(json.dumps(text))
    command = ["cc", *WARNINGS, "caller.c", "port.c", "lw_opencl.c", "-lOpenCL", "-o", "caller"]
    subprocess.run(command, cwd=tmp_path, check=True)

    for shape, name in (
        ("cpu", "port"),
        ("gpu", "port_for_gpu" * ("port_for_gpu.cl" in design.files) or "port"),
    ):
        settings = os.environ | {"POCL_CACHE_DIR": str(tmp_path / "cache"), "LOOPWRIGHT_OPENCL_SHAPE": shape}
        done = subprocess.run(
            ["./caller"], cwd=tmp_path, env=settings, capture_output=True, text=True, check=True
        )

        assert done.stdout == "011111 " * 10 + "2"
        assert done.stderr.startswith(f"{name}_on_device: OpenCL: clGetCommandQueueInfo failed")
