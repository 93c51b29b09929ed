"""Nests as applications write them are regular, and allow the rewrite that one would make by hand."""

import pytest
from comparing import STRICT, same_output
from support import find, output_of, parse_nest, rewrite

from loopwright.ir import tree
from loopwright.ir.nest import IrregularLoop

FORMS = {
    "imperfect": ("distribute(j); interchange(j.2,k)", """
        void f(int n, double a[n][n], double b[n][n], double c[n][n]) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) {
                    c[i][j] = 0;
                    for (int k = 0; k < n; k++) c[i][j] += a[i][k] * b[k][j];
                }
        }"""),
    "triangular": ("interchange(i,j)", """
        void f(int n, double a[n][n]) {
            for (int i = 0; i < n; i++)
                for (int j = i + 1; j < n; j++) a[j][i] = a[i][j];
        }"""),
    "if and ?:": ("interchange(i,j)", """
        void f(int n, float a[n][n]) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) {
                    if (i == j) continue;
                    if (a[j][i] < 0) a[j][i] = 0; else a[j][i] = a[j][i] > 1 ? 1 : a[j][i];
                }
        }"""),
    "temporaries declared at the top": ("interchange(i,j)", """
        void f(int h, int w, float *a) {
            int i, j, at; float t;
            for (i = 0; i < w; ++i)
                for (j = 0; j < h; ++j) { at = j * w + i; t = a[at]; a[at] = t * t; }
        }"""),
    "accumulator": ("jam(i,4)", """
        void f(float *out, float *x, float *w, int n, int d) {
            for (int i = 0; i < d; i++) {
                float sum = 0;
                for (int j = 0; j < n; j++) sum += w[i * n + j] * x[j];
                out[i] = sum;
            }
        }"""),
    "three flat dimensions": ("interchange(i,k)", """
        void f(int nx, int ny, int nz, double *u, const double *v) {
            for (int i = 1; i < nx - 1; i++)
                for (int j = 1; j < ny - 1; j++)
                    for (int k = 1; k < nz - 1; k++) {
                        size_t c = ((size_t)k * ny + j) * nx + i;
                        u[c] = v[c - 1] + v[c + nx] + v[c - (size_t)nx * ny];
                    }
        }"""),
    "padded convolution": ("interchange(x,y)", """
        void f(int h, int w, int size, int pad, const float *in, const float *k, float *out) {
            for (int x = 0; x < w; x++)
                for (int y = 0; y < h; y++) {
                    float sum = 0;
                    for (int p = 0; p < size; p++)
                        for (int q = 0; q < size; q++) {
                            int iy = y + p - pad, ix = x + q - pad;
                            if (iy < 0 || iy >= h || ix < 0 || ix >= w) continue;
                            sum += in[iy * w + ix] * k[p * size + q];
                        }
                    out[y * w + x] = sum;
                }
        }"""),
    "strided convolution": ("interchange(x,y)", """
        void f(int h, int w, int oh, int ow, int stride, int pad, const float *in, float *out) {
            for (int x = 0; x < ow; x++)
                for (int y = 0; y < oh; y++)
                    for (int p = 0; p < 3; p++)
                        for (int q = 0; q < 3; q++) {
                            int iy = y * stride + p - pad, ix = x * stride + q - pad;
                            if (iy >= 0 && iy < h && ix >= 0 && ix < w) out[y * ow + x] += in[iy * w + ix];
                        }
        }"""),
    "clamped border": ("interchange(x,y)", """
        void f(int h, int w, const unsigned char *in, unsigned char *out) {
            for (int x = 0; x < w; x++)
                for (int y = 0; y < h; y++) {
                    int sum = 0;
                    for (int d = -2; d <= 2; d++) {
                        int yy = y + d < 0 ? 0 : y + d >= h ? h - 1 : y + d;
                        sum += in[yy * w + x];
                    }
                    out[y * w + x] = sum / 5;
                }
        }"""),
    "border clamped by statements": ("interchange(x,y)", """
        void f(int h, int w, const float *in, float *out) {
            for (int x = 0; x < w; x++)
                for (int y = 0; y < h; y++) {
                    float sum = 0;
                    for (int d = -2; d <= 2; d++) {
                        int yy = y + d;
                        if (yy < 0) yy = 0;
                        if (yy >= h) yy = h - 1;
                        sum += in[yy * w + x];
                    }
                    out[y * w + x] = sum / 5;
                }
        }"""),
    "periodic border": ("interchange(x,y)", """
        void f(int h, int w, const float *in, float *out) {
            for (int x = 0; x < w; x++)
                for (int y = 0; y < h; y++)
                    out[y * w + x] = in[(y + 1) % h * w + x] + in[y * w + (x + w - 1) % w];
        }"""),
    "look-up table": ("interchange(x,y)", """
        void f(int h, int w, const unsigned char *table, const unsigned char *in, unsigned char *out) {
            for (int x = 0; x < w; x++)
                for (int y = 0; y < h; y++) out[y * w + x] = table[in[y * w + x]];
        }"""),
    "vector increments": ("interchange(j,i)", """
        void f(int m, int n, const double *x, int incx, double *a, int lda) {
            for (int j = 0; j < n; j++)
                for (int i = 0; i < m; i++) a[i * lda + j] += x[i * incx];
        }"""),
    "struct fields": ("interchange(x,y)", """
        typedef struct { int w, h, c; unsigned char *data; } Image;
        void f(Image *out, Image in) {
            for (int x = 0; x < out->w; x++)
                for (int y = 0; y < out->h; y++)
                    for (int c = 0; c < in.c; c++)
                        out->data[(y * out->w + x) * in.c + c] = in.data[x + in.w * (y + in.h * c)];
        }"""),
    "array of structs": ("jam(i,2)", """
        struct body { double x, mass, force; };
        void f(int n, struct body *b) {
            for (int i = 0; i < n; i++) {
                struct body *me = &b[i];
                for (int j = 0; j < n; j++) me->force += b[j].mass / fabs(b[j].x - me->x);
            }
        }"""),
    "hoisted rows": ("interchange(j,k)", """
        void f(int n, const float *a, const float *b, float *c) {
            for (int i = 0; i < n; i++) {
                const float *left = a + i * n;
                float *row = &c[i * n];
                for (int j = 0; j < n; j++)
                    for (int k = 0; k < n; k++) row[j] += left[k] * *(b + k * n + j);
            }
        }"""),
    "table of rows": ("interchange(j,k)", """
        struct matrix { int rows, cols; double **at; };
        void f(struct matrix *a, double **b, double **c) {
            for (int i = 0; i < a->rows; i++)
                for (int j = 0; j < a->rows; j++)
                    for (int k = 0; k < a->cols; k++) c[i][j] += a->at[i][k] * b[k][j];
        }"""),
    "macros": ("interchange(i,j)", """
        #define N 100
        #define AT(m, r, c) ((m)[(r) * N + (c)])
        #define MIN(a, b) ((a) < (b) ? (a) : (b))
        void f(int n, float *a) {
            for (int i = 0; i < MIN(n, N); i++)
                for (int j = 0; j < N; j++) AT(a, j, i) = sqrtf(AT(a, j, i));
        }"""),
    "helper function": ("interchange(i,j)", """
        static inline float clip(float x) { return x < 0 ? 0 : x; }
        void f(int n, float *a) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++) a[j * n + i] = clip(a[j * n + i]);
        }"""),
    "struct temporary and a bound from a helper": ("interchange(i,j)", """
        typedef struct { float r, g; } Pixel;
        static int smaller(int a, int b) { return a < b ? a : b; }
        void f(int n, int m, Pixel *a) {
            Pixel p;
            for (int i = 0; i < n; i++)
                for (int j = 0; j < smaller(n, m); j++) { p = a[j * n + i]; p.r += p.g; a[j * n + i] = p; }
        }"""),
    "parallel outer loop": ("interchange(j,k)", """
        void f(int n, float *a, float *b, float *c) {
            int i, j, k;
            #pragma omp parallel for private(j, k)
            for (i = 0; i < n; i++)
                for (j = 0; j < n; j++)
                    for (k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * b[k * n + j];
        }"""),
    "old-style definition": ("interchange(i,j)", """
        void f(a, n, m) double *a; int n; {
            register int i, j;
            for (i = 0; i < n; i++)
                for (j = 0; j < m; j++) a[j * n + i] *= 2;
        }"""),
    "counters shared with a switch": ("interchange(i,j)", """
        void f(int n, int mode, double a[n][n]) {
            int i, j;
            for (i = 0; i < n; i++)
                for (j = 0; j < i; j++) a[j][i] = 1;
            switch (mode) { case 1: for (j = 0; j < n; j++) a[0][j] = 0; break; default: break; }
        }"""),
    "GNU shorthands": ("interchange(i,j)", """
        void f(int n, int a[n][n]) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++)
                    switch (a[j][i] ?: 3) { case 1 ... 5: a[j][i]++; break; default: a[j][i] = 0; }
        }"""),
}  # fmt: skip
HEADERS = "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n"


