"""A helper's body is read in place of its call, and the patch keeps the call."""

import pytest
from comparing import STRICT, same_output
from support import find, output_of, parse_nest, rewrite

from loopwright.errors import InputError
from loopwright.ir import tree

# The kernel runs on separate arrays, on overlapping ones, with rows shorter than its loops, and on nothing.
PROGRAM = """
#include <assert.h>
#include <stdlib.h>
typedef struct { int w, h; int *data; } Image;
static int cells[800];
%s
void kernel(int n, int m, Image in, Image *out) {
    (void)in, (void)out;
    for (int x = 1; x < m; x++)
        for (int y = 1; y < n; y++) { %s }
}
int main(void) {
    int runs[][4] = {{9, 7, 11, 400}, {9, 7, 11, 3}, {8, 9, 9, 0}, {9, 9, 4, 400}, {0, 5, 9, 400}};
    for (int r = 0; r < 5; r++) {
        Image in = {runs[r][2], 12, cells + 50}, out = {runs[r][2], 12, cells + 50 + runs[r][3]};
        unsigned digest = 0;
        for (int i = 0; i < 800; i++) cells[i] = i * 7 %% 31;
        kernel(runs[r][0], runs[r][1], in, &out);
        for (int i = 0; i < 800; i++) digest = digest * 31 + cells[i];
        printf("%%u\\n", digest);
    }
}"""
GET = "static int get(Image p, int x, int y) { return p.data[y * p.w + x]; }\n"
SET = "static void set(Image *p, int x, int y, int v) { p->data[y * p->w + x] = v; }\n"
IDX = "static int idx(int x, int y, int w) { return y * w + x; }\n"
CLAMP = "static int clamp(int v, int lo, int hi) { if (v < lo) return lo; return v > hi ? hi : v; }\n"

