"""A patch holds under every value and meaning that the source lets a macro have, or the nest is refused."""

from dataclasses import replace

import pytest
from support import CASES, find, output_of, request, rewrite

from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import open_request

FLAT = """
    #include <stdio.h>
    #ifndef N
    #define N 12
    #endif
    #define LAST N - 1
    static unsigned a[4000];
    void kernel(void) {
        for (int c = 0; c < %s; c++)
            for (int r = 1; r < 9; r++) {
                unsigned *at = &a[%s];
                *at = *at * 3 + (unsigned)r;
            }
    }
    int main(void) {
        unsigned sum = 0;
        for (unsigned i = 0; i < 4000; i++) a[i] = i;
        kernel();
        for (unsigned i = 0; i < 4000; i++) sum = sum * 31 + a[i];
        printf("%%u", sum);
    }"""
SWEEP = """
    float A[64][64], B[64][64], a[64][64], b[64][64];
    %s
    void kernel(int n) {
        for (int c = 1; c < n; c++)
            for (int r = 0; r < n; r++)
                %s = A[r][c] + a[r + 1][c - 1];
    }"""


def case(name):
    return (CASES / "patches" / f"{name}.c").read_bytes()


def refusal(found):
    assert not any(each.nest for each in found)
    return found[0].refusals[0]


@pytest.mark.parametrize("value", ["1<<7", "100+27", "1?130:2"])
def test_new_bounds_bracket_a_macro_that_a_build_can_set(tmp_path, value):
    source = case("macro_value_unbracketed").replace(b"c < N; c++)\n", b"c < (N); c++)\n")
    source = source.replace(b"< N;", b"< (N);") if "?" in value else source

    new = rewrite(source, "sink(c); jam(r,4)", function="kernel")

    assert output_of(new, tmp_path, f"-DN={value}") == output_of(source, tmp_path, f"-DN={value}")


@pytest.mark.parametrize(
    ("bound", "subscript", "schedule", "value"),
    [
        ("N - 1", "r * 64 + c", "unroll(c,4)", "1<<4"),
        ("LAST", "r * 64 + c", "unroll(c,4)", "1<<4"),
        ("2 * N", "r * 64 + c", "unroll(c,4)", "8+5"),
        ("40 / N", "r * 64 + c", "unroll(c,2)", "3*4"),
        ("N", "r * N + c", "interchange(c,r)", "2+10"),
        ("N", "N * r + c", "interchange(c,r)", "10+2"),
    ],
)
def test_an_operator_that_splits_a_macros_value_leaves_the_work_to_the_original(
    tmp_path, bound, subscript, schedule, value
):
    source = FLAT % (bound, subscript)

    new = rewrite(source, schedule, function="kernel")

    assert output_of(new, tmp_path, f"-DN={value}") == output_of(source, tmp_path, f"-DN={value}")


def test_a_macro_that_no_build_can_set_keeps_its_plain_name():
    source = (FLAT % ("N - 1", "r * N + c")).replace("#ifndef N", "").replace("#endif", "")

    assert b"(N)" not in rewrite(source, "unroll(c,4)", function="kernel")


def test_the_array_that_if_switches_is_refused():
    found = refusal(find(case("ifdef_switches_array_macro"), function="kernel"))

    assert (found.line, found.remedy) == (11, "keep one definition of it (line 5)")
    assert "`#if` gives the macro `DST` several meanings" in found.reason


@pytest.mark.parametrize(
    ("definitions", "target"),
    [
        ("#define DST B\n#ifdef X\n#undef DST\n#define DST A\n#endif", "DST[r][c]"),
        ("#define P a\n#define Q b\n#ifdef X\n#define DST P\n#else\n#define DST Q\n#endif", "DST[r][c]"),
        ("#ifdef X\n#define B A\n#endif", "B[r][c]"),
        ("#ifndef X\n#define A B\n#endif", "b[r][c]"),
        ("#ifdef X\n#define OP -\n#else\n#define OP +\n#endif", "a[r + 1][c OP 1]"),
        ("#ifdef X\n#define SHIFT + 1\n#else\n#define SHIFT\n#endif", "a[r SHIFT][c]"),
    ],
    ids=["redefined", "indirect", "not_yet_a_macro", "no_macro_elsewhere", "operator", "suffix"],
)
def test_a_macro_that_may_name_something_else_is_refused(definitions, target):
    assert "only this build's can be checked" in refusal(find(SWEEP % (definitions, target))).reason


def found_with_header(folder, one, other, target):
    (folder / "config.h").write_text(f"#ifdef X\n#define {one}\n#else\n#define {other}\n#endif")
    asked = replace(request(SWEEP % ('#include "config.h"', target)), folder=folder)
    return open_request(asked, Runner()).found


@pytest.mark.parametrize(
    "meanings",
    [("DST A", "DST B", "DST[r][c]"), ("DST(x, y) A[x][y]", "DST(x, y) B[x][y]", "DST(r, c)")],
)
def test_an_array_that_a_header_switches_is_refused(tmp_path, meanings):
    assert "`DST` several meanings" in refusal(found_with_header(tmp_path, *meanings)).reason


def test_a_hint_that_a_header_switches_is_taken_on_trust(tmp_path):
    (found,) = found_with_header(
        tmp_path, "LIKELY(x) __builtin_expect(x, 1)", "LIKELY(x) (x)", "B[r][LIKELY(c)]"
    )

    assert found.nest


@pytest.mark.parametrize(
    ("definitions", "target"),
    [
        ("#ifndef MIN\n#define MIN(x, y) ((x) < (y) ? (x) : (y))\n#endif", "B[r][MIN(c, 9)]"),
        ("#ifndef K\n#define K (sizeof B / sizeof *B - 1)\n#endif", "B[r][K]"),
        ("enum { one = 1 };\n#ifndef X\n#define K one\n#else\n#define K (2 * OTHER)\n#endif", "B[r][c - K]"),
        ("#if 1\n#define DST B\n#endif", "DST[r][c]"),
    ],
)
def test_ordinary_conditional_macros_do_not_stand_in_the_way(definitions, target):
    (found,) = find(SWEEP % (definitions, target))

    assert found.nest


def test_a_loop_that_uses_the_counter_macro_is_refused():
    with pytest.raises(InputError, match="`__COUNTER__`, which each copy of its text would advance") as error:
        rewrite(case("counter_macro_copied"), "unroll(i,2)", function="kernel")

    assert error.value.line == 5


def test_a_line_number_may_be_reported_but_not_computed_with():
    source = "#include <assert.h>\nvoid f(int n, int *a) { for (int i = 0; i < n; i++) { %s; } }"

    assert "computes with `__LINE__`" in refusal(find(source % "a[i] += __LINE__")).reason
    assert find(source % "assert(a[i]); a[i]++")[0].nest