@pytest.mark.parametrize(("schedule", "source"), FORMS.values(), ids=FORMS)
def test_the_natural_rewrite_is_allowed(schedule, source):
    source = (HEADERS + source).encode()

    assert rewrite(source, schedule) != source


@pytest.mark.parametrize(
    ("header", "first", "last", "step"),
    [
        ("int i = 0; i <= n; i += 3", 0, 10, 3),
        ("long i = n; i > 0; i--", 10, 1, -1),
        ("size_t i = 0; i != n; ++i", 0, 9, 1),
        ("size_t i = n; i-- > 0;", 9, 0, -1),
        ("unsigned i = n; i >= 2; i -= 2", 10, 2, -2),
        ("uint8_t i = 1; n > i; i = i + 1", 1, 9, 1),
        ("short i = -n; i + 1 < n && i < 5; i++", -10, 4, 1),
        ("int64_t i = n / 2; i < n << 1; i++", 5, 19, 1),
    ],
)
def test_counters_of_every_type_step_and_direction(header, first, last, step):
    nest = parse_nest(f"{HEADERS}void f(int n, float *a) {{ for ({header}) a[i] = 0; }}")

    bounds = nest.body[0].range
    ten = dict.fromkeys(bounds.symbols, 10)
    assert (bounds.first.evaluate(ten), bounds.last.evaluate(ten), bounds.step) == (first, last, step)


