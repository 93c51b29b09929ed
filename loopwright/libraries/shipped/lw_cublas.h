/* cuBLAS on the caller's memory. Matrices lie row by row, so cuBLAS sees each transposed. */
#ifndef LW_CUBLAS_H
#define LW_CUBLAS_H
#include <cublas_v2.h>

#include "lw_cuda_memory.h"

static inline cublasHandle_t lw_cublas(void) {
    static cublasHandle_t handle;
    if (!handle) LW_MUST(cublasCreate(&handle));
    return handle;
}

#define LW_CUBLAS_WAY(transposed) ((transposed) ? CUBLAS_OP_T : CUBLAS_OP_N)
#define LW_CUBLAS(p, P, T) \
    LW_ADAPTER void lw_cublas_##p##axpy(int n, T alpha, const T *x, T *y) { \
        if (n < 1) return; \
        T *dx = lw_cuda_copy(x, n * sizeof(T)), *dy = lw_cuda_copy(y, n * sizeof(T)); \
        LW_MUST(cublas##P##axpy_v2(lw_cublas(), n, &alpha, dx, 1, dy, 1)); \
        lw_cuda_end(dy, y, n * sizeof(T), dx, NULL); \
    } \
    LW_ADAPTER T lw_cublas_##p##dot(int n, const T *x, const T *y) { \
        T sum = 0; \
        if (n < 1) return sum; \
        T *dx = lw_cuda_copy(x, n * sizeof(T)), *dy = lw_cuda_copy(y, n * sizeof(T)); \
        LW_MUST(cublas##P##dot_v2(lw_cublas(), n, dx, 1, dy, 1, &sum)); \
        LW_MUST(cudaFree(dx)); \
        LW_MUST(cudaFree(dy)); \
        return sum; \
    } \
    LW_ADAPTER void lw_cublas_##p##gemv(int trans, int m, int n, T alpha, const T *a, int lda, const T *x, \
                                        T beta, T *y) { \
        if (m < 1 || n < 1 || lda < n) return; \
        size_t bytes = (trans ? n : m) * sizeof(T); \
        T *da = lw_cuda_copy(a, lw_span(m, n, lda) * sizeof(T)); \
        T *dx = lw_cuda_copy(x, (trans ? m : n) * sizeof(T)), *dy = lw_cuda_copy(y, bytes); \
        LW_MUST(cublas##P##gemv_v2(lw_cublas(), LW_CUBLAS_WAY(!trans), n, m, &alpha, da, lda, dx, 1, &beta, dy, 1)); \
        lw_cuda_end(dy, y, bytes, da, dx); \
    } \
    LW_ADAPTER void lw_cublas_##p##gemm(int ta, int tb, int m, int n, int k, T alpha, const T *a, int lda, \
                                        const T *b, int ldb, T beta, T *c, int ldc) { \
        if (m < 1 || n < 1 || k < 1 || lda < (ta ? m : k) || ldb < (tb ? k : n) || ldc < n) return; \
        size_t bytes = lw_span(m, n, ldc) * sizeof(T); \
        T *da = lw_cuda_copy(a, lw_span(ta ? k : m, ta ? m : k, lda) * sizeof(T)); \
        T *db = lw_cuda_copy(b, lw_span(tb ? n : k, tb ? k : n, ldb) * sizeof(T)), *dc = lw_cuda_copy(c, bytes); \
        LW_MUST(cublas##P##gemm_v2(lw_cublas(), LW_CUBLAS_WAY(tb), LW_CUBLAS_WAY(ta), n, m, k, &alpha, db, ldb, \
                                   da, lda, &beta, dc, ldc)); \
        lw_cuda_end(dc, c, bytes, da, db); \
    }

LW_CUBLAS(s, S, float)
LW_CUBLAS(d, D, double)
#endif
