/* Linear algebra: solves L z = x for each sample, a column of a column-major matrix. */
#include "driver.h"

static inline size_t column_major(int row, int col, int height) { return (size_t)col * height + row; }

#ifdef USE_BLAS
#include <cblas.h>
KERNEL kernel(int dims, int count, const double *factor, double *samples) {
    cblas_dtrsm(CblasColMajor, CblasLeft, CblasLower, CblasNoTrans, CblasNonUnit, dims, count, 1, factor, dims,
                samples, dims);
}
#else
KERNEL kernel(int dims, int count, const double *factor, double *samples) {
    for (int s = 0; s < count; s++) {
        for (int d = 0; d < dims; d++) {
            double z = samples[column_major(d, s, dims)];
            for (int e = 0; e < d; e++)
                z -= factor[column_major(d, e, dims)] * samples[column_major(e, s, dims)];
            samples[column_major(d, s, dims)] = z / factor[column_major(d, d, dims)];
        }
    }
}
#endif

int main(void) {
    volatile int dims = 301, count = 1777;
    double *factor = random_doubles(dims * dims), *samples = random_doubles(dims * count);
    for (int d = 0; d < dims; d++) factor[column_major(d, d, dims)] += 20;
    double start = now();
    kernel(dims, count, factor, samples);
    return report(start, samples, sizeof *samples * dims * count);
}
