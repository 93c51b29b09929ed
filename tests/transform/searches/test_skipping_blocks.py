"""Searches that skip clean blocks find what they did before, and read nothing outside their arrays."""

import pytest
from support import CHECKED, find, output_of, parse_nest, request

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import render
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule
from loopwright.transform.searches.plan import planned_searches
from loopwright.tuning.load_source import open_request

HEAD = """\
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define LIMIT 3
#define AT(r, i) a[(r) * n + (i)]
struct record { int id; signed char name[100]; signed char tail[100]; };
static int table[150];
static volatile int port;
int other(int);
static int blank(int c) { return c == 0 || c == 9; }
static int differ(const unsigned char *x, const unsigned char *y, int count) {
    for (int i = 0; i < count; i++)
        if (x[i] != y[i]) return i + 1;
    return 0;
}
static bool any(const short *x, int count) {
    for (int i = 0; i < count; i++)
        if (x[i]) return x[i];
    return 0;
}
"""
ROWS = "for (int r = 0; r < m; r++)"
BYTES = "unsigned char"


def rows(search, before="int i;", result="i"):
    return f"{ROWS} {{ {before} {search} out[r] = {result}; }}"


def first(test):
    return rows(f"for (i = 0; i < n; i++) if ({test}) break;")


# Zeros are clean in each. `a` has m rows of n elements, and `b` is a key of one row.
SEARCHES = {
    "flag and break": (
        BYTES,
        rows("for (int i = 0; i < n; i++) if (AT(r, i)) { ok = 0; break; }", "int ok = 1;", "ok"),
    ),
    "flag in the test": (
        "short",
        rows(
            "for (int i = 0; !hit && i < n; i++) if (a[r * n + i] > LIMIT) hit = i + 1;",
            "int hit = 0;",
            "hit",
        ),
    ),
    "while": (
        BYTES,
        rows("while (i < (size_t)n && row[i] == b[i]) i++;", f"size_t i = 0; {BYTES} *row = a + r * n;"),
    ),
    "unsigned": ("int", rows("for (i = 0; i != (unsigned)n; i++) if (a[r * n + i]) break;", "unsigned i;")),
    "inclusive": ("long", rows("for (i = 0; i <= n - 1; i++) if (a[r * n + i] < 0) break;")),
    "neighbours": ("int", rows("for (i = 0; i + 1 < n; i++) if (AT(r, i) != AT(r, i + 1)) break;")),
    "floats": ("float", first("!(fabsf(a[r * n + i] - b[i]) <= 0.5f)")),
    "overflow ahead": ("int", first("a[r * n + i] == 7 || a[r * n + i] + 1 < 0 || a[r * n + i] * 2 > 1")),
    "temporary": (BYTES, rows("for (i = 0; i < n; i++) { int c = AT(r, i); if (c > 3 && c < 99) break; }")),
    "helper in the test": (BYTES, rows("while (i < n && blank(a[r * n + i])) i++;", "int i = 0;")),
    "exit before the advance": (
        BYTES,
        rows("while (i < n) { if (AT(r, i) == 7) { s += i; break; } i++; }", "int i = 0, s = 0;", "s"),
    ),
    "counter in the test": ("int", first("a[r * n + i] > i % 5")),
    "one array again": ("int", first("b[i] > r")),
    "rows of an array": ("double", "double (*grid)[n ? n : 1] = (void *)a; " + first("grid[r][i] > 1")),
    "triangle": (BYTES, rows("for (i = 0; i < n - 70 * (m - 1 - r); i++) if (AT(r, i)) break;")),
    "last search empty": (BYTES, rows("for (i = 0; i < n - n * (r == m - 1); i++) if (AT(r, i)) break;")),
    "downward rows": (
        BYTES,
        first("AT(r, i)").replace(ROWS, "for (int r = m - 1; r >= 0; r--)"),
    ),
    "trailing": (BYTES, rows("while (i && !a[r * n + i - 1]) i--;", "unsigned i = n;")),
    "down with a key": ("int", rows("for (i = n - 1; i >= 0; i--) if (AT(r, i) != b[i]) break;")),
    "down rows of an array": (
        "short",
        "short (*grid)[n ? n : 1] = (void *)a; "
        + rows("for (i = n - 1; 0 <= i; i--) if (grid[r][i]) break;"),
    ),
    "down a declared array": (
        "int",
        "table[m - 1] = 1; for (long i = n % 140 + 9; i > -999; i--) if (table[i]) return i;",
    ),
    "declared": (
        "int",
        "table[140] = 1; table[n % 150] = 1; for (int i = m; i < 1000; i++) if (table[i]) return i;",
    ),
    "no bound": ("int", "int i = m; table[149] = 1; while (!table[i]) i++; return i;"),
    "field": (
        "int",
        """struct record *p = calloc(1, offsetof(struct record, tail)); int i; p->name[90 + m] = 1;
        for (i = n % 9; i < 500; i++) if (p->name[i]) break; return i;""",
    ),
    "helper": (BYTES, f"{ROWS} out[r] = differ(a + r * n, b, n);"),
    "helper with a bool": ("short", f"{ROWS} out[r] = 2 * any(a + r * n, n);"),
    "helper in a declaration": (
        BYTES,
        f"{ROWS} {{ const int at = differ(&a[r * n], b, n); out[r] = 2 * at; }}",
    ),
}
# Each row stops at one place. The last row and the key end just after the last element that is needed.
# For a search that counts down, both arrays are mirrored.
DRIVER = """
#define RUN(kernel, T) \\
    for (int trial = 0; trial < 120; trial++) { \\
        int m = 1 + trial % 4, n = trial < 4 ? trial : rand() % 300, stop = 0, most = 0; \\
        long out[4] = {0}, result; \\
        T *whole = calloc(4 * 300, sizeof(T)), *a, *b; \\
        for (int r = 0; r < m; r++) { \\
            stop = rand() % 3 ? rand() % (n + 1) : n; \\
            if (stop < n) whole[r * n + stop] = (T)(sizeof(T) == 8 && (T)0.5 == 0 ? -7 : 7); \\
            if (stop + 1 < n) whole[r * n + stop + 1] = (T)INT_MAX; \\
            if (stop > most) most = stop; \\
        } \\
        size_t used = (m - 1) * n + (stop < n && CUT ? stop + 1 : n); \\
        size_t key = most < n && KEY ? most + 1 : n; \\
        a = malloc(used * sizeof(T)), b = calloc(key, sizeof(T)); \\
        for (size_t at = 0; at < used; at++) a[DOWN ? used - 1 - at : at] = whole[at]; \\
        if (DOWN) a -= m * n - used, b -= n - key; \\
        if (!KEY && n) b[rand() % n] = 2; \\
        memset(table, 0, sizeof table); \\
        result = kernel(m, n, a, b, out); \\
        printf("%s %ld %ld %ld %ld %ld\\n", #kernel, result, out[0], out[1], out[2], out[3]); \\
    }
"""
UNCUT = {"counter in the test", "neighbours"}  # these may read on past a 7


