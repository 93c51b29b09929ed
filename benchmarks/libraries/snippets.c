/* Each function computes what its name begins with, in a style of its own. */
#include <float.h>
#include <math.h>
#include <stddef.h>

#define N 48
#define AT(m, r, c, width) ((m)[(r) * (width) + (c)])
typedef float real;
typedef struct { int rows, columns; double *data; } Matrix;
typedef struct { int rows; int *starts, *columns; double *values; } Sparse;
typedef struct { int inputs, outputs; float *weights, *biases; } Layer;
static double first[N][N], second[N][N], third[N][N], left[N], right[N];

static inline double times(double a, double b) { return a * b; }

void copy_plain(int n, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] = x[i]; }
void copy_backward(int n, const float *x, float *y) { for (int i = n - 1; i >= 0; i--) y[i] = x[i]; }
void copy_strided(int n, const float *x, int a, float *y, int b) { int i; for (i = 0; i < n; ++i) y[i * b] = x[i * a]; }
void copy_column(int j) { for (int i = 0; i < N; i++) left[i] = first[i][j]; }
void copy_image(int h, int w, const float *from, float *to) {
    for (int y = 0; y < h; y++)
        for (int x = 0; x < w; x++) to[y * w + x] = from[y * w + x];
}
void copy_walking(size_t n, const double *x, double *y) { for (size_t i = 0; i < n; i++) *y++ = *x++; }

void scal_plain(int n, double a, double *x) { for (int i = 0; i < n; i++) x[i] *= a; }
void scal_commuted(int n, float a, float *x) { for (int i = 0; i < n; i++) x[i] = x[i] * a; }
void scal_divided(int n, float total, float *x) { for (int i = 0; i < n; i++) x[i] /= total; }
void scal_negated(long n, double *x) { for (long i = 1; i <= n; i++) x[i - 1] = -x[i - 1]; }
void scal_matrix(Matrix *m, double a) {
    for (int r = 0; r < m->rows; r++)
        for (int c = 0; c < m->columns; c++) m->data[r * m->columns + c] *= a;
}
void scal_every_other(int n, float *x) { for (int i = 0; i < 2 * n; i += 2) x[i] = 0.5f * x[i]; }

void axpy_plain(int n, double a, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }
void axpy_unit(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = x[i] + y[i]; }
void axpy_descent(int n, float rate, float *w, const float *g) { for (int i = 0; i < n; i++) w[i] -= g[i] * rate; }
void axpy_temporary(int n, double a, double b, const double *x, double *y) {
    for (int i = 0; i < n; i++) {
        double step = x[i] / b, old = y[i];
        y[i] = a * step + old;
    }
}
void axpy_rows(int n, double *a, int i, int k, double f) { for (int j = k; j < n; j++) a[i * n + j] -= f * a[k * n + j]; }
void axpy_among_others(int n, double a, const double *x, double *y, int *counts) {
    for (int i = 0; i < n; i++) {
        counts[i] = counts[i] / 2 + i;
        y[i] += a * x[i];
    }
}
void axpy_fused(int n, double a, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] = fma(x[i], a, y[i]); }

void axpby_plain(int n, double a, const double *x, double b, double *y) { for (int i = 0; i < n; i++) y[i] = a * x[i] + b * y[i]; }
void axpby_average(int n, float t, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] += t * (x[i] - y[i]); }
void axpby_two_loops(int n, double t, const double *x, double *y) {
    for (int i = 0; i < n; i++) y[i] *= 1 - t;
    for (int j = 0; j < n; j++) y[j] += t * x[j];
}
void axpby_two_statements(int n, float keep, const float *g, float *v) {
    for (int i = 0; i < n; i++) {
        v[i] *= keep;
        v[i] -= g[i];
    }
}
void axpby_scaled_copy(int n, double a, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] = x[i] * a; }

double dot_plain(int n, const double *x, const double *y) {
    double s = 0;
    for (int i = 0; i < n; i++) s += x[i] * y[i];
    return s;
}
float dot_itself(int n, const float *x) {
    float s = 0;
    for (int i = 0; i < n; i++) s = x[i] * x[i] + s;
    return sqrtf(s);
}
void dot_into_memory(int n, const double *x, const double *y, double *s) { for (int i = 0; i < n; i++) *s -= y[i] * x[i]; }
double dot_helper(int j) {
    double s = 0;
    for (int i = 0; i < N; i++) s += times(first[i][j], left[i]);
    return s;
}
real dot_walking(int n, const real *x, const real *y, real weight) {
    real s = 1;
    for (int i = 0; i < n; i++) s += weight * *x++ * *y++;
    return s;
}
double dot_two_at_once(int n, const double *x, const double *y, double *z) {
    double s = 0;
    for (int i = 0; i < n; i++) {
        s += x[i] * y[i];
        z[i] = sin(x[i]);
    }
    return s;
}

