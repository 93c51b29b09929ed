"""A build in which `#if` or `-D` gives a nest another meaning compiles the original loops."""

from dataclasses import replace

import pytest
from support import output_of, request, rewrite

from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.tuning import variants
from loopwright.tuning.load_source import read_program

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


def patched(folder, config, loops, schedule="interchange(c,r)", **options):
    (folder / "config.h").write_text(f"#ifndef CONFIG_H\n#define CONFIG_H\n{config}\n#endif\n")
    asked = replace(request(PROGRAM % loops, function="kernel", **options), folder=folder)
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
        ("#ifndef INDEX\n#if 1\n#define INDEX int\n#endif\n#endif\ntypedef INDEX ix;", "-DINDEX=unsigned"),
        ("typedef int ix;\ntypedef unsigned long wide;\n#ifdef OTHER\n#define ix wide\n#endif", "-DOTHER"),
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


def default(name, value):
    return f"#ifndef {name.partition('(')[0]}\n#define {name} {value}\n#endif\n"


def same_with(options, new, source, folder, compiler="gcc"):
    found, expected = (output_of(each, folder, *options, compiler=[compiler]) for each in (new, source))
    return found == expected


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("config", "target", "option"),
    [
        (default("DST", "B"), "DST[r][c]", "-DDST=A"),
        (default("AT(y, x)", "B[y][ x ]"), "AT(r, c)", "-DAT(y,x)=A[y][x]"),
        (default("LDA", "(n + 1)"), "B[r][c + LDA]", "-DLDA=(int)A[0][3]++ % 2"),
    ],
    ids=["array", "function_like", "variable"],
)
def test_a_default_runs_the_new_loops_until_it_is_replaced(tmp_path, config, target, option, compiler):
    loops = SHIFT.replace("DST[r][c]", target)
    new = patched(tmp_path, config, loops)

    marked = new.replace(b"+ 1;", b'+ printf("new");', 1)

    assert output_of(marked, tmp_path, "-Wall", "-Werror", compiler=[compiler]).startswith("new")
    assert same_with([option], marked, PROGRAM % loops, tmp_path, compiler)


def test_an_array_that_the_command_line_names_may_be_another(tmp_path):
    new = patched(tmp_path, "", SHIFT, defines=("DST=B",))

    assert same_with(["-DDST=A"], new, PROGRAM % SHIFT, tmp_path)


def test_a_build_without_restrict_may_pass_one_array_twice(tmp_path):
    source = (
        default("RESTRICT", "restrict")
        + f"""#include <stdio.h>
        void kernel(int n, float (*RESTRICT DST)[4], float (*RESTRICT A)[4]) {{ {SHIFT} }}
        int main(void) {{ static float a[5][4]; kernel(4, a, a); printf("%f", a[0][3]); }}"""
    )

    new = rewrite(source, "interchange(c,r)", function="kernel")

    assert same_with(["-DRESTRICT="], new, source, tmp_path)


SCALED = f"""#include <stdio.h>
{default("N", 40)}{default("S", "2.0f")}%s
static REAL a[64][64], b[64];
void kernel(void) {{
    for (int c = 0; c < N; c++) for (int r = 0; r < N; r++) a[r][c] += %s;
}}
int main(void) {{
    for (int i = 0; i < 64; i++) b[i] = (REAL)i / 7;
    kernel();
    for (int i = 0; i < 64; i++) printf("%%a ", (double)a[1][i]);
}}"""


@pytest.mark.parametrize(
    ("real", "value", "options"),
    [
        (
            "typedef float REAL;",
            "b[c] * S * b[r]",
            ["-DN=2u", "-DN=2e1", "-DS=0.1", "-DS=1.0/3", "-DS=1.0f/3"],
        ),
        (default("REAL", "double"), "0.1 * b[r] * b[c]", ["-DREAL=float"]),
    ],
)
def test_a_number_may_change_its_type(tmp_path, real, value, options):
    source = SCALED % (real, value)

    new = rewrite(source, "vectorize(c,8)", function="kernel")

    assert b"vector_size" in new
    assert [option for option in options if not same_with([option], new, source, tmp_path)] == []


@pytest.mark.parametrize(
    ("macro", "option"),
    [("#define F(x) (S * (x))", "-DS=0.1"), (default("F(x)", "(x)"), "-DF(x)=__builtin_sqrtf(x)")],
)
def test_a_macro_that_may_not_take_a_vector_is_given_none(tmp_path, macro, option):
    source = SCALED % (f"typedef float REAL;\n{macro}", "F(b[c])")

    assert same_with([option], rewrite(source, "vectorize(c,8)", function="kernel"), source, tmp_path)


