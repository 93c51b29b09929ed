"""A build in which `#if` or `-D` gives a nest another meaning compiles the original loops."""

from dataclasses import replace

import pytest
from support import output_of, request

from loopwright.sandbox import Runner
from loopwright.tuning import variants

PROGRAM = """
    #include <stdio.h>
    static float A[16][16], B[16][16];
    #include "config.h"
    void kernel(int n) { if (n) %s else A[0][0] = 1; }
    int main(void) {
        double sum = 0;
        for (int i = 0; i < 256; i++) A[i / 16][i %% 16] = (float)(i * i %% 7);
        kernel(3);
        for (int i = 0; i < 256; i++) sum += (A[i / 16][i %% 16] + 3 * B[i / 16][i %% 16]) * i;
        printf("%%f", sum);
    }"""
SWEEP = "for (int c = 1; c < n; c++) for (int r = 0; r < n; r++) { %s; }"
SHIFT = SWEEP % "DST[r][c] = A[r + 1][c - 1] + 1"
COUNTED = "for (ix c = 0; c < (ix)n - 1; c++) for (int r = 0; r < n; r++) B[r][c] += A[r][c];"


def either(other, own):
    return f"#ifdef OTHER\n{other}\n#else\n{own}\n#endif\n"


def patched(folder, config, loops, schedule="interchange(c,r)"):
    (folder / "config.h").write_text(f"#ifndef CONFIG_H\n#define CONFIG_H\n{config}\n#endif\n")
    asked = replace(request(PROGRAM % loops, function="kernel"), folder=folder)
    return variants.apply(asked, Runner(), schedule)[0]


SWITCHED = {
    "helper": (
        either(*(f"static float get(int r, int c) {{ return {array}[r][c]; }}" for array in "BA")),
        SWEEP % "B[r][c] = get(r + 1, c - 1) + 1",
    ),
    "trace": (
        either('#define TRACE(r) printf("%d", r)', "#define TRACE(r)"),
        SWEEP % "B[r][c] += 1; TRACE(r)",
    ),
    "level": (
        (
            '#ifndef OTHER\n#define OTHER 0\n#endif\n#if OTHER > 0\n#define TRACE(r) printf("%d", r)\n'
            "#else\n#define TRACE(r)\n#endif"
        ),
        SWEEP % "B[r][c] += 1; TRACE(r)",
    ),
    "declaration": (either("static float (*DST)[16] = A;", "static float DST[16][16];"), SHIFT),
    "include": (either('#include "a.h"', '#include "b.h"'), SHIFT),
    "pasted": (
        (
            "#ifndef OTHER\n#define OTHER 0\n#endif\n#define GRID0 B\n#define GRID1 A\n"
            "#define JOIN(a, b) a##b\n#define GRID(k) JOIN(GRID, k)"
        ),
        SHIFT.replace("DST", "GRID(OTHER)"),
    ),
}


@pytest.mark.parametrize("kind", SWITCHED)
def test_a_build_that_switches_what_the_nest_uses_keeps_its_results(tmp_path, kind):
    config, loops = SWITCHED[kind]
    for array in "AB":
        (tmp_path / f"{array.lower()}.h").write_text(f"#define DST {array}\n")

    new = patched(tmp_path, config, loops)

    assert output_of(new, tmp_path, "-DOTHER") == output_of(PROGRAM % loops, tmp_path, "-DOTHER")


@pytest.mark.parametrize(
    ("config", "option"),
    [
        (either("typedef unsigned long ix;", "typedef int ix;"), "-DOTHER"),
        ("#ifndef INDEX\n#define INDEX int\n#endif\ntypedef INDEX ix;", "-DINDEX=unsigned"),
    ],
)
def test_a_build_that_counts_in_another_type_keeps_its_results(tmp_path, config, option):
    new = patched(tmp_path, config, COUNTED, "unroll(c,4)")

    assert output_of(new, tmp_path, option) == output_of(PROGRAM % COUNTED, tmp_path, option)


@pytest.mark.parametrize(
    ("config", "loops", "schedule"),
    [
        (
            either('#define REPORT() printf("%f", t)', "#define REPORT()"),
            "{ float t = -1; " + SWEEP % "t = A[r][c]; B[r][c] = t * t" + " REPORT(); }",
            "strip(r,4); expand(t,r)",
        ),
        (
            "static int spare, *limit = &spare;",
            "{\n#ifdef OTHER\nlimit = &n;\n#endif\n" + SWEEP % "B[r][c]++; *limit = 1" + "}",
            "unroll(r,2)",
        ),
    ],
    ids=["read_afterwards", "address_taken"],
)
def test_a_build_that_has_other_uses_for_a_variable_keeps_its_results(tmp_path, config, loops, schedule):
    new = patched(tmp_path, config, loops, schedule)

    assert output_of(new, tmp_path, "-DOTHER") == output_of(PROGRAM % loops, tmp_path, "-DOTHER")


def test_the_analysed_build_runs_the_new_loops(tmp_path):
    config = SWITCHED["level"][0] + "\n#ifndef INDEX\n#define INDEX int\n#endif\ntypedef INDEX ix;"
    new = patched(tmp_path, config, COUNTED.replace("B[r][c] += A[r][c];", "{ TRACE(r); B[r][c] += 1; }"))

    marked = new.replace(b"TRACE(r);", b'printf("new");', 1)

    assert output_of(marked, tmp_path, "-Wall", "-Wundef", "-Werror").startswith("new")


def test_sizes_hints_and_include_guards_need_no_test(tmp_path):
    config = either("#define N 4\n#define INLINE", "#define N 8\n#define INLINE inline")
    config += "static INLINE float twice(float x) { return 2 * x; }"

    new = patched(tmp_path, config, SWEEP % "B[r][c] = twice(A[r][c]) + N")

    assert b"#if" not in new
