/* cuSPARSE's product of a matrix in compressed rows and a vector, on the caller's memory. */
#ifndef LW_CUSPARSE_H
#define LW_CUSPARSE_H
#include <cusparse.h>

#include "lw_cuda_memory.h"

static inline void lw_cusparse_spmv(cudaDataType type, size_t size, int m, int n, const void *alpha, const int *starts,
                                    const int *columns, const void *values, const void *x, const void *beta, void *y) {
    static cusparseHandle_t handle;
    if (m < 1 || n < 1) return;
    if (!handle) LW_MUST(cusparseCreate(&handle));
    const cusparseOperation_t way = CUSPARSE_OPERATION_NON_TRANSPOSE;
    const size_t entries = starts[m];
    void *ds = lw_cuda_copy(starts, (m + 1ul) * sizeof(int)), *dc = lw_cuda_copy(columns, entries * sizeof(int));
    void *dv = lw_cuda_copy(values, entries * size), *dy = lw_cuda_copy(y, m * size);
    /* A row may name a column twice, and cuSPARSE refuses more entries than cells. So it may get unused columns. */
    const size_t needed = (entries + m - 1) / m, wide = needed > (size_t)n ? needed : (size_t)n;
    void *dx = lw_cuda_copy(NULL, wide * size);
    LW_MUST(cudaMemcpy(dx, x, n * size, cudaMemcpyHostToDevice));
    cusparseSpMatDescr_t matrix;
    cusparseDnVecDescr_t input, output;
    size_t bytes;
    LW_MUST(cusparseCreateCsr(&matrix, m, wide, entries, ds, dc, dv, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                              CUSPARSE_INDEX_BASE_ZERO, type));
    LW_MUST(cusparseCreateDnVec(&input, wide, dx, type));
    LW_MUST(cusparseCreateDnVec(&output, m, dy, type));
    /* The second algorithm gives the same bits in every run. */
    LW_MUST(cusparseSpMV_bufferSize(handle, way, alpha, matrix, input, beta, output, type, CUSPARSE_SPMV_CSR_ALG2, &bytes));
    void *work = lw_cuda_copy(NULL, bytes);
    LW_MUST(cusparseSpMV(handle, way, alpha, matrix, input, beta, output, type, CUSPARSE_SPMV_CSR_ALG2, work));
    lw_cuda_end(dy, y, m * size, dx, dv);
    LW_MUST(cusparseDestroySpMat(matrix));
    LW_MUST(cusparseDestroyDnVec(input));
    LW_MUST(cusparseDestroyDnVec(output));
    LW_MUST(cudaFree(ds));
    LW_MUST(cudaFree(dc));
    LW_MUST(cudaFree(work));
}

#define LW_CUSPARSE(p, T, type) \
    LW_ADAPTER void lw_cusparse_##p##spmv(int m, int n, T alpha, const int *starts, const int *columns, \
                                          const T *values, const T *x, T beta, T *y) { \
        lw_cusparse_spmv(type, sizeof(T), m, n, &alpha, starts, columns, values, x, &beta, y); \
    }

LW_CUSPARSE(s, float, CUDA_R_32F)
LW_CUSPARSE(d, double, CUDA_R_64F)
#endif
