"""A nest read as a kernel, printed as plain C and called from its place, computes what it did before."""

import os
from random import Random

import pytest
from dense_nests import dense_kernel
from kernels_of import binding_of, kernel_of
from nest_driver import compare
from plain_kernels import ported
from random_nests import random_kernel
from support import find, output_of, parse_nest

from loopwright.analysis.kernels import bind
from loopwright.ir import typed_code as ir
from loopwright.ir.refusal import Refusal
from loopwright.transform.outer_parallelism import expose_parallelism
from loopwright.transform.schedule import Schedule

EXAMPLES = int(os.environ.get("LOOPWRIGHT_TEST_EXAMPLES", "12"))
HEAD = """
#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#define GAIN 1.1f
#define TAPS 3
#define WIDE 40
#define LOW(x, y) ((x) < (y) ? (x) : (y))
enum { SHIFT = 3 };
typedef struct { unsigned char r, g, b; } Pixel;
typedef struct { float at[2], mass; } Body;
struct grid { int rows; double scale; float *cells; long total; short counts[20]; };
static const int table[2][3] = {{1, -2, 3}, {4, 5, -6}};
static float field[9][WIDE];
static int clamp(int v, int low, int high) { if (v < low) return low; if (v > high) return high; return v; }
static float cell(const struct grid *g, int at) { assert(at >= 0); return g->cells[at]; }
static void put(float *to, int at, float v) { if (v < 0) return; to[at] = v; }
static int grey(Pixel p) { int sum = p.r + p.g; sum += p.b; return sum / 3; }
static void put_twice(float *to, int at, float v) { return put(to, at, 2 * v); }
static int next(int *p, int at) { return p[at]++ & 1; }
static int nested(int v) { if (v > 0) { if (v & 1) return 1; } if (v < -9) if (v & 2) return 2; return v; }
"""
# Each array has exactly the elements that the loops may touch, so the sanitizer sees a copy that is too long.
DRIVER = """
static void *noise(size_t count, size_t size, char kind) {
    static unsigned state = 1;
    unsigned char *bytes = malloc(count * size);
    for (size_t at = 0; at < count * (kind == 'b' ? size : 1); at++) {
        state = state * 1664525u + 1013904223u;
        if (kind == 'f') ((float *)bytes)[at] = (float)(state >> 20) / 512 - 3;
        else if (kind == 'i') ((int *)bytes)[at] = (int)(state >> 20) - 2000;
        else bytes[at] = (unsigned char)(state >> 24);
    }
    return bytes;
}
static void show(const void *start, size_t bytes) {
    unsigned hash = 0;
    for (size_t at = 0; at < bytes; at++) hash = hash * 31 + ((const unsigned char *)start)[at];
    printf(" %x", hash);
}
int main(void) {
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
        int n = 9, m = 7, *p = noise(63, 4, 'i'), *q = noise(63, 4, 'i');
        float *a = noise(63, 4, 'f'), *b = noise(63, 4, 'f'), *rows[9];
        Pixel *image = noise(63, 3, 'b');
        Body *bodies = noise(27, 4, 'f');
        struct grid g = {9, 0.3, noise(63, 4, 'f'), 5, {0}};
        for (int i = 0; i < n; i++) rows[i] = noise(7, 4, 'f');
        printf("\\n%d: %ld", (int)at, cases[at](n, m, a, b, p, q, image, bodies, &g, rows));
        show(a, 252), show(b, 252), show(p, 252), show(q, 252), show(image, 189), show(bodies, 108);
        show(g.cells, 252), show(&g.total, 8), show(g.counts, 40), show(field, sizeof field);
        for (int i = 0; i < n; i++) show(rows[i], 28);
    }
}
"""
SIGNATURE = """(int n, int m, float *a, float *b, int *p, int *q, Pixel *image, Body *bodies, struct grid *g,
    float **rows)"""
