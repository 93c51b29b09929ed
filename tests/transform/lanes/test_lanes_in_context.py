"""Lanes are printed from typed code, which must mean what the text does in each build and after each step."""

import subprocess

import pytest
from support import output_of, rewrite

from loopwright.errors import InputError

PRINT = "int printf(const char *, ...);\n"
WARNINGS = ["-Wall", "-Wextra", "-Wfloat-equal", "-Werror"]
OVER_A = """
int a[40];
int main(void) {
    for (int i = 0; i < 40; i++) a[i] = i * 37 % 23 - 9;
    kernel(37, a);
    for (int i = 0; i < 40; i++) printf("%d ", a[i]);
}"""


def assert_same_output(source, schedule, folder, *flags):
    new = rewrite(PRINT + source, schedule, function="kernel")
    assert output_of(new, folder, *flags) == output_of(PRINT + source, folder, *flags)


def over_a(declarations, body):
    kernel = f"void kernel(int n, int *restrict a) {{ for (int i = 0; i < n; i++) {{ {body} }} }}"
    return f"#ifndef K\n#define K 2\n#endif\n{declarations}\n{kernel}{OVER_A}"


@pytest.mark.parametrize("schedule", ["lanes(j,8); parallel(i)", "parallel(i); lanes(j,8)"])
def test_threads_still_know_which_iteration_won(schedule, tmp_path):
    source = """
    int kernel(int n, int m, const int *a) {
        int best = -1, at = -1;
        for (int i = 0; i < n; i++)
            for (int j = 0; j < m; j++) {
                int v = a[i * m + j] * 3;
                if (v >= best) { best = v; at = i * m + j; }
            }
        return at;
    }
    int a[64000] = {[9] = 5, [63001] = 5};
    int main(void) { printf("%d", kernel(1000, 64, a)); }"""

    assert_same_output(source, schedule, tmp_path, "-fopenmp")


@pytest.mark.parametrize("define", ["-DK=1+1", "-DK=2u", "-DK=2.0f"])
def test_a_helper_s_macro_may_have_the_same_value_and_another_meaning(define, tmp_path):
    source = over_a("static int scaled(int v) { return v / K * 4; }", "a[i] = scaled(a[i]);")

    assert_same_output(source, "lanes(i,8)", tmp_path, define)


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        ("typedef int row[K];", "row t; for (int j = 0; j < K; j++) t[j] = a[i] + j; a[i] = t[i % K];"),
        (
            "struct s { int v[K]; } from[40] = {{{[K - 1] = 7}}}, to[40];",
            "to[i] = from[i]; a[i] += to[i].v[K - 1];",
        ),
    ],
)
def test_another_build_may_make_a_type_longer(declarations, body, tmp_path):
    assert_same_output(over_a(declarations, body), "lanes(i,8)", tmp_path, "-DK=5")


def test_another_build_may_make_char_unsigned(tmp_path):
    source = over_a("", "char c = (char)a[i]; a[i] = c / 2;")

    assert_same_output(source, "lanes(i,8)", tmp_path, "-funsigned-char")


def test_a_thread_s_histogram_is_not_too_short_where_char_is_unsigned(tmp_path):
    source = """
    void kernel(int n, const char *restrict s, int *restrict h) { for (int i = 0; i < n; i++) h[s[i]]++; }
    char s[50000] = {(char)200};
    int h[256];
    int main(void) { kernel(50000, s, h); printf("%d %d", h[0], h[200]); }"""

    assert_same_output(source, "parallel(i)", tmp_path, "-funsigned-char", "-fopenmp")


def test_nothing_is_left_unused(tmp_path):
    source = """
    static int capped(int v) {
        for (int j = 0; j < 4; j++) if (v == j) return -j;
        if (v > 20) return 1;
        return v;
    }
    int a[32] = {1, 25, 7};
    void kernel(void) { for (int i = 0; i < 32; i++) a[i] = capped(a[i]); }
    int main(void) { kernel(); printf("%d %d %d", a[0], a[1], a[2]); }"""

    assert_same_output(source, "lanes(i,8)", tmp_path, *WARNINGS)


@pytest.mark.parametrize("clauses", ["default(none) shared(a, n)", "firstprivate(weight)"])
def test_a_helper_s_global_is_not_named_where_openmp_does_not_share_it(clauses):
    source = f"""
    int weight;
    static int weighed(int v) {{ return v * weight; }}
    void kernel(int n, int *restrict a) {{
        #pragma omp parallel for {clauses}
        for (int r = 0; r < 4; r++)
            for (int i = 0; i < n; i++) a[r * n + i] = weighed(a[r * n + i]);
    }}"""

    with pytest.raises(InputError, match="weighed"):
        rewrite(source, "lanes(i,8)")