void gemv_accumulator(int m, int n, const float *a, const float *x, float *y) {
    for (int i = 0; i < m; i++) {
        float s = 0.0f;
        for (int j = 0; j < n; j++) s += a[i * n + j] * x[j];
        y[i] = s;
    }
}
void gemv_by_columns(int m, int n, const double *a, const double *x, double *y) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < m; i++) y[i] += x[j] * a[j * m + i];
}
void gemv_fixed(void) {
    int i, j;
    for (i = 0; i < N; i++) {
        left[i] = 0;
        for (j = 0; j < N; j++) left[i] = left[i] + first[j][i] * right[j];
    }
}
void gemv_scaled(int m, int n, double alpha, double a[m][n], const double *x, double beta, double *y) {
    for (int i = 0; i < m; i++) {
        double s = 0;
        for (int j = 0; j < n; j++) s += a[i][j] * x[j];
        y[i] = beta * y[i] + alpha * s;
    }
}
void gemv_layer(const Layer *l, const float *in, float *out) {
    for (int o = 0; o < l->outputs; o++) {
        const float *row = l->weights + o * l->inputs;
        float s = l->biases[o];
        for (int i = 0; i < l->inputs; i++) s += row[i] * in[i];
        out[o] = s > 0 ? s : 0;
    }
}
void gemv_residual(int n, int lda, const double *a, const double *x, const double *b, double *r) {
    for (int i = 0; i < n; i++) r[i] = b[i];
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) r[i] -= AT(a, i, j, lda) * x[j];
}
void gemv_both_ways(int n, const double *a, const double *p, const double *r, double *q, double *s) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            s[j] += r[i] * a[i * n + j];
            q[i] += a[i * n + j] * p[j];
        }
}

void ger_plain(int m, int n, double alpha, const double *x, const double *y, double *a) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) a[i * n + j] += alpha * x[i] * y[j];
}
void ger_by_columns(void) {
    for (int j = 0; j < N; j++)
        for (int i = 0; i < N; i++) first[i][j] -= right[j] * left[i];
}
void ger_hoisted(Layer *l, const float *delta, const float *in, float rate) {
    for (int o = 0; o < l->outputs; o++) {
        float step = rate * delta[o];
        for (int i = 0; i < l->inputs; i++) l->weights[o * l->inputs + i] += step * in[i];
    }
}
void ger_symmetric(int n, const float *x, float a[n][n]) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) a[i][j] = x[j] * x[i] + a[i][j];
}