@pytest.mark.parametrize(
    ("config", "statement", "cause"),
    [
        (
            SWITCHED["declaration"][0] + "#undef OTHER",
            "DST[r][c]++",
            "tests `OTHER`, which a header then changes",
        ),
        (SWITCHED["declaration"][0] + '#include "tidy.h"', "DST[r][c]++", "tests `OTHER`"),
        ("#define JOIN(a, b) a##b", "B[r][c] += JOIN(__COUN, TER__)", "uses `__COUNTER__`"),
        ("", "B[r][c] += __builtin_LINE()", "computes with `__builtin_LINE`"),
    ],
)
def test_what_no_patch_can_keep_is_refused(tmp_path, config, statement, cause):
    (tmp_path / "tidy.h").write_text("#undef OTHER\n")

    with pytest.raises(InputError, match=cause) as error:
        patched(tmp_path, config, SWEEP % statement)

    assert error.value.line == 5


@pytest.mark.parametrize(
    "strict",
    [
        '#pragma GCC optimize("no-fast-math")',
        "#pragma clang fp reassociate(off)",
        '#undef API\n#define API __attribute__((optimize("no-fast-math")))',
    ],
)
def test_a_sum_keeps_its_order_if_another_build_forbids_reordering(strict):
    source = """#define API\n#ifdef EXACT\n%s\n#endif
        API float kernel(int n, float *a) { float s = 0; for (int i = 0; i < n; i++) s += a[i]; return s; }"""

    def reassociates(line):
        program = read_program(request(source % line, cflags="-O2 -ffast-math"), Runner())
        return program.semantics(*program.functions()).reassociates

    assert reassociates("")
    assert not reassociates(strict)


def test_a_switch_may_be_set_by_a_header_that_is_read_before_its_test(tmp_path):
    (tmp_path / "options.h").write_text("#undef OTHER\n")

    assert b"#if !defined(OTHER)" in patched(
        tmp_path, '#include "options.h"\n' + SWITCHED["declaration"][0], SHIFT
    )


@pytest.mark.parametrize(
    ("value", "counter", "option"),
    [("((int)12)", "int", "-DN=2u"), ("(int)sizeof(long)", "int", "-DN=2u"), ("12ul", "size_t", "-DN=3.5")],
    ids=["cast", "sizeof", "no_other_guard"],
)
def test_a_size_may_change_its_type_however_it_is_written(tmp_path, value, counter, option):
    loops = f"for ({counter} c = 0; c < N; c++) for (int r = 0; r < 4; r++) B[r][c] += A[r][c];"

    new = patched(tmp_path, default("N", value), loops, "unroll(c,4)")

    assert same_with([option], new, PROGRAM % loops, tmp_path)


def test_an_empty_default_may_become_volatile(tmp_path):
    new = patched(tmp_path, default("SHARED", "") + "static SHARED float DST[16][16];", SHIFT)

    marked = new.replace(b"+ 1;", b'+ printf("new");', 1)

    assert output_of(marked, tmp_path).startswith("new")
    assert "new" not in output_of(marked, tmp_path, "-DSHARED=volatile")


@pytest.mark.parametrize(
    ("config", "body", "cause"),
    [
        (default("HINT", '_Pragma("GCC diagnostic push")'), "HINT; return r;", "has `_Pragma`"),
        ("#define JOIN(a, b) a##b\n", "return r + JOIN(__COUN, TER__);", "`row` uses `__COUNTER__`"),
    ],
)
def test_a_helper_that_no_test_can_vouch_for_is_refused(tmp_path, config, body, cause):
    with pytest.raises(InputError, match=cause):
        patched(tmp_path, f"{config}static int row(int r) {{ {body} }}", SWEEP % "B[r][c] += A[row(r)][c]")


STEPPED = "{ INDEX k = 250; for (int c = 0; c < 9; c++) { B[0][c] = k; k++; } }"


@pytest.mark.parametrize(
    ("config", "loops", "rule", "option"),
    [
        (
            either("#define SKIP(c) c++", "#define SKIP(c)"),
            "for (int c = 1; c < 9; c += 2) { B[0][c] += 1; SKIP(c); }",
            "normalise(c)",
            "-DOTHER",
        ),
        (default("INDEX", "int"), STEPPED, "unindex(k,c); unroll(c,2)", "-DINDEX=unsigned char"),
    ],
)
def test_a_rule_leaves_other_builds_the_old_function(tmp_path, config, loops, rule, option):
    new = patched(tmp_path, config, loops, rule)

    assert all(same_with(options, new, PROGRAM % loops, tmp_path) for options in ([], [option]))


def test_a_rule_is_refused_where_the_old_function_cannot_be_copied(tmp_path):
    with pytest.raises(InputError, match="with `#undef`"):
        patched(tmp_path, default("INDEX", "int"), f"{STEPPED}\n#undef INDEX\n", "unindex(k,c)")