EXACT = {
    "index": (IDX, "out->data[idx(x, y, out->w)] += in.data[idx(x - 1, y, in.w)];"),
    "index temporary": (IDX, "int at = idx(x, y, in.w); out->data[at] = in.data[at - 1] + out->data[at];"),
    "index in size_t": (
        "static size_t at(size_t x, size_t y, size_t w) { size_t row = y * w; return row + x; }",
        "out->data[at(x, y, in.w)] += in.data[at(x - 1, y - 1, in.w)];",
    ),
    "index from a field": (
        "static int at(const Image *p, int x, int y) { return y * p->w + x; }",
        "out->data[at(out, x, y)] += in.data[at(&in, x, y - 1)];",
    ),
    "getter and setter": (GET + SET, "set(out, x, y, get(in, x - 1, y) + get(*out, x, y));"),
    "helpers that call helpers": (
        GET + SET + "static void blend(Image a, Image *b, int x, int y) { set(b, x, y, get(a, y, x) + 1); }",
        "blend(in, out, x, y);",
    ),
    "assertion": (
        SET + "static int get(Image p, int x, int y) { assert(y < p.h); return p.data[y * p.w + x]; }",
        "set(out, x, y, get(in, x - 1, y) + 1);",
    ),
    "early return": (
        SET + """static int get(Image p, int x, int y) {
            if (x < 0 || x >= p.w || y < 0 || y >= p.h) return 0;
            return p.data[y * p.w + x];
        }""",
        "set(out, x, y, get(in, x - 3, y - 90) + get(in, x - 3, y + 1));",
    ),
    "clamp": (GET + SET + CLAMP, "set(out, x, y, get(in, clamp(x - 3, 0, in.w - 1), clamp(y, 2, 5)));"),
    "row": (
        "static int *row(const Image *p, int y) { return p->data + y * p->w; }",
        "int *to = row(out, y); to[x] += row(&in, y - 1)[x];",
    ),
    "element": (
        """static int *at(Image p, int x, int y) { return &p.data[y * p.w + x]; }
        static void swap(int *a, int *b) { int t = *a; *a = *b; *b = t; }""",
        "swap(at(in, x, y), at(*out, x, y));",
    ),
    "global": (
        "static int w = 20; static int *at(int x, int y) { return cells + y * w + x; }",
        "*at(x, y) += *at(x - 1, y);",
    ),
}  # fmt: skip
# Of these only bounds are known, which is enough for the guard.
BOUNDED = {
    "parameters clamped in place": (
        SET + """static int get(Image p, int x, int y) {
            if (x < 0) x = 0;
            if (x >= p.w) x = p.w - 1;
            return p.data[y * p.w + x];
        }""",
        "set(out, x, y, get(in, x - 3, y) + get(in, x + 4, y - 1));",
    ),
    "wrapped argument": (
        GET + SET + "static int wrap(int v, int size) { if (v < 0) return v + size; return v; }",
        "set(out, x, y, get(in, wrap(x - 3, in.w), y - 1));",
    ),
    "narrowed result": (
        SET + "static unsigned char low(int v) { return v; }",
        "set(out, x, y, in.data[low(in.data[x] * y)]);",
    ),
}  # fmt: skip
TRAPS = {
    "a dependence through the helpers": (GET + SET, "set(out, x, y, get(*out, x - 1, y + 1));"),
    "state": ("static int next(void) { static int k; return k++ % 50; }", "in.data[next()] = x;"),
    "a global counter": ("int k; static int next(void) { return k++ % 50; }", "in.data[next()] = x;"),
    "an index with a side effect": (
        "static int at(int x, int y) { cells[0] = cells[0] * 3 % 7 + x; return y * 20 + x; }",
        "int k = at(x, y); cells[k] += 1;",
    ),
    "an argument with a side effect": (
        "static int at(int x, int y, int unused) { (void)unused; return y * 20 + x; }",
        "int k = at(x, y, cells[0] = cells[0] * 3 % 7 + x); cells[k] += 1;",
    ),
    "a narrow parameter": (
        "static int at(unsigned char k) { return k; }", "cells[at(y * 256 + x * 255 + y)] = x;",
    ),
    "a parameter that is changed": (
        "static int at(int x, int y) { x = -x; return y + x + 20; }", "cells[at(x, y)] = x;",
    ),
    "a copy that is changed": (
        "static void set(Image p, int x, int y) { p.w = 1; p.data[y * p.w + x] = x; }", "set(in, x, y);",
    ),
    "a field that the nest changes": (
        SET + "static void shrink(Image *p) { p->w = p->w * 3 % 7; }", "set(out, x, y, x); shrink(out);",
    ),
    "recursion": (
        "static int at(int x, int y) { return x > 0 ? at(x - 1, y + 1) : y; }", "cells[at(x, y)] = x;",
    ),
    "a global that the kernel hides": (
        "static int m = 1; static int at(int x, int y) { return y * m + x; }", "cells[at(x, y)] = x;",
    ),
    "a weak definition": ("__attribute__((weak)) " + IDX.removeprefix("static"), "cells[idx(x, y, 20)] = x;"),
    "an old-style definition": (
        "static int at(x, y) int x, y; { return y * 20 + x; }", "cells[at(x, y)] = x;",
    ),
    "a choice of two rows": (
        "static int *at(int x, int y) { if (x & 1) return cells + x + y; return cells + y * 20 + x; }",
        "*at(x, y) = x;",
    ),
    "a volatile read": (
        "static int at(volatile int *p, int x, int y) { (void)*p; return y * 20 + x; }",
        "cells[at(in.data, x, y)] = x;",
    ),
}  # fmt: skip


def program(helpers, body):
    return PROGRAM % (helpers, body)


@pytest.mark.parametrize("name", [*EXACT, *BOUNDED])
def test_a_nest_with_helpers_is_interchanged_in_the_users_words(name, tmp_path):
    helpers, body = (EXACT | BOUNDED)[name]
    source = program(helpers, body)

    nest = parse_nest(source, function="kernel")
    new = same_output(tmp_path, source, "interchange(x,y)")

    assert not nest.assumptions.may_alias
    assert all(access.exact for access in tree.accesses(nest.body)) == (name in EXACT)
    assert body.split("; ")[-1] in new.partition("} else {")[0].partition("void kernel")[2]


@pytest.mark.parametrize("name", TRAPS)
def test_a_helper_hides_no_dependence(name):
    with pytest.raises(InputError, match="cannot interchange"):
        rewrite(program(*TRAPS[name]), "interchange(x,y)", function="kernel")


def test_min_and_max_helpers_give_affine_bounds(tmp_path):
    source = """
        static int least(int a, int b) { if (a <= b) return a; else return b; }
        static long most(long a, long b) { return a > b ? a : b; }
        int a[40][40];
        void kernel(int n, int r) {
            for (int i = 0; i < n; i++)
                for (int j = most(i - r, 0); j < least(i + r, n); j++) a[j][i] += i * 3 + j;
        }
        int main(void) {
            kernel(30, 4), kernel(5, 9), kernel(9, 0), kernel(9, -2), kernel(0, 3);
            for (int i = 0; i < 1600; i++) printf("%d ", a[i / 40][i % 40]);
        }"""

    assert len(tree.loops(parse_nest(source, function="kernel").body)) == 2
    same_output(tmp_path, source, "interchange(i,j)")


