"""The entry point for arrays on the device: on a GPU where there is one, and otherwise emulated."""

import subprocess

from gpu_runs import EMULATE, WARNINGS, shaped
from kernels_of import kernel_of

from loopwright.backends.gpu.block import Shape
from loopwright.measure.platforms.cuda import CUDA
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