void gemm_textbook(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            double s = 0;
            for (int k = 0; k < n; k++) s += a[i * n + k] * b[k * n + j];
            c[i * n + j] = s;
        }
}
void gemm_hoisted(int m, int n, int p, float alpha, const float *a, int lda, const float *b, int ldb, float *c, int ldc) {
    int i, j, k;
    for (i = 0; i < m; ++i)
        for (k = 0; k < p; ++k) {
            float part = alpha * a[i * lda + k];
            for (j = 0; j < n; ++j) c[i * ldc + j] += part * b[k * ldb + j];
        }
}
void gemm_fixed(void) {
    for (int k = 0; k < N; k++)
        for (int j = 0; j < N; j++)
            for (int i = 0; i < N; i++) third[i][j] += second[k][j] * first[i][k];
}
void gemm_scaled_first(int m, int n, int p, double alpha, double beta, double a[m][p], double b[p][n], double c[m][n]) {
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < n; j++) c[i][j] *= beta;
        for (int k = 0; k < p; k++)
            for (int j = 0; j < n; j++) c[i][j] += alpha * a[i][k] * b[k][j];
    }
}
void gemm_transposed(int m, int n, int p, const float *a, const float *b, float *c) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < p; k++) AT(c, i, j, n) += AT(a, k, i, m) * AT(b, j, k, p);
}
void gemm_column_major(int m, int n, int p, const double *a, const double *b, double *c) {
    for (int j = 0; j < n; j++)
        for (int k = 0; k < p; k++)
            for (int i = 0; i < m; i++) c[i + j * m] -= a[i + k * m] * b[k + j * p];
}
void gemm_structs(const Matrix *a, const Matrix *b, Matrix *c) {
    for (int i = 0; i < a->rows; i++)
        for (int j = 0; j < b->columns; j++) {
            int at = i * c->columns + j;
            c->data[at] = 0;
            for (int k = 0; k < a->columns; k++) c->data[at] += a->data[i * a->columns + k] * b->data[k * b->columns + j];
        }
}
void gemm_gram(size_t m, size_t n, const float *x, float *g) {
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++) {
            float s = 0;
            for (size_t r = 0; r < m; r++) s += x[r * n + i] * x[r * n + j];
            g[i * n + j] = s / m;
        }
}
void gemm_batched(int count, int n, const float *a, const float *b, float *c) {
    for (int t = 0; t < count; t++)
        for (int i = 0; i < n; i++)
            for (int k = 0; k < n; k++)
                for (int j = 0; j < n; j++) c[(t * n + i) * n + j] += a[(t * n + i) * n + k] * b[(t * n + k) * n + j];
}
void gemm_with_bias(int batch, int m, int n, const float *w, const float *bias, const float *in, float *out) {
    for (int b = 0; b < batch; b++)
        for (int o = 0; o < m; o++) {
            float s = 0;
            for (int i = 0; i < n; i++) s += in[b * n + i] * w[o * n + i];
            out[b * m + o] = tanhf(s + bias[o]);
        }
}
void gemm_from_one(int n, const double *a, const double *b, double *c) {
    for (int i = 1; i <= n; i++)
        for (int j = 1; j <= n; j++)
            for (int k = n; k >= 1; k--) c[(i - 1) * n + j - 1] += a[(i - 1) * n + k - 1] * b[(k - 1) * n + j - 1];
}
void gemm_row_tables(int n, double **a, double **b, double **c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) c[i][j] += a[i][k] * b[k][j];
}

void spmv_plain(int m, const int *starts, const int *columns, const double *values, const double *x, double *y) {
    for (int i = 0; i < m; i++) {
        double s = 0;
        for (int e = starts[i]; e < starts[i + 1]; e++) s += values[e] * x[columns[e]];
        y[i] = s;
    }
}
void spmv_struct(const Sparse *a, const double *restrict x, double *restrict y) {
    for (int r = 0; r < a->rows; r++) {
        double s = 0.0;
        for (int at = a->starts[r]; at < a->starts[r + 1]; ++at) {
            int c = a->columns[at];
            s += x[c] * a->values[at];
        }
        y[r] = s;
    }
}
void spmv_in_memory(int m, const int *rows, const int *at, const double *a, const double *x, double *y) {
    int i, k;
    for (i = 0; i < m; i++) {
        y[i] = 0;
        for (k = rows[i]; k < rows[i + 1]; k++) y[i] = y[i] + a[k] * x[at[k]];
    }
}

void relu_select(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = x[i] < 0 ? 0 : x[i]; }
void relu_maximum(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = fmaxf(0.0f, x[i]); }
void relu_in_place(int n, float *x) { for (int i = 0; i < n; i++) if (x[i] <= 0) x[i] = 0; }
void relu_mask(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = x[i] * (x[i] > 0); }

void softmax_shifted(int n, const float *x, float *y) {
    float top = -FLT_MAX, sum = 0;
    for (int i = 0; i < n; i++)
        if (x[i] > top) top = x[i];
    for (int i = 0; i < n; i++) {
        float e = expf(x[i] - top);
        sum += e;
        y[i] = e;
    }
    for (int i = 0; i < n; i++) y[i] /= sum;
}
void softmax_in_place(float *v, int count) {
    float peak = v[0];
    for (int at = 1; at < count; at++) peak = fmaxf(peak, v[at]);
    float mass = 0.0f;
    for (int at = 0; at < count; at++) {
        v[at] = expf(v[at] - peak);
        mass += v[at];
    }
    const float share = 1.0f / mass;
    for (int at = 0; at < count; at++) v[at] *= share;
}
void softmax_naive(int n, const float *x, float *y) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += expf(x[i]);
    for (int i = 0; i < n; i++) y[i] = expf(x[i]) / sum;
}
void softmax_of_rows(int rows, int n, const float *x, float *y) {
    for (int r = 0; r < rows; r++) {
        const float *in = x + r * n;
        float *out = y + r * n;
        float top = in[0], sum = 0;
        for (int i = 0; i < n; i++) top = in[i] > top ? in[i] : top;
        for (int i = 0; i < n; i++) sum += expf(in[i] - top);
        for (int i = 0; i < n; i++) out[i] = expf(in[i] - top) / sum;
    }
}