def kernel(number, element, body):
    parameters = f"int m, int n, {element} *a, {element} *b, long *out"
    return f"long kernel{number}({parameters}) {{\n{body}\nreturn 0;\n}}\n"


def program():
    kernels = [kernel(number, *search) for number, search in enumerate(SEARCHES.values())]
    runs = (
        f"{{ enum {{ CUT = {int(name not in UNCUT)}, KEY = {int(name != 'one array again')}, "
        f"DOWN = {int('i--' in body)} }}; "
        f"RUN(kernel{number}, {element}) }}\n"
        for number, (name, (element, body)) in enumerate(SEARCHES.items())
    )
    return f"#include <stddef.h>\n{HEAD}{''.join(kernels)}{DRIVER}int main(void) {{\n{''.join(runs)}}}\n"


def skipping(source, after=""):
    """The program after each kernel's seed, with the smaller of its blocks."""
    opened = open_request(request(source.encode()), Runner())
    rewrites = {}
    for found in opened.found:
        if found.nest and found.function.startswith("kernel"):
            space = Space(found.nest, "default")
            for seed in space.seeds()["skip"]:
                later = space.extended(seed, Schedule.parse(after).steps) or seed
                rewrites[found.function] = render(space.nest(later))
    assert [name for at, name in enumerate(SEARCHES) if f"kernel{at}" not in rewrites] == []
    return apply_rewrites(opened.program.source, list(rewrites.values())).decode()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return output_of(program(), tmp_path_factory.mktemp("original"), compiler=[*CHECKED, "-O0"])