GRID = "for (int i = 0; i < n; i++) for (int j = 0; j < m; j++)"
LINE = "for (int i = 0; i < n; i++)"
CASES = [
    f"{GRID} b[i * m + j] = GAIN * a[i * m + j] + 0.1 - 1e-3f * (float)sqrt(fabsf(a[j])) + 0x1.8p1f;",
    f"{GRID} q[i * m + j] = (p[j] >> SHIFT) % 7 + (unsigned)p[i] / 3u + 'a' - (int)sizeof(Body) + -~p[0];",
    f"{GRID} q[i * m + j] = clamp(p[i * m + j], -i, table[i % 2][j % 3] + 9) + LOW(i, j) + lroundf(a[j]);",
    f"{GRID} b[i * m + j] = a[clamp(i - 1, 0, n - 1) * m + clamp(j + 1, 0, m - 1)];",
    f"{GRID} b[i * m + j] = i == 0 || j == m - 1 ? 0 : a[(i - 1) * m + j + 1];",
    f"{GRID} {{ if (i < 1 || j + 1 >= m) continue; b[i * m + j] = a[(i - 1) * m + j + 1]; }}",
    f"{GRID} put(b, i * m + j, cell(g, i * m + j) * g->scale);",
    f"{GRID} {{ Pixel own = image[i * m + j]; own.g ^= 5; q[j] = grey(own); image[i * m + j] = own; }}",
    f"{LINE} for (int d = 0; d < 2; d++) bodies[i].at[d] += bodies[i].mass * a[d];",
    f"{GRID} {{ g->total -= p[i * m + j]; g->counts[image[i * m + j].r % 20]++; }}",
    f"{GRID} if (p[i * m + j] > result) result = p[i * m + j];",
    f"{GRID} rows[i][j] = rows[i][j] * 2 + a[j];",
    "for (int i = 2; i < n - 1; i++) for (int j = 1; j < m; j++) rows[i][j] = rows[i - 1][j] + 1;",
    "for (int i = 0; i < 9; i++) for (int j = 0; j < WIDE; j++) field[i][j] += a[i] * j / WIDE;",
    f"float (*v)[m] = (void *)a; {LINE} for (int j = 0; j + TAPS <= m; j++) b[j] = v[i][j + TAPS - 1];",
    f"{LINE} {{ int w[2][2] = {{{{1, 2}}, {{p[i]}}}}; w[1][i & 1] += 3; q[i] = w[1][0] * w[1][1]; }}",
    f"{LINE} {{ int s = 0, v = p[i] & 255; while (v) {{ v >>= 1; if (++s > 5) break; }} q[i] = s; }}",
    f"{LINE} {{ int x = p[i], y; y = x++ > 0 && (x += 2) > 9; q[i] = y ? (x = 3, x) : x--; p[i] = x; }}",
    f"const float *from = a; float *to = b; {GRID} *to++ = *from++ * 2;",
    "int i; for (i = n - 1; i > 0; i--) b[i] = a[i - 1]; result = i;",
    "for (int i = 0; i < n * m - 1; i += 2) b[i + 1] = a[i + 2] + a[60 - i];",
    "for (int i = 0; i < n; i += 3) for (int u = 0; u < 3; u++) b[(i + u) * m + 6] = a[(i + u) * m + 6];",
    "for (size_t i = 0; i < (size_t)n; i++) for (unsigned j = 0; j <= i && j < 7; j++) q[i * 7 + j] = i - j;",
    f"{GRID} {{ float s = a[i * m + j]; for (int c = 0; c < m; c++) b[i * m + c] += s; }}",
    f"{LINE} put_twice(b, i, a[i]);",
    f"{LINE} if (i < 90 * m) b[i] = 1; else b[i] = 0;",
    f"{LINE} if (i > -m && i < 90 * m) b[i] = 1;",
    f"{LINE} {{ b[i] = 1; for (int j = 5; j < 2; j++) b[i + 90] = 2; }}",
    f"{LINE} b[i] = i >= m - 7 ? a[i - m + 7] : a[i + n];",
    f"int new = 2, global = 3; {LINE} {{ float local = new, half = a[i]; b[i] = half * local + global; }}",
    f"{LINE} {{ struct {{ int x, y; }} all[2] = {{{{1, 2}}}}, t; t = all[next(p, i)]; q[i] = t.x + t.y; }}",
    f"{LINE} q[i] = nested(p[i] % 40);",
    f"{LINE} {{ int v = 0; {{ struct {{ int x; float *at; }} t = {{2, a + v++}}; q[i] = t.x + v; }} }}",
    f"{LINE} {{ float s; if ((s = a[i] * 2)) for (int j = 0; j < m; j++) b[i * m + j] = s; }}",
    f"{LINE} for (int v = p[i] & 63; v--;) {{ if (v & 2) continue; if (v == 9) break; q[i] ^= v; }}",
    f"{LINE} {{ int s = 0; do {{ if (++s & 1) continue; q[i] ^= s; }} while (s < (p[i] & 7)); }}",
]