def test_a_bare_loop_with_its_declarations():
    (found,) = find("""\
        #define N 64
        float a[N][N];
        for (int j = 0; j < N; j++)
            for (int i = 0; i < N; i++) a[i][j] = sqrtf(i);
        """)

    assert (found.function, found.line, tree.labels(found.nest.body)) == ("kernel", 3, ["j", "i"])


def test_prose_in_a_disabled_block_is_no_bare_loop():
    (found,) = find("""\
        #if 0
        kept for reference
        #endif
        void f(int n, int *a) { for (int i = 0; i < n; i++) a[i] = 0; }
        """)

    assert found.function == "f"


def test_a_c89_file_is_known_as_one():
    source = "void f(int n, int *a) { int i; for (i = 0; i < n; i++) a[i] = 0; }"

    assert parse_nest(source, cflags="-std=c89").site.c89
    assert not parse_nest(source).site.c89


def test_a_loop_that_is_not_affine_can_still_be_unrolled():
    source = b"void f(char *s) { while (*s) *s++ ^= 1; }"

    assert isinstance(parse_nest(source).body[0], IrregularLoop)
    assert rewrite(source, "unroll(loop,2)").count(b"*s++ ^= 1;") == 2


@pytest.mark.parametrize("length", ["SIDE", "SIDE + 1", "WIDE", "TWICE"])
def test_a_local_array_keeps_the_name_of_its_length(length, tmp_path):
    source = f"""
        #ifndef SIDE
        #define SIDE 4
        #endif
        #define TWICE (2 * SIDE)
        enum {{ WIDE = SIDE + 2 }};
        int a[9][20];
        void kernel(int n) {{
            for (int i = 0; i < n; i++) {{
                int row[{length}];
                for (int j = 0; j < SIDE; j++) row[j] = i * j;
                for (int k = 0; k < SIDE; k++) a[i][k] = row[SIDE - 1 - k] + sizeof row;
            }}
        }}
        int main(void) {{ kernel(9); for (int i = 0; i < 180; i++) printf("%d ", a[i / 20][i % 20]); }}"""

    new = same_output(tmp_path, source, "strip(k,2)")

    assert new.count(f"int row[{length}];") == 2
    if length == "SIDE":
        for flag in ("-DSIDE=3", "-DSIDE=15"):
            expected = output_of("#include <stdio.h>" + source, tmp_path, flag)
            assert output_of(new, tmp_path, *STRICT, flag) == expected


@pytest.mark.parametrize(("before", "within"), [("", "int (*row)[SIDE]"), ("int (*row)[SIDE];", "row")])
def test_a_pointer_to_rows_keeps_the_name_of_their_length(before, within):
    source = f"""
        #define SIDE 4
        void f(int n, int (*a)[SIDE]) {{
            {before}
            for (int i = 0; i < n; i++) {{
                {within} = a + i;
                for (int j = 0; j < SIDE; j++) row[0][j] = j;
            }}
        }}"""

    name = "row_2" if before else "row"  # it must not shadow the one outside
    assert (
        f"int (*{name})[SIDE] = a + i;" in rewrite(source, "interchange(i,j)").decode().partition("else")[0]
    )