@pytest.mark.parametrize(
    ("after", "build"),
    [("", [*CHECKED, "-O0"]), ("peel(r); unroll(r,2)", [*CHECKED, "-O0"]), ("", ["clang", "-O2", "-w"])],
    ids=["sanitizers", "then other steps", "optimised"],
)
def test_a_search_that_skips_finds_the_same_and_stays_within_its_arrays(after, build, expected, tmp_path):
    assert output_of(skipping(program(), after), tmp_path, compiler=build) == expected


UNPROVED = "may not exist beyond where the search ends"
IDLE = "lets an iteration do nothing but advance"
REFUSED = [
    ("for (int i = 0; i < n; i++) if (!a[i]) return i;", UNPROVED),
    ("struct record *p = (void *)a; for (int i = 0; i < n; i++) if (p->tail[i]) return i;", UNPROVED),
    ("int **p = (void *)a; " + first("p[r][i]"), UNPROVED),
    (rows("for (i = 0; i < n; i++) if (AT(r, i)) break; other(i);"), UNPROVED),
    (first("AT(r, i) && b[i]"), "`b[i]` is read only under a condition"),
    (first("100 / AT(r, i) == 3"), "may trap"),
    (first("(int)(AT(r, i) * 1e9) == 3"), "may trap"),
    (first("table[AT(r, i)]"), "does not move by one element"),
    (first("AT(r, 2 * i)"), "does not move by one element"),
    (first("AT(r, i) == port"), "volatile"),
    (first("AT(r, i) == other(i)"), "other"),
    (rows("for (i = 0; i < n; i++) { b[0]++; if (AT(r, i)) break; }"), IDLE),
    (rows("for (i = 0; i < n; i++) { if (AT(r, i)) break; p++; }", "int i, *p = b;", "*p"), IDLE),
    (rows("for (i = 0; i < n; i++) { if (AT(r, i)) break; last = i; }", "int i, last = 0;", "last"), IDLE),
    (rows("for (i = 0; i < n; i++) if (sqrt(AT(r, i)) > 2) break;"), IDLE),
    (rows("for (i = 0; i < n; i += 2) if (AT(r, i)) break;"), "moving a counter by 1"),
    (rows("for (i = 0, n = 9; i < n; i++) if (b[i]) break;"), "starts more than its counter"),
]


def test_a_search_is_refused_where_reading_ahead_is_not_proved_safe():
    source = HEAD + "".join(kernel(number, "int", body) for number, (body, _) in enumerate(REFUSED))
    nests = {found.function: found.nest for found in find(source.encode()) if found.nest}

    for number, (body, reason) in enumerate(REFUSED):
        with pytest.raises(Refusal) as refusal:
            Schedule.parse("skip(i,64)").apply(nests[f"kernel{number}"])
        assert reason in refusal.value.reason, body


def test_rows_are_limited_by_the_last_search_even_where_a_store_may_reach_them():
    search = (
        "for (size_t r = 0; r < m; r++) { size_t i = 0; while (i < n && !a[r * n + i]) i++; out[r] = i; }"
    )
    nest = parse_nest(
        f"typedef unsigned long size_t; void f(size_t m, size_t n, char *a, long *out) {{ {search} }}"
    )

    (search,) = planned_searches(Schedule.parse("skip(loop,64)").apply(nest)).values()

    assert nest.assumptions.may_alias
    assert [stream.last is not None for stream in search.streams] == [True]


def test_threads_cannot_share_how_far_earlier_searches_have_read():
    source = "void kernel(int m, int n, int *b, long *out) {\n%s\n" + first("b[i] > r") + " }"

    with pytest.raises(Refusal, match="among threads"):
        render(Schedule.parse("skip(i,64); parallel(r)").apply(parse_nest(source % "")))
    with pytest.raises(Refusal, match=UNPROVED):
        Schedule.parse("skip(i,64)").apply(parse_nest(source % "#pragma omp parallel for", cflags="-fopenmp"))