def test_a_clamp_whose_ends_are_crossed_runs_the_original(tmp_path):
    source = f"""
        {CLAMP}
        int a[20];
        void kernel(int lo, int hi) {{
            for (int i = 0; i < 9; i++)
                for (int j = 0; j < clamp(i, lo, hi); j++) a[j] += i;
        }}
        int main(void) {{ kernel(2, 6), kernel(6, 2); for (int j = 0; j < 9; j++) printf("%d ", a[j]); }}"""

    same_output(tmp_path, source, "strip(j,2)")


STRIDED = """
    #include <stdio.h>
    #ifndef W
    #define W 20
    #endif
    %s
    int a[400];
    void kernel(int n) {
        for (int x = 0; x < n; x++)
            for (int y = 0; y < n; y++) a[at(x, y)] = a[at(x, y)] * 3 %% 101 + x;
    }
    int main(void) { kernel(9); for (int i = 0; i < 400; i++) printf("%%d ", a[i]); }"""
AT = "static inline int at(int x, int y) { return y * W + x; }\n"


def test_a_macro_in_a_helper_is_a_parameter(tmp_path):
    new = rewrite(STRIDED % AT, "interchange(x,y)", function="kernel")

    for flags in ([], ["-DW=2"]):
        assert output_of(new, tmp_path, *STRICT, *flags) == output_of(STRIDED % AT, tmp_path, *flags)


def test_a_macro_that_has_changed_since_the_helper_is_not_trusted():
    with pytest.raises(InputError, match="cannot interchange"):
        rewrite(STRIDED % f"{AT}#undef W\n#define W 30", "interchange(x,y)", function="kernel")


@pytest.mark.parametrize(("stride", "exact"), [("W", False), ("21", True)])
def test_in_a_header_a_number_that_may_be_a_macros_is_not_trusted(stride, exact, tmp_path):
    (tmp_path / "at.h").write_text(AT.replace("W", stride))

    nest = parse_nest(STRIDED % f'#include "{tmp_path}/at.h"', function="kernel")

    assert all(access.exact for access in tree.accesses(nest.body)) == exact


def test_the_guard_reads_no_field_that_the_helper_would_have_skipped(tmp_path):
    source = """
        struct grid { int w; };
        int a[99], b[9][9];
        static int get(const struct grid *g, int x, int y) { if (!g) return 1; return a[y * g->w + x]; }
        void kernel(int n, const struct grid *g, int to[9][9]) {
            for (int x = 0; x < n; x++)
                for (int y = 0; y < n; y++) to[y][x] = get(g, x, y);
        }
        int main(void) { kernel(5, 0, b); printf("%d", b[4][4]); }"""

    same_output(tmp_path, source, "interchange(x,y)")


def test_a_struct_that_is_completed_after_the_nest_stays_out_of_the_guard(tmp_path):
    source = """
        struct grid;
        static int width(const struct grid *g);
        int a[99];
        void kernel(const struct grid *g) { for (int x = 0; x < width(g); x++) a[x] = x; }
        struct grid { int w; };
        static int width(const struct grid *g) { return g->w; }
        int main(void) { struct grid g = {7}; kernel(&g); printf("%d", a[6]); }"""

    assert same_output(tmp_path, source, "unroll(x,2)").count("g->w") == 1


def test_an_accumulator_in_a_helper_is_not_taken_for_a_reduction():
    (found,) = find("""
        unsigned total;
        static void add(unsigned v) { total += v; }
        void f(int n, const unsigned *a) { for (int i = 0; i < n; i++) add(a[i]); }""")

    assert {
        (a.writes, a.reduction_operator) for a in tree.accesses(found.nest.body) if a.base.text == "total"
    } == {
        (False, None),
        (True, None),
    }


@pytest.mark.parametrize(
    ("record", "bound", "known"),
    [("struct", "l->n", True), ("struct", "n", False), ("union", "l->n", False)],
)
def test_a_field_under_a_test_is_a_parameter_once_its_struct_has_been_read(record, bound, known):
    nest = parse_nest(f"""
        {record} layer {{ int n; float *w; }};
        void f(const {record} layer *l, int n, float *a) {{
            for (int i = 0; i < {bound}; i++) if (a[i] > 0) a[i] *= l->w[i];
        }}""")

    assert all(access.exact for access in tree.accesses(nest.body)) == known
