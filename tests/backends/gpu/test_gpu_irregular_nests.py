"""What only a GPU port takes: loaded bounds, ragged rows, helpers that loop, mixed structs, and sweeps.

Each kernel runs as plain C on copies of exactly its extents, under the address sanitizer.
"""

import subprocess

import pytest
from kernels_of import binding_of, request_of
from plain_kernels import ported
from port_jobs import make
from support import output_of

from loopwright.folders import write_folder
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.port import port
from loopwright.tuning.observer import Observer

HEAD = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define NEW(type, count) ((type *)noise(sizeof(type) * (count), sizeof(type)))
#define LIST(...) ((int *)memcpy(malloc(sizeof(int[]){__VA_ARGS__}), (int[]){__VA_ARGS__}, \
                                 sizeof(int[]){__VA_ARGS__}))
#define SHOW(p, count) show(p, sizeof *(p) * (count))
static void *noise(size_t bytes, size_t size) {
    static unsigned state;
    unsigned char *p = malloc(bytes);
    for (size_t at = 0; at < bytes; at++) p[at] = at % size ? 0 : (state = state * 69069 + 1) >> 26;
    return p;
}
static float *reals(int count) {
    float *p = malloc(sizeof *p * count);
    for (int at = 0; at < count; at++) p[at] = (at * 37 % 101) / 7.0f - 5;
    return p;
}
static void show(const void *p, size_t bytes) {
    unsigned long hash = 0;
    for (size_t at = 0; at < bytes; at++) hash = hash * 1000003 + ((const unsigned char *)p)[at];
    printf("%lx\n", hash);
}
"""
LINE = "for (int i = 0; i < n; i++)"
ROW = "for (int e = first[i]; e < first[i + 1]; e++)"
# The functions; what calls them; and for each SHOW, whether the kernel ran before it or left it alone.
CASES = {
    "sparse rows that are empty, unsorted, or repeat a column": (
        f"""void kernel(int n, const int *first, const int *column, const float *v, float *x, float *y) {{
            for (int t = 0; t < 3; t++) {LINE} {{
                float sum = y[i]; {ROW} sum += v[e] * x[column[e]]; y[i] = sum; }} }}""",
        """float *y = reals(4), *x = reals(9), *v = reals(6);
        int *column = LIST(8, 3, 3, 5, 2, 8);
        kernel(4, LIST(0, 0, 3, 3, 6), column, v, x, y); SHOW(y, 4);
        kernel(4, LIST(4, 6, 1, 5, 2), column, v, x, y); SHOW(y, 4);
        kernel(1, LIST(0, 1), LIST(-3), v, x + 3, y); SHOW(y, 4);
        kernel(2, LIST(7, 7, 7), column, v, x, y); SHOW(y, 4);
        kernel(0, 0, 0, 0, 0, 0); SHOW(y, 4);
        kernel(4, LIST(0, 1, 2, 3, 4), LIST(1, 0, 1, 2), v, y, y); SHOW(y, 4);""",
        "+++---",
    ),
    "rows that are written must not overlap": (
        f"""void kernel(int n, const int *first, const int *column, int *count, float *v, const float *s) {{
            {LINE} {ROW} {{ count[column[e]]++; v[e] = v[e] * s[i] + 1; }} }}""",
        """float *v = reals(6), *s = reals(3); int *count = NEW(int, 4), *column = LIST(3, 3, 1, 3, 1, 2);
        kernel(3, LIST(0, 2, 2, 6), column, count, v, s); SHOW(v, 6); SHOW(count, 4);
        kernel(3, LIST(0, 4, 3, 6), column, count, v, s); SHOW(v, 6);""",
        "+--",
    ),
    "a subscript that the nest itself mends through another name is never followed": (
        f"""void kernel(int n, const int *a, const int *b, const int *x, int *out) {{
            {LINE} out[i] = x[b[a[i]]]; }}
        void kernel_rows(int n, const int *first, const int *column, int *count) {{
            {LINE} {ROW} count[column[e]] += -1000000; }}""",
        """int *a = LIST(0, 1 << 29, 1 << 29, 0), *b = LIST(1, 0), *x = LIST(0, 1);
        kernel(3, a, b, x, a + 1); SHOW(a, 4);
        int *out = LIST(0, 0, 0); kernel(3, a, b, x, out); SHOW(out, 3);
        int *first = LIST(0, 1, 1000001); kernel_rows(2, first, LIST(2), first); SHOW(first, 3);""",
        "-+-",
    ),
    "a struct holds the sizes that a store may reach": (
        """typedef struct { int rows, *start, *column; } Sparse;
        void kernel(const Sparse *a, int width, int *count) {
            for (int r = 0; r < a->rows; r++) for (int c = 0; c < width; c += 2)
                for (int e = a->start[r]; e < a->start[r + 1]; e++) count[a->column[e] * width - c]--; }""",
        """Sparse a = {2, LIST(0, 1, 3), LIST(2, 1, 2)}; int *count = NEW(int, 13);
        kernel(&a, 6, count); SHOW(count, 13);
        a.column = LIST(0, 0, 0); kernel(&a, 1, &a.rows); SHOW(&a.rows, 1);""",
        "+-",
    ),
    "pointers that data has moved": (
        f"""typedef struct {{ int id; float x; }} P;
        static float dot(const float *a, int n, float start) {{
            for (int j = 0; j < n; j++) start += a[j] * j;
            return start;
        }}
        void kernel(int n, const int *first, const int *column, const P *p, float **t, float *x, float *y) {{
            {LINE} {{
                int at = first[i];
                const int *row = column + at;
                float sum = 0;
                at = first[i + 1] - at;
                for (int j = 0; j < at; j++) {{ const P *other = &p[row[j]]; sum += other->x * other->id; }}
                const float *chosen = t[at % 2];
                y[i] = sum + chosen[1] + dot(x + at, 3, dot(x + first[i], 2, 0));
            }} }}""",
        """float *y = reals(3), *t[] = {reals(2), reals(3) + 1}; P p[] = {{3, 0.5f}, {4, 7}, {-1, 9}};
        kernel(3, LIST(0, 3, 3, 5), LIST(2, 0, 2, 1, 1), p, t, reals(6), y); SHOW(y, 3);""",
        "+",
    ),
    "ragged rows": (
        f"""void kernel(int n, const int *length, float **a, float **b) {{
            {LINE} for (int j = 0; j < length[i]; j++) b[i][j] = b[i][j] * 2 + a[i][length[i] - 1 - j]; }}""",
        """float *p = reals(9), *q = reals(9); int *length = LIST(3, 0, 5, 1);
        float *a[] = {p, 0, p + 3, p + 8}, *b[] = {q + 6, 0, q + 1, q};
        kernel(4, length, a, b); SHOW(q, 9);
        a[2] = p; kernel(4, length, a, b); SHOW(q, 9);
        b[3] = q + 5; kernel(4, length, a, b); SHOW(q, 9);
        b[3] = q; a[0] = q + 2; kernel(4, length, a, b); SHOW(q, 9);""",
        "++--",
    ),
    "a triangle of rows, and rows that the data chooses": (
        f"""void kernel(int n, unsigned char **t) {{ {LINE} for (int j = 0; j <= i; j++) t[i][j] += j; }}
        void kernel_lookup(int n, int m, const int *id, float **table, float *out) {{
            {LINE} for (int j = 0; j < m; j++) out[i * m + j] = id[i] < 0 ? 0 : table[id[i]][j]; }}""",
        """unsigned char *p = NEW(unsigned char, 10), *t[] = {p, p + 1, p + 3, p + 6};
        kernel(4, t); SHOW(p, 10); kernel(1, t); SHOW(p, 10);
        t[1] = p + 2; kernel(4, t); SHOW(p, 10);
        float *table[] = {0, reals(3), 0, reals(4) + 1}, *out = reals(12);
        kernel_lookup(4, 3, LIST(3, -9, 1, 3), table, out); SHOW(out, 12);""",
        "++-+",
    ),
    "searches that leave early": (
        f"""static int find(const int *a, int n, int m, int key) {{
            for (int i = 0; i < n; i++) {{
                if (i == 1) continue;
                for (int j = 0; j < m; j++) {{
                    if (a[i * m + j] % 5 == 0) continue;
                    if (a[i * m + j] == key) return i * 100 + j;
                    if (a[i * m + j] > 60) break;
                }}
            }}
            return -1;
        }}
        static int lower(const int *a, int n, int key) {{
            int low = 0, high = n;
            while (low < high) {{
                int mid = (low + high) / 2;
                if (a[mid] < key) low = mid + 1; else high = mid;
            }}
            return low;
        }}
        static int gcd(int a, int b) {{ while (b) {{ int t = a % b; a = b; b = t; }} return a; }}
        void kernel(int n, int m, const int *a, const int *b, int *out) {{
            {LINE} out[i] = i % 3 ? find(a, m, 7, i) : lower(b, m, i) + gcd(i, 360); }}
        void kernel_scan(int n, int m, const int *a, int *out) {{
            {LINE} {{ int all = 1; for (int j = 0; j < m; j++) if (a[i * m + j] > 50) {{ all = 0; break; }}
                      out[i] = all; }} }}
        void kernel_count(int n, int m, const int *a, int *out) {{
            {LINE} {{ int j; for (j = 0; j < m; j++) if (a[i * m + j] > 50) break; out[i] = j; }} }}""",
        """int *a = NEW(int, 35), *out = NEW(int, 64);
        kernel(64, 5, a, LIST(3, 9, 20, 21, 50), out); SHOW(out, 64);
        kernel_scan(7, 5, a, out); SHOW(out, 64); kernel_count(7, 5, a, out); SHOW(out, 64);""",
        "+++",
    ),
    "helpers with scratch arrays": (
        f"""static void sort(int *v, int n) {{
            for (int i = 1; i < n; i++) {{
                int t = v[i], j = i;
                while (j > 0 && v[j - 1] > t) {{ v[j] = v[j - 1]; j--; }}
                v[j] = t;
            }}
        }}
        static void ends(const int *v, int n, int *low, int *high) {{ *low = v[0]; *high = v[n - 1]; }}
        static int median(const int *p, int w) {{
            int v[9], count = 0, low, high;
            for (int y = -1; y <= 1; y++) for (int x = 1; x >= -1; x--) v[count++] = p[y * w + x];
            sort(v, 9);
            ends(v, 9, &low, &high);
            return v[4] + (high - low) % 7;
        }}
        static int folded(const int *row, int n) {{
            int t[n], sum = 0;
            for (size_t i = 0; i < (size_t)n; i++) t[i] = row[i] * 2;
            for (int i = 0; i < n; i += 2) sum += t[i] * t[n - 1 - i];
            return sum;
        }}
        void kernel(int n, int w, const int *in, int *out) {{
            for (int y = 1; y < n - 1; y++) for (int x = 1; x < w - 1; x++)
                out[y * w + x] = median(in + y * w + x, w); }}
        void kernel_rows(int n, int m, const int *a, int *out) {{ {LINE} out[i] = folded(a + i * m, m); }}""",
        """int *in = NEW(int, 35), *out = NEW(int, 35);
        kernel(5, 7, in, out); SHOW(out, 35); kernel(5, 7, out, out); SHOW(out, 35);
        kernel_rows(5, 7, in, out); SHOW(out, 35);
        kernel_rows(1, 1025, NEW(int, 1025), out); SHOW(out, 35);""",
        "+-+-",
    ),
    "structs of mixed types": (
        f"""typedef struct {{
            char alive; struct {{ float x; short tag[3]; }} in; double mass; int next; void *p;
        }} P;
        void kernel(int n, P *p) {{
            {LINE} if (p[i].alive) {{ p[i].in.x += p[i].mass; p[i].in.tag[i % 3] += p[i].in.tag[1]; }} }}
        void kernel_linked(int n, const P *p, float *out) {{
            {LINE} {{
                struct {{ short a; float b; }} pair[2];
                for (int j = 0; j < 2; j++) pair[j].a = p[p[i].next].in.tag[j], pair[j].b = p[i].in.x;
                out[i] = pair[i % 2].a * pair[1].b + p[p[i].next].mass;
            }} }}
        void kernel_grid(int n, P g[n][2]) {{
            {LINE} for (int j = 0; j < 2; j++) g[i][j].mass = g[i][1 - j].next; }}""",
        """P *p = calloc(6, sizeof *p); float *out = reals(4);
        for (int i = 0; i < 6; i++)
            p[i].alive = i % 3, p[i].in.x = i, p[i].in.tag[1] = 7 * i, p[i].mass = i / 3.0, p[i].next = 5 - i;
        kernel(5, p); SHOW(p, 6); kernel(1, p + 5); SHOW(p, 6);
        kernel_linked(4, p, out); SHOW(out, 4); kernel_linked(2, p, &p[1].in.x); SHOW(p, 6);
        kernel_grid(3, (P(*)[2])p); SHOW(p, 6);""",
        "+++-+",
    ),
    "a subscript from floating point": (
        f"""void kernel(int n, float s, const float *u, const int *x, int *out) {{
            {LINE} out[i] = x[(int)floorf(fabsf(u[i]) * s + 0.5f)]; }}""",
        "int *out = NEW(int, 50); kernel(50, 2, reals(50), NEW(int, 20), out); SHOW(out, 50);",
        "+",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_agrees_or_leaves_the_call_to_the_original(tmp_path, case):
    functions, calls, expected = CASES[case]
    source = f"{HEAD}{functions}\nint main(void) {{ {calls} }}\n"

    text, kernels, refusals = ported(source, 'printf("+")', to="cuda")

    assert refusals == []
    found = output_of(f"{text}\n{kernels}", tmp_path).split()
    assert [line.lstrip("+") for line in found] == output_of(source, tmp_path).split()
    assert "".join("+" if line[0] == "+" else "-" for line in found) == expected


def test_an_inspection_adds_no_warning(tmp_path):
    functions = next(iter(CASES.values()))[0]
    text, kernels, _ = ported(f"{functions}\nint main(void) {{ return 0; }}\n", "", to="cuda")
    (tmp_path / "caller.c").write_text(text)
    command = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-c", "caller.c"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert kernels
    assert (built.returncode, built.stderr) == (0, "")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{LINE} {{ p[i] += 1; a[i] = b[p[i]]; }}", "depends on `p`, which the nest changes"),
        (f"{LINE} a[i] = b[(int)expf(i)];", "depends on `exp`, which a device rounds its own way"),
    ],
)
def test_subscripts_that_the_host_cannot_foresee_are_refused(body, reason):
    with pytest.raises(Refusal, match=reason):
        binding_of(f"#include <math.h>\nvoid f(int n, int *p, float *a, float *b) {{ {body} }}", to="cuda")


@pytest.mark.parametrize("kind", ["mpi", "hls", "verilog"])
def test_other_machines_refuse_a_loaded_subscript(kind):
    with pytest.raises(Refusal, match=r"`x\[p\[i\]\]` may reach is not known"):
        binding_of(f"void f(int n, int *p, int *x, int *y) {{ {LINE} y[i] = x[p[i]]; }}", to=kind)


def test_the_folder_of_a_sparse_product_passes_its_check(tmp_path):
    source = """typedef struct { int rows, *start, *length, *column; float *value; } Sparse;
        void product(const Sparse *a, int width, const float *x, float *y) {
            for (int r = 0; r < a->rows; r++)
                for (int c = 0; c < width; c++) {
                    float sum = 0;
                    for (int e = a->start[r]; e < a->start[r + 1]; e++)
                        sum += a->value[e] * x[a->column[e] * width + c];
                    y[r * width + c] = sum;
                }
        }"""
    request = request_of(source, to="opencl", budget=0.5, args={"a->rows": 60, "width": 9})

    result = port(request, Runner(), Observer())

    assert [(report.label, bool(report.recommended)) for report in result.loops] == [("r", True)]
    assert result.preparations == ()
    write_folder(tmp_path / "out", result.folder)
    checked = make(tmp_path / "out", "check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
