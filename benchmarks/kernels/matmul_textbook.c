/* Linear algebra: the matrix product as a textbook gives it. */
#include "driver.h"

#ifdef USE_BLAS
#include <cblas.h>
KERNEL kernel(int n, const double *a, const double *b, double *c) {
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a, n, b, n, 1, c, n);
}
#else
KERNEL kernel(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}
#endif

int main(void) {
    volatile int n = 1000;
    double *a = random_doubles(n * n), *b = random_doubles(n * n), *c = random_doubles(n * n);
    double start = now();
    kernel(n, a, b, c);
    return report(start, c, sizeof *c * n * n);
}