def test_the_forms_of_real_c_become_kernels_that_run_and_agree(tmp_path):
    functions = [
        f"long kernel{at}{SIGNATURE} {{\nlong result = 0;\n{case}\nreturn result;\n}}\n"
        for at, case in enumerate(CASES)
    ]
    names = ", ".join(f"kernel{at}" for at in range(len(CASES)))
    source = f"{HEAD}{''.join(functions)}static __typeof__(kernel0) *cases[] = {{{names}}};{DRIVER}"

    text, kernels, refusals = ported(source, 'printf("!")')

    assert refusals == []
    (tmp_path / "kernels.c").write_text("#include <stdio.h>\n" + kernels)
    new = output_of(text, tmp_path, str(tmp_path / "kernels.c"), "-O0")
    assert new.replace("!", "").splitlines() == output_of(source, tmp_path, "-O0").splitlines()
    assert [at for at, line in enumerate(new.splitlines()[:-1]) if not line.endswith("!")] == []


@pytest.mark.parametrize(
    "schedules",
    [
        ["tile(i,j,4,2)", "unroll(c,2)", "jam(i,2)", "replace(c)", "skew(i,j)", "peel(j)"],
        ["strip(j,4); expand(s,j)", "vectorize(j,4)", "replace(c); jam(j,2); unroll(c,3)"],
    ],
)
def test_a_kernel_made_after_steps_computes_what_the_nest_did(tmp_path, schedules):
    inner = "for (int c = 0; c < 3; c++) b[i * m + j] += s * a[c + j] + nested(p[i] % 40 + c);"
    body = f"{GRID} {{ float s = a[i * m + j]; {inner} }} return 0;"
    functions = "".join(f"long kernel{at}{SIGNATURE} {{ {body} }}\n" for at in range(len(schedules)))
    names = ", ".join(f"kernel{at}" for at in range(len(schedules)))
    source = f"{HEAD}{functions}static __typeof__(kernel0) *cases[] = {{{names}}};{DRIVER}"
    pending = map(Schedule.parse, schedules)

    text, kernels, refusals = ported(source, 'printf("!")', lambda nest: next(pending).apply(nest))

    assert refusals == []
    (tmp_path / "kernels.c").write_text("#include <stdio.h>\n" + kernels)
    new = output_of(text, tmp_path, str(tmp_path / "kernels.c"), "-O0")
    assert new.replace("!", "") == output_of(source, tmp_path, "-O0")
    assert new.count("!") == len(schedules)


def check_random(seed, folder):
    random = Random(seed)
    kernel = dense_kernel(random) if random.random() < 0.3 else random_kernel(random)
    text, kernels, _ = ported(kernel.prelude + kernel.function, "", cflags=" ".join(kernel.flags))
    if kernels:
        (folder / "kernels.c").write_text(kernels.replace("kernel_port", "version_1_port"))
        flags = [flag for flag in kernel.flags if not flag.startswith(("-std", "-pedantic", "-ansi"))]
        own = type(kernel)(kernel.prelude, kernel.function, (*flags, str(folder / "kernels.c")))
        compare(own, {f"as a kernel:\n{kernels}": text[len(kernel.prelude) :]}, folder)
    return bool(kernels)


def test_random_nests_agree_as_kernels(tmp_path):
    assert sum(check_random(f"kernel{seed}", tmp_path) for seed in range(EXAMPLES)) >= EXAMPLES // 4


