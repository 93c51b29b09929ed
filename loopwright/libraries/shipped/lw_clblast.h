/* CLBlast on the caller's memory. Matrices lie row by row. It takes the first GPU, or else any device. */
#ifndef LW_CLBLAST_H
#define LW_CLBLAST_H
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <clblast_c.h>

#include "lw_adapter.h"

static cl_context lw_clblast_context;
static cl_command_queue lw_clblast_queue;

static inline cl_mem lw_clblast_copy(const void *data, size_t bytes) {
    cl_int status;
    if (!lw_clblast_queue) {
        cl_platform_id platforms[16];
        cl_device_id device = NULL;
        cl_uint count = 0;
        LW_MUST(clGetPlatformIDs(16, platforms, &count));
        for (cl_uint at = 0; at < 2 * count && !device; at++)
            if (at % count < 16)
                clGetDeviceIDs(platforms[at % count], at < count ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_ALL, 1, &device, NULL);
        lw_clblast_context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
        lw_must(status, "clCreateContext");
        lw_clblast_queue = clCreateCommandQueue(lw_clblast_context, device, 0, &status);
        lw_must(status, "clCreateCommandQueue");
    }
    cl_mem buffer = clCreateBuffer(lw_clblast_context, CL_MEM_COPY_HOST_PTR, bytes, (void *)data, &status);
    lw_must(status, "clCreateBuffer");
    return buffer;
}

/* Reads the output back, and frees all three. */
static inline void lw_clblast_end(cl_mem output, void *data, size_t bytes, cl_mem first, cl_mem second) {
    LW_MUST(clEnqueueReadBuffer(lw_clblast_queue, output, CL_TRUE, 0, bytes, data, 0, NULL, NULL));
    LW_MUST(clReleaseMemObject(output));
    LW_MUST(clReleaseMemObject(first));
    if (second) LW_MUST(clReleaseMemObject(second));
}

#define LW_CLBLAST_WAY(transposed) ((transposed) ? CLBlastTransposeYes : CLBlastTransposeNo)
#define LW_CLBLAST(p, P, T) \
    LW_ADAPTER void lw_clblast_##p##axpy(int n, T alpha, const T *x, T *y) { \
        if (n < 1) return; \
        cl_mem dx = lw_clblast_copy(x, n * sizeof(T)), dy = lw_clblast_copy(y, n * sizeof(T)); \
        LW_MUST(CLBlast##P##axpy(n, alpha, dx, 0, 1, dy, 0, 1, &lw_clblast_queue, NULL)); \
        lw_clblast_end(dy, y, n * sizeof(T), dx, NULL); \
    } \
    LW_ADAPTER T lw_clblast_##p##dot(int n, const T *x, const T *y) { \
        T sum = 0; \
        if (n < 1) return sum; \
        cl_mem dx = lw_clblast_copy(x, n * sizeof(T)), dy = lw_clblast_copy(y, n * sizeof(T)); \
        cl_mem result = lw_clblast_copy(&sum, sizeof sum); \
        LW_MUST(CLBlast##P##dot(n, result, 0, dx, 0, 1, dy, 0, 1, &lw_clblast_queue, NULL)); \
        lw_clblast_end(result, &sum, sizeof sum, dx, dy); \
        return sum; \
    } \
    LW_ADAPTER void lw_clblast_##p##gemv(int trans, int m, int n, T alpha, const T *a, int lda, const T *x, \
                                         T beta, T *y) { \
        if (m < 1 || n < 1 || lda < n) return; \
        size_t bytes = (trans ? n : m) * sizeof(T); \
        /* CLBlast multiplies even by 0, and an output that was never set may hold a NaN. */ \
        for (size_t at = 0; beta == 0 && at < bytes / sizeof(T); at++) y[at] = 0; \
        cl_mem da = lw_clblast_copy(a, lw_span(m, n, lda) * sizeof(T)); \
        cl_mem dx = lw_clblast_copy(x, (trans ? m : n) * sizeof(T)), dy = lw_clblast_copy(y, bytes); \
        LW_MUST(CLBlast##P##gemv(CLBlastLayoutRowMajor, LW_CLBLAST_WAY(trans), m, n, alpha, da, 0, lda, dx, 0, 1, \
                                 beta, dy, 0, 1, &lw_clblast_queue, NULL)); \
        lw_clblast_end(dy, y, bytes, da, dx); \
    } \
    LW_ADAPTER void lw_clblast_##p##gemm(int ta, int tb, int m, int n, int k, T alpha, const T *a, int lda, \
                                         const T *b, int ldb, T beta, T *c, int ldc) { \
        if (m < 1 || n < 1 || k < 1 || lda < (ta ? m : k) || ldb < (tb ? k : n) || ldc < n) return; \
        size_t bytes = lw_span(m, n, ldc) * sizeof(T); \
        cl_mem da = lw_clblast_copy(a, lw_span(ta ? k : m, ta ? m : k, lda) * sizeof(T)); \
        cl_mem db = lw_clblast_copy(b, lw_span(tb ? n : k, tb ? k : n, ldb) * sizeof(T)); \
        cl_mem dc = lw_clblast_copy(c, bytes); \
        LW_MUST(CLBlast##P##gemm(CLBlastLayoutRowMajor, LW_CLBLAST_WAY(ta), LW_CLBLAST_WAY(tb), m, n, k, alpha, \
                                 da, 0, lda, db, 0, ldb, beta, dc, 0, ldc, &lw_clblast_queue, NULL)); \
        lw_clblast_end(dc, c, bytes, da, db); \
    }

LW_CLBLAST(s, S, float)
LW_CLBLAST(d, D, double)
#endif
