/* Each function looks like what its name begins with, and is not. A loop within it may be something else. */
#include <math.h>

void copy_shifted(int n, double *x) { for (int i = 1; i < n; i++) x[i] = x[i - 1]; }
void copy_reversed(int n, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] = x[n - 1 - i]; }
void copy_narrowed(int n, const double *x, float *y) { for (int i = 0; i < n; i++) y[i] = (float)x[i]; }
void copy_halved_index(int n, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] = x[i / 2]; }
void scal_by_itself(int n, double *x) { for (int i = 0; i < n; i++) x[i] /= x[0]; }
void scal_with_offset(int n, double a, double *x) { for (int i = 0; i < n; i++) x[i] = a * x[i] + 1; }
void scal_growing(int n, double a, double *x) { for (int i = 0; i < n; i++) { x[i] *= a; a *= 0.5; } }
void axpy_carried(int n, double a, const double *x, double *y) { for (int i = 1; i < n; i++) y[i] = y[i - 1] + a * x[i]; }
void axpy_squared(int n, double a, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] += a * x[i] * x[i]; }
void axpy_weighted(int n, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] += i * x[i]; }
void axpy_guarded(int n, double a, const double *x, double *y) { for (int i = 0; i < n; i++) if (x[i] > 0.5) y[i] += a * x[i]; }
void axpby_extra(int n, double a, const double *x, double b, const double *z, double *y) {
    for (int i = 0; i < n; i++) y[i] = a * x[i] + b * y[i] + z[i];
}
void axpby_product(int n, double a, const double *x, double b, double *y) { for (int i = 0; i < n; i++) y[i] = a * x[i] * b * y[i]; }
double dot_decaying(int n, const double *x, const double *y) {
    double s = 0;
    for (int i = 0; i < n; i++) s = 0.9 * s + x[i] * y[i];
    return s;
}
double dot_of_three(int n, const double *x, const double *y, const double *w) {
    double s = 0;
    for (int i = 0; i < n; i++) s += x[i] * y[i] * w[i];
    return s;
}
double dot_running(int n, const double *x, const double *y, double *sums) {
    double s = 0;
    for (int i = 0; i < n; i++) sums[i] = s += x[i] * y[i];
    return s;
}
double dot_in_more_digits(int n, const float *x, const float *y) {
    double s = 0;
    for (int i = 0; i < n; i++) s += (double)x[i] * y[i];
    return s;
}
void gemv_triangular(int n, const double *a, const double *x, double *y) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++) y[i] += a[i * n + j] * x[j];
}
void gemv_wrong_vector(int n, const double *a, const double *x, double *y) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) y[i] += a[i * n + j] * x[i];
}
void gemv_in_place(int n, const double *a, double *x) {
    for (int i = 0; i < n; i++) {
        double s = 0;
        for (int j = 0; j < n; j++) s += a[i * n + j] * x[j];
        x[i] = s;
    }
}
void gemv_never_reset(int n, const double *a, const double *x, double *y) {
    double s = 0;
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) s += a[i * n + j] * x[j];
        y[i] = s;
    }
}
void ger_sum(int n, const double *x, const double *y, double *a) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) a[i * n + j] += x[i] + y[j];
}
void ger_one_index(int n, const double *x, const double *y, double *a) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) a[i * n + j] += x[j] * y[j];
}
void gemm_wrong_index(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * b[i * n + j];
}
void gemm_extra_term(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * b[k * n + j] + fabs(a[k * n + j]);
}
void gemm_in_place(int n, double *a) {
    for (int k = 0; k < n; k++)
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) a[i * n + j] += a[i * n + k] * a[k * n + j];
}
void gemm_scaled_inside(int n, double beta, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) c[i * n + j] = beta * c[i * n + j] + a[i * n + k] * b[k * n + j];
}
void gemm_last_term(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) c[i * n + j] = a[i * n + k] * b[k * n + j];
}
void spmv_not_gathered(int m, const int *starts, const double *values, const double *x, double *y) {
    for (int i = 0; i < m; i++) {
        double s = 0;
        for (int e = starts[i]; e < starts[i + 1]; e++) s += values[e] * x[e];
        y[i] = s;
    }
}
void spmv_skipping(int m, const int *starts, const int *columns, const double *values, const double *x, double *y) {
    for (int i = 0; i < m; i++) {
        double s = 0;
        for (int e = starts[i] + 1; e < starts[i + 1]; e++) s += values[e] * x[columns[e]];
        y[i] = s;
    }
}
void relu_leaking(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = x[i] > 0 ? x[i] : 0.1f * x[i] * x[i]; }
void relu_other_threshold(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = x[i] > 0.5f ? x[i] : 0; }
void softmax_short_sum(int n, const float *x, float *y) {
    float sum = 0;
    for (int i = 1; i < n; i++) sum += expf(x[i]);
    for (int i = 0; i < n; i++) y[i] = expf(x[i]) / sum;
}
void softmax_half_shifted(int n, const float *x, float *y) {
    float top = x[0], sum = 0;
    for (int i = 1; i < n; i++) top = fmaxf(top, x[i]);
    for (int i = 0; i < n; i++) sum += expf(x[i] - top);
    for (int i = 0; i < n; i++) y[i] = expf(x[i]) / sum;
}
