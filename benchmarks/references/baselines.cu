/* What generated kernels are timed against. All use the ports' own buffers, transfers and clock. */
#include "lw_cuda.h"

/* A thread for each result, with neighbouring threads along a row. */
static __global__ void product(LW_SKIPPED, int size, const float *a, const float *b, float *c) {
    int j = blockIdx.x * 32 + threadIdx.x, i = blockIdx.y * 8 + threadIdx.y;
    if (i < size && j < size) {
        float sum = 0;
        for (int k = 0; k < size; k++)
            sum += a[i * size + k] * b[k * size + j];
        c[i * size + j] = sum;
    }
}

/* The type of cublasSgemm_v2, so that cuBLAS is not needed to build this. */
typedef int gemm(void *handle, int turn_a, int turn_b, int m, int n, int k, const float *alpha, const float *a,
                 int a_width, const float *b, int b_width, const float *beta, float *c, int c_width);

/* By the library if there is one, and otherwise by the kernel above. */
extern "C" int multiply(gemm *library, void *handle, int size, const float *a, const float *b, float *c) {
    const size_t bytes = sizeof(float) * size * size;
    const float one = 1, zero = 0;
    int status = 0;
    lw_begin("multiply");
    float *left = (float *)lw_array(0, a, 4, bytes, LW_READ), *right = (float *)lw_array(1, b, 4, bytes, LW_READ);
    float *result = (float *)lw_array(2, c, 4, bytes, LW_WRITTEN);
    lw_upload();
    if (!library)
        lw_launch(product, lw_blocks(size, 32), lw_blocks(size, 8), 1, 32, 8, size, left, right, result);
    else if (lw_going()) /* It stores by columns, so it is asked for the transposed product. */
        status = library(handle, 0, 0, size, size, size, &one, right, size, left, size, &zero, result, size);
    return lw_end() | status;
}

/* From one buffer on the device to another. */
extern "C" int copy(size_t bytes) {
    lw_begin("copy");
    void *from = lw_scratch(0, bytes), *to = lw_scratch(1, bytes);
    lw_upload();
    (void)LW_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice);
    return lw_end();
}

enum { THREADS = 256, SUMS = 32, TURNS = 512 };

/* Multiplies and adds that are rounded apart, on registers alone. No exact product can be faster. */
static __global__ void arithmetic(LW_SKIPPED, float factor, float *out) {
    float sums[SUMS], total = 0;
    for (int at = 0; at < SUMS; at++)
        sums[at] = (float)(threadIdx.x + at);
#pragma unroll 16
    for (int turn = 0; turn < TURNS; turn++)
        for (int at = 0; at < SUMS; at++)
            sums[at] = __fadd_rn(__fmul_rn(sums[at], factor), 0.7310586f);
    for (int at = 0; at < SUMS; at++)
        total += sums[at];
    out[blockIdx.x * THREADS + threadIdx.x] = total;
}

/* As many of those as a product of this size has. */
extern "C" int unfused(int size) {
    const long blocks = (long)size * size * size / THREADS / SUMS / TURNS;
    lw_begin("unfused");
    float *out = (float *)lw_scratch(0, sizeof(float) * blocks * THREADS);
    lw_upload();
    lw_launch(arithmetic, blocks, 1, 1, THREADS, 1, -0.9990234f, out);
    return lw_end();
}
