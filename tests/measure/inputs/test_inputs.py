import time

import pytest

from loopwright.measure.bench import Variant
from loopwright.tuning.inputs import Unmeasurable


def status(bench, text):
    (found,) = bench.measure([Variant(text)], time.monotonic() + 120)
    return "right" if found.status in ("verified", "slower") else found.status


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_a_snapshot_holds_statics_locals_and_what_pointers_reach(prepare, cc):
    bench, _, origin = prepare(
        """
        #include <stdlib.h>
        struct node { int weight; struct node *next; };
        static int table[100], bias;
        static int lookup(int at) { return table[at] + bias; }
        void kernel(int n, struct node *list, int *out) {
            int local[2] = {n, 7};
            static int calls = 41;
            calls++;
            for (int i = 0; i < n; i++) out[i] = lookup(i) + list->next->weight + local[1] + calls;
        }
        int main(void) {
            struct node *far = malloc(1 << 24), near = {1, far};
            far->weight = 1000, bias = 20000;
            for (int i = 0; i < 100; i++) table[i] = 3 * i;
            kernel(100, &near, calloc(100, sizeof(int)));
            return 0;
        }""",
        cc=cc,
    )
    assert origin.startswith("captured from the program: n=100 (1 call)")
    bench.random.clear()
    assert status(bench, "for (int i = 0; i < 100; i++) out[i] = 3 * i + 21049;") == "right"
    assert status(bench, "for (int i = 0; i < 100; i++) out[i] = 3 * i + 21048;") == "wrong"


def test_a_snapshot_keeps_overlap_and_alignment(prepare):
    bench, task, _ = prepare("""
        #include <stdlib.h>
        void kernel(int n, unsigned *to, const unsigned *from) {
            for (int i = 0; i < n; i++) to[i] = from[i] + 1;
        }
        int main(void) { unsigned *a = aligned_alloc(4096, 8192); kernel(500, a + 4, a + 3); return 0; }""")
    bench.random.clear()
    placed = "if (to == from + 1 && (unsigned long)from % 4096 == 12)"
    assert status(bench, f"{placed} {task.nest.site.text}") == "right"
    assert status(bench, "for (int i = n; i--;) to[i] = from[i] + 1;") == "wrong"


def test_shapes_are_weighted_by_their_time(prepare):
    bench, _, origin = prepare("""
        static double a[4000000];
        __attribute__((noinline)) void kernel(int n) { for (int i = 1; i < n; i++) a[i] = a[i - 1] / 3 + 1; }
        int main(void) {
            for (int n = 0; n < 100; n++) kernel(n);
            for (int call = 0; call < 400; call++) kernel(20000);
            for (int call = 0; call < 2; call++) kernel(4000000);
            return a[5] < 0;
        }""")
    calls = {harness.input.description: harness.input.calls for harness in bench.timer.harnesses}
    assert calls.keys() == {"n=20000 (400 calls)", "n=4000000 (2 calls)"}, origin
    assert calls["n=20000 (400 calls)"] >= 400
    assert calls["n=4000000 (2 calls)"] == pytest.approx(2)


def test_given_sizes_are_used_and_the_rest_follow(prepare):
    _, _, origin = prepare(
        """void kernel(int rows, int cols, int stride, float scale, float *a) {
            for (int r = 0; r < rows; r++) for (int c = 0; c < cols; c++) a[r * stride + c] *= scale;
        }""",
        args={"rows": 30, "cols": 70, "scale": 0.5},
    )
    assert origin.endswith("cols=70, rows=30, scale=0.5, stride=70")


def test_chosen_sizes_stay_within_declared_lengths(prepare):
    _, _, origin = prepare("""
        void kernel(int n, int m, double a[40][90]) {
            for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j + 1] *= 2;
        }""")
    assert origin == "random data, with sizes chosen by Loopwright: m=89, n=40"


@pytest.mark.parametrize(
    ("source", "wrong"),
    [
        pytest.param(
            """typedef struct { int w, h; unsigned char *pixels; } Image;
            void kernel(const Image *in, Image out) {
                for (int y = 0; y < in->h; y++) for (int x = 0; x < in->w; x++)
                    out.pixels[y * in->w + x] = 255 - in->pixels[y * in->w + x];
            }""",
            "out.pixels[in->h * in->w - 1] ^= 1;",
            id="struct fields",
        ),
        pytest.param(
            """void kernel(int n, int m, float **a, float **b) {
                for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j] += b[j][i];
            }""",
            "a[n - 1][m - 1] += b[m - 1][n - 1];",
            id="tables of rows",
        ),
        pytest.param(
            """struct body { double x, v[3]; int kind; };
            void kernel(int n, struct body *p) {
                for (int i = 0; i < n; i++) p[i].x += p[i].v[2] * p[i].kind;
            }""",
            "p[0].x += p[0].v[2] * p[0].kind;",
            id="an array of structs",
        ),
        pytest.param(
            """enum { SHIFT = 3 };
            void kernel(int n, int *a) {
                typedef long wide;
                const int gain = 5;
                for (int i = 0; i < n; i++) a[i] = (wide)a[i] * gain >> SHIFT;
            }""",
            "a[0] += gain == 5;",
            id="constants and local types",
        ),
        pytest.param(
            """void kernel(int n, double *x) {
                double work[n][n];
                for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) x[i] += work[i][j] = x[j] / n / n;
            }""",
            "work[n - 1][n - 1] += 1;",
            id="a local array of variable length",
        ),
        pytest.param(
            """void kernel(int rows, const int *first, const int *column, const float *x, float *y) {
                for (int r = 0; r < rows; r++)
                    for (int e = first[r]; e < first[r + 1]; e++) y[r] += x[column[e]];
            }""",
            "for (int r = 0; r < rows; r++) if (first[r] < first[r + 1]) y[r] += x[column[first[r]]];",
            id="a sparse matrix",
        ),
    ],
)
def test_inputs_are_made_up_for(prepare, source, wrong):
    bench, task, origin = prepare(source)
    assert origin.startswith("random data, with sizes chosen by Loopwright")
    assert len(bench.random) >= 3
    assert status(bench, f'{task.nest.site.text} __asm__ volatile("nop");') == "right"
    assert status(bench, f"{task.nest.site.text} {wrong}") == "wrong"


def test_an_original_that_fails_on_made_up_inputs_is_reported(prepare):
    with pytest.raises(Unmeasurable, match=r"SIGSEGV") as raised:
        prepare("void kernel(int n, int ***a) { for (int i = 0; i < n; i++) a[i][i][i] = 1; }")
    assert "give real inputs with --run" in raised.value.remedy
