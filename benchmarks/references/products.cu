/* What a generated product is timed against. Both use the ports' own buffers, transfers and clock. */
#include "lw_cuda.h"

extern "C" {
double kernel_seconds;
void loopwright_note(const char *, double value) { kernel_seconds = value; }
}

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
extern "C" int reference(gemm *library, void *handle, int size, const float *a, const float *b, float *c) {
    const size_t bytes = sizeof(float) * size * size;
    const float one = 1, zero = 0;
    int status = 0;
    lw_begin("reference");
    float *left = (float *)lw_array(0, a, bytes, LW_READ), *right = (float *)lw_array(1, b, bytes, LW_READ);
    float *result = (float *)lw_array(2, c, bytes, LW_WRITTEN);
    lw_start_clock();
    if (!library)
        lw_launch(product, lw_blocks(size, 32), lw_blocks(size, 8), 1, 32, 8, size, left, right, result);
    else if (lw_going()) /* It stores by columns, so it is asked for the transposed product. */
        status = library(handle, 0, 0, size, size, size, &one, right, size, left, size, &zero, result, size);
    return lw_end() | status;
}
