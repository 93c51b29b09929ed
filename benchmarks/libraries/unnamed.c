/* Functions to be learned as black boxes, under names that say nothing. All but f03 are in no BLAS. */
#include <math.h>

#include "unnamed.h"

/* Relu. */
void f01(int n, const float *x, float *y) {
    for (int i = 0; i < n; i++) y[i] = x[i] > 0 ? x[i] : 0;
}

/* Softmax. */
void f02(int n, const float *x, float *y) {
    float top = x[0], all = 0;
    for (int i = 1; i < n; i++) top = fmaxf(top, x[i]);
    for (int i = 0; i < n; i++) all += y[i] = expf(x[i] - top);
    for (int i = 0; i < n; i++) y[i] /= all;
}

/* A sparse matrix times a vector. */
void f03(int m, int n, const int *starts, const int *columns, const double *values, const double *x, double *y) {
    (void)n;
    for (int i = 0; i < m; i++) {
        y[i] = 0;
        for (int e = starts[i]; e < starts[i + 1]; e++) y[i] += values[e] * x[columns[e]];
    }
}

/* Interpolation. */
void f04(int n, double t, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++) c[i] = a[i] + t * (b[i] - a[i]);
}

/* Clamping. */
void f05(int n, float low, float high, float *x) {
    for (int i = 0; i < n; i++) x[i] = fminf(fmaxf(x[i], low), high);
}

/* A distance. */
double f06(const int *n, const double *x, const double *y) {
    double all = 0;
    for (int i = 0; i < *n; i++) all += (x[i] - y[i]) * (x[i] - y[i]);
    return sqrt(all);
}

/* Smoothing. */
void f07(int n, const double *x, double *y) {
    for (int i = 1; i < n - 1; i++) y[i] = 0.25 * x[i - 1] + 0.5 * x[i] + 0.25 * x[i + 1];
}

/* A convolution. */
void f08(int n, int w, const float *x, const float *taps, float *y) {
    for (int i = 0; i < n; i++) {
        y[i] = 0;
        for (int k = 0; k < w; k++) y[i] += taps[w - 1 - k] * x[i + k];
    }
}

/* Complex products. */
void f09(int n, const float *a, const float *b, float *c) {
    for (int i = 0; i < 2 * n; i += 2) {
        c[i] = a[i] * b[i] - a[i + 1] * b[i + 1];
        c[i + 1] = a[i] * b[i + 1] + a[i + 1] * b[i];
    }
}

/* Running sums, in place. */
void f10(long n, long *x) {
    for (long i = 1; i < n; i++) x[i] += x[i - 1];
}

/* The largest of each row. */
void f11(int m, int n, const double *a, int lda, double *y) {
    for (int i = 0; i < m; i++) {
        y[i] = -INFINITY;
        for (int j = 0; j < n; j++) y[i] = fmax(y[i], a[i * lda + j]);
    }
}

/* A leaky rectifier. */
void f12(int n, float slope, float *x) {
    for (int i = 0; i < n; i++) if (x[i] < 0) x[i] *= slope;
}

/* A variance. */
double f13(int n, const double *x) {
    double mean = 0, all = 0;
    for (int i = 0; i < n; i++) mean += x[i] / n;
    for (int i = 0; i < n; i++) all += (x[i] - mean) * (x[i] - mean);
    return all / n;
}

/* Normalising by the root mean square. */
void f14(int n, const float *x, float *y) {
    float all = 0;
    for (int i = 0; i < n; i++) all += x[i] * x[i];
    for (int i = 0; i < n; i++) y[i] = x[i] / sqrtf(all / n);
}

/* Shortest paths of two steps. */
void f15(int n, const float *a, const float *b, float *c) {
    for (int i = 0; i < n * n; i++) {
        c[i] = INFINITY;
        for (int k = 0; k < n; k++) c[i] = fminf(c[i], a[i / n * n + k] + b[k * n + i % n]);
    }
}

/* Gathering or squaring. */
void f16(const char *how, int n, int m, const int *at, const double *x, double *y) {
    (void)m;
    for (int i = 0; i < n; i++) y[i] = *how == 'S' ? x[at[i]] * x[at[i]] : x[at[i]];
}

/* A sigmoid-weighted unit. */
void f17(int n, double *x) {
    for (int i = 0; i < n; i++) x[i] /= 1 + exp(-x[i]);
}

/* A rectifier that stops at 6. */
void f18(int n, float *x) {
    for (int i = 0; i < n; i++) x[i] = x[i] < 0 ? 0 : x[i] > 6 ? 6 : x[i];
}