def function(body):
    return f"void f(int n, int m, float *restrict a, float *restrict b, int *restrict p) {{\n{body}\n}}"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"extern float other(float);{LINE}\nb[i] = other(a[i]);", "it calls `other`"),
        (f"{LINE}\nb[i] = a[p[i]];", "that `a[p[i]]` may reach is not known"),
        (f"{LINE}\nif (p[i]) b[i] = a[i - 1];", "that `a[i - 1]` may reach is not known"),
        (f"{LINE}\nif (a[i] < 0) return;", "cannot have this `return`"),
        (f"{LINE}\nb[i] = (float)(a[i] * 2.0L);", "`2.0L` is not a plain integer"),
        (f"\n{LINE} {{ int t[3] = {{[1] = 2}}; p[i] = t[i % 3]; }}", "this initialiser is not understood"),
        (f"{LINE} {{ union {{ int i; float f; }} u;\nu.f = a[i]; p[i] = u.i; }}", "`u.f` is in a union"),
        (f"{LINE} for (int j = 5; j < 2; j++)\nb[j] = 1;", "`b[j]` is never reached"),
        (f"float **rows = (void *)p; {LINE}\nb[i] = rows[i][i];", "may differ in length"),
        (
            f"{LINE} {{ struct {{ int x, y; }} t[2] = {{{{1, 2}}}};\nt[0] = t[t[0].x]; p[i] = t[0].y; }}",
            "own subscripts",
        ),
    ],
)
def test_what_cannot_be_a_kernel_is_refused_with_its_line(body, reason):
    with pytest.raises(Refusal) as refusal:
        binding_of(function(body))

    assert (refusal.value.line, reason in refusal.value.reason) == (3, True), refusal.value.reason


@pytest.mark.parametrize(
    ("statement", "pointer"),
    [
        ("b[i] = *a; a += p[i];", "a"),
        ("if (p[i]) b[i] = *a++;", "a"),
        ("b[i] = a ? a[i] : 0;", "a"),
        ("float *t = a; a = b; b = t; b[i] = 1;", "t"),
    ],
)
def test_a_pointer_that_changes_or_is_a_value_is_named_with_one_remedy(statement, pointer):
    with pytest.raises(Refusal) as refusal:
        binding_of(function(f"{LINE} {{ {statement} }}"))

    assert refusal.value.reason == f"`{pointer}` is a pointer that changes in the loop, or is used as a value"
    assert refusal.value.remedy == "index a pointer that stays fixed, as in `p[i]`"


def test_an_element_that_is_held_for_an_opaque_statement_leads_to_a_refusal():
    nest = parse_nest(function(f"{LINE} b[0] = (float)(b[0] * 2.0L);"))

    with pytest.raises(Refusal, match="is not a plain integer"):
        bind(Schedule.parse("replace(i)").apply(nest), "kernel")


def test_an_assertion_with_a_side_effect_is_not_dropped_from_a_helper():
    helpers = """#include <assert.h>
    static int checked(int *p, int i) { assert(p[i]++); return p[i]; }
    """
    body = f"{LINE} b[i] = checked(p, i);"

    with pytest.raises(Refusal, match="cannot compute"):
        binding_of(helpers + function(body))


@pytest.mark.parametrize(("test", "m"), [("i == m", -1), ("i == m", 9), ("i > m", 20)])
def test_a_call_in_which_an_access_never_happens_copies_nothing_for_it(test, m):
    binding = binding_of(function(f"{LINE} {{ b[i] = 1; if ({test}) b[i + 90] = 2; }}"))
    sizes = {symbol: {"n": 9, "m": m}[symbol.name] for fact in binding.facts for symbol in fact.symbols}

    assert any(fact.evaluate(sizes) < 0 for fact in binding.facts)


@pytest.mark.parametrize(
    ("value", "steps"),
    [
        ("rows[i][j]", [1]),
        ("rows[2 * i][j]", [2]),
        ("rows[0][j] + rows[i][0]", [1, 1]),
        ("rows[i][j % 5]", []),
    ],
)
def test_a_table_is_copied_in_the_rectangles_that_are_surely_used(value, steps):
    binding = binding_of(function(f"float **rows = (void *)p; {GRID} b[i * m + j] = {value};"))

    (table,) = [argument for argument in binding.arrays if argument.extent.rows]
    assert (table.sure, [rectangle.step for rectangle in table.rectangles]) == (bool(steps), steps)


