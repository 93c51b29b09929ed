/* Linear algebra: the two sides of a least-squares fit, X'X (its lower half) and X'y. */
#include "driver.h"

typedef struct {
    int rows, cols;
    double *data;
} Matrix;

#define AT(m, r, c) ((m)->data[(r) * (m)->cols + (c)])

#ifdef USE_BLAS
#include <cblas.h>
KERNEL kernel(const Matrix *x, const double *y, Matrix *gram, double *moment) {
    cblas_dsyrk(CblasRowMajor, CblasLower, CblasTrans, x->cols, x->rows, 1, x->data, x->cols, 0, gram->data,
                gram->cols);
    cblas_dgemv(CblasRowMajor, CblasTrans, x->rows, x->cols, 1, x->data, x->cols, y, 1, 0, moment, 1);
}
#else
KERNEL kernel(const Matrix *x, const double *y, Matrix *gram, double *moment) {
    for (int p = 0; p < x->cols; p++) {
        for (int q = 0; q <= p; q++) {
            double dot = 0;
            for (int s = 0; s < x->rows; s++)
                dot += AT(x, s, p) * AT(x, s, q);
            AT(gram, p, q) = dot;
        }
    }
    for (int p = 0; p < x->cols; p++) {
        moment[p] = 0;
        for (int s = 0; s < x->rows; s++)
            moment[p] += AT(x, s, p) * y[s];
    }
}
#endif

int main(void) {
    volatile int samples = 1031, features = 251;
    Matrix x = {samples, features, random_doubles(samples * features)};
    Matrix gram = {features, features, random_doubles((features + 1) * features)};
    double *y = random_doubles(samples);
    double start = now();
    kernel(&x, y, &gram, gram.data + features * features);
    return report(start, gram.data, sizeof(double) * (features + 1) * features);
}
