/* Linear algebra: a product of matrices kept as tables of row pointers. */
#include "driver.h"

#ifdef USE_BLAS
#include <cblas.h>
KERNEL kernel(size_t rows, size_t inner, size_t cols, float **left, float **right, float **product) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, cols, inner, 1, left[0], inner, right[0], cols, 0,
                product[0], cols);
}
#else
KERNEL kernel(size_t rows, size_t inner, size_t cols, float **left, float **right, float **product) {
    for (size_t r = 0; r < rows; ++r) {
        for (size_t c = 0; c < cols; ++c) {
            float total = 0.0f;
            for (size_t k = 0; k < inner; ++k)
                total += left[r][k] * right[k][c];
            product[r][c] = total;
        }
    }
}
#endif

static float **random_matrix(size_t rows, size_t cols) {
    float **table = malloc(rows * sizeof *table), *cells = random_floats(rows * cols);
    for (size_t r = 0; r < rows; r++) table[r] = cells + r * cols;
    return table;
}

int main(void) {
    volatile size_t rows = 397, inner = 451, cols = 423;
    float **left = random_matrix(rows, inner), **right = random_matrix(inner, cols);
    float **product = random_matrix(rows, cols);
    double start = now();
    kernel(rows, inner, cols, left, right, product);
    return report(start, product[0], sizeof(float) * rows * cols);
}