def test_a_loop_says_what_it_carries():
    body = f"{LINE} for (int j = 1; j < m; j++) {{ a[i * m + j] = a[i * m + j - 1]; p[0] += j; }}"
    outer, inner = ir.loops(kernel_of(function(body)).body)

    assert outer.parallel
    assert [(each.symbol.name, each.operator, each.place is not None) for each in outer.reductions] == [
        ("p", "+", True)
    ]
    assert "flow dependence from `a[i * m + j]` to `a[i * m + j - 1]`" in inner.obstacle.reason


@pytest.mark.parametrize("reassociate", [False, True])
def test_a_floating_sum_is_a_reduction_only_with_leave(reassociate):
    kernel = kernel_of(function(f"{LINE} b[0] += a[i];"), reassociate=reassociate)

    assert (ir.loops(kernel.body)[0].parallel, kernel.exact) == (reassociate, not reassociate)


def test_an_accumulator_that_is_also_read_is_no_reduction():
    (loop,) = ir.loops(kernel_of(function(f"{LINE} {{ p[0] += i; b[i] = p[0]; }}")).body)

    assert not loop.parallel


def test_parallel_loops_are_brought_outward():
    body = f"{GRID} {{ float s = a[i * m + j]; for (int c = 0; c < m; c++) b[i * m + c] += s; }}"
    (found,) = find(function(body))

    assert str(expose_parallelism(found.nest)[0]) == "absorb(j); interchange(j,c)"


@pytest.mark.parametrize(
    ("body", "unsure"),
    [
        (f"{LINE} if (p[i]) b[i] = 1; else b[i] = 2;", []),
        (f"{LINE} if (p[i]) b[i] = 1;", ["b"]),
        (f"{LINE} if (i > 0 && p[i - 1]) b[i] = 1;", ["b"]),
        (f"{LINE} b[i] = a[p[i] & 255];", ["a"]),
        (f"{LINE} b[i] = a[i % 8];", ["a"]),
        (f"{LINE} for (int j = 0; j < n - i; j++) b[i * n + j] = 1;", ["b"]),
        (f"{LINE} for (int j = 0; j <= i; j++) b[i * n + j] = 1;", []),
        (
            f"{GRID} b[i * m + j] = a[(i > 0 ? i - 1 : 0) * m + j] + a[(i < n - 1 ? i + 1 : n - 1) * m + j];",
            [],
        ),
        (
            f"{LINE} for (int d = -2; d <= 2; d++) if (i + d >= 0 && i + d < n) b[i] += p[i + d];",
            [],
        ),
    ],
)
def test_an_array_is_surely_allocated_only_as_far_as_an_access_surely_goes(body, unsure):
    binding = binding_of(function(body))

    assert [argument.pointer for argument in binding.arrays if not argument.sure] == unsure
    assert binding.assumed == ()


def test_blocks_of_a_flat_image_are_independent_where_the_width_is_a_multiple():
    blocks = "for (int y = 0; y < n; y += 8) for (int x = 0; x < m; x += 8)"
    body = f"{blocks} for (int v = 0; v < 8; v++) for (int u = 0; u < 8; u++) b[(y + v) * m + x + u] = a[x];"
    binding = binding_of(function(body))
    size = {symbol: 16 for fact in binding.facts for symbol in fact.symbols}

    assert all(loop.independent for loop in ir.loops(binding.kernel.body))
    assert binding.arrays[-1].extent.elements[1].evaluate(size) == 255
    assert all(fact.evaluate(size) >= 0 for fact in binding.facts)
    assert any(fact.evaluate(dict.fromkeys(size, 12)) < 0 for fact in binding.facts)


def test_a_kernel_runs_only_in_the_build_that_was_read(tmp_path):
    source = """#include <stdio.h>
        #ifdef WIDE
        typedef double real;
        #else
        typedef float real;
        #endif
        #ifndef S
        #define S 3.0f
        #endif
        static real a[64];
        void kernel(int n) { for (int i = 0; i < n; i++) a[i] = (real)i / S / S; }
        int main(void) { kernel(64); for (int i = 0; i < 64; i++) printf("%a ", a[i]); }"""

    new = "\n".join(ported(source, 'printf("!")')[:2])

    assert output_of(new, tmp_path) == "!" + output_of(source, tmp_path)
    for option in ("-DWIDE", "-DS=3.0"):
        assert output_of(new, tmp_path, option) == output_of(source, tmp_path, option)