def test_a_helper_s_field_is_not_named_where_a_later_macro_would_replace_it():
    helper = "struct { int w, h; } size; static int scaled(int v) { return v * size.w; }\n#define w h"

    with pytest.raises(InputError, match="scaled"):
        rewrite(PRINT + over_a(helper, "a[i] = scaled(a[i]);"), "lanes(i,8)", function="kernel")


@pytest.mark.parametrize("body", ["int s = 3; if (c[i] > 9) s = 3; c[i] += k << s;", "c[i] = c[i] != h;"])
def test_what_narrow_lanes_share_builds_without_a_warning(body, tmp_path):
    source = f"""
    void kernel(int n, int k, signed char h, unsigned char *c) {{
        (void)k, (void)h;
        for (int i = 0; i < n; i++) {{ {body} }}
    }}
    unsigned char c[40] = {{200, 5, 77}};
    int main(void) {{ kernel(40, 77, 5, c); printf("%d %d %d", c[0], c[1], c[2]); }}"""

    assert_same_output(source, "lanes(i,32)", tmp_path, *WARNINGS)


def test_a_build_whose_long_has_32_bits_gets_no_lanes():
    new = rewrite("void kernel(int n, long long *a) { for (int i = 0; i < n; i++) a[i] *= 3; }", "lanes(i,8)")

    def has_vectors(target):
        command = ["clang", f"--target={target}", "-E", "-xc", "-"]
        return b"vector_size" in subprocess.run(command, input=new, capture_output=True, check=True).stdout

    assert has_vectors("aarch64-linux-gnu")
    assert not has_vectors("armv7-linux-gnueabihf")
    assert not has_vectors("x86_64-w64-mingw32")


def test_an_arm_that_an_unrolled_channel_does_not_take_is_left_out(tmp_path):
    source = """
    void kernel(int n, const int *restrict in, int *restrict out) {
        for (int i = 0; i < n; i++)
            for (int c = 0; c < 3; c++) out[3 * i + c] = c > 0 ? in[i] << (c - 1) : 7;
    }
    int in[8] = {5}, out[24];
    int main(void) { kernel(8, in, out); printf("%d %d %d", out[0], out[1], out[2]); }"""

    assert_same_output(source, "lanes(i,8)", tmp_path, *WARNINGS)


SCALED = "static int scaled(int v) { return v * K; }\n"


@pytest.mark.parametrize(
    "declarations",
    [
        SCALED + "#undef K",
        SCALED + "#undef K\n#define K 2",
        "#define M (K + 1)\nstatic int scaled(int v) { return v * M; }\n#undef M",
        "static int scaled(int v) {\n#define M (K + 1)\nreturn v * M;\n#undef M\n}",
    ],
)
def test_a_helper_s_setting_that_is_gone_at_the_nest_is_refused(declarations):
    with pytest.raises(InputError, match=r"the macro `[KM]`, which a patch could not test"):
        rewrite(PRINT + over_a(declarations, "a[i] = scaled(a[i]);"), "lanes(i,8)", function="kernel")


def test_a_helper_s_setting_that_is_defined_after_the_nest_is_refused():
    source = over_a("static int scaled(int v);", "a[i] = scaled(a[i]);")
    source += "\n#ifndef M\n#define M 3\n#endif\nstatic int scaled(int v) { return v * M; }\n"

    with pytest.raises(InputError, match="the macro `M`"):
        rewrite(PRINT + source, "lanes(i,8)", function="kernel")


def test_a_helper_s_fixed_macro_may_be_gone_at_the_nest(tmp_path):
    helper = "#define M 3\nstatic int scaled(int v) { return v * M; }\n#undef M"

    assert_same_output(over_a(helper, "a[i] = scaled(a[i]);"), "lanes(i,8)", tmp_path)


def test_an_enumerator_beside_a_vector_builds_as_cpp(tmp_path):
    source = """enum { LOW = 3 };
    void kernel(int n, int *a) { for (int i = 0; i < n; i++) a[i] = a[i] > LOW ? a[i] * 2 : LOW; }"""
    (file := tmp_path / "kernel.cpp").write_bytes(rewrite(source, "lanes(i,8)", function="kernel"))

    built = subprocess.run(["g++", "-fsyntax-only", file], check=False, capture_output=True, text=True)

    assert built.returncode == 0, built.stderr
