"""Vector types, buffers and threads in whole programs, built and compared with the original."""

import pytest
from comparing import same_output
from support import CHECKED, output_of, rewrite

from loopwright.transform.openmp import parallel

BLOCK = "interchange(i,j); vectorize(j,12); pack(b,i); jam(i,4)"


def product(term="a[i * p + k] * b[k * n + j]", bound="p", ctype="float", head="#include <stdlib.h>"):
    """Each array is exactly as large as it must be, so the sanitizer sees any access beyond it."""
    return f"""{head}
        static void kernel(int m, int n, int p, const {ctype} *a, const {ctype} *b, {ctype} *c) {{
            for (int i = 0; i < m; i++)
                for (int j = 0; j < n; j++) {{
                    {ctype} sum = -0.0f;
                    for (int k = 0; k < {bound}; k++)
                        sum += {term};
                    c[i * n + j] = sum;
                }}
        }}
        static void run(int m, int n, int p, int rows) {{
            {ctype} a[m * p], b[rows * n], c[m * n];
            for (int x = 0; x < m * p; x++) a[x] = ({ctype})(x % 7) / 3;
            for (int x = 0; x < rows * n; x++) b[x] = ({ctype})(x % 11 + 1) / 7;
            kernel(m, n, p, a, b, c);
            for (int x = 0; x < m * n; x++) printf("%a\\n", c[x]);
        }}
        int main(void) {{
            for (int n = 1; n < 30; n += 7) run(9, n, 10, {"8" if bound == "i" else "10"});
        }}"""


@pytest.mark.parametrize("ctype", ["float", "double"])
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_a_register_block_is_written_as_vectors(tmp_path, ctype, cc):
    compiler = CHECKED if cc == "gcc" else ["clang", "-ffp-contract=off"]

    text = same_output(tmp_path, product(ctype=ctype), BLOCK, compiler=compiler)

    assert f"sum_of[0] += a[i * p + k] * *(const {ctype}_x" in text
    assert "= malloc(" in text


@pytest.mark.parametrize(
    "term", ["0.1 * b[k * n + j]", "b[k * n + j] * k", "b[k * n + j] * 16777217", "b[k * n + j] + (float)j"]
)
def test_arithmetic_that_a_vector_would_do_differently_stays_in_a_loop(tmp_path, term):
    text = same_output(tmp_path, product(f"a[i * p + k] * ({term})"), "vectorize(j,4)")

    assert "sum_of[lane] += " in text


def test_a_division_by_a_vector_opens_no_comment(tmp_path):
    assert "]/(*(const" in same_output(tmp_path, product("a[i * p + k]/b[k * n + j]"), "vectorize(j,4)")


def test_a_triangle_is_copied_no_further_than_it_is_read(tmp_path):
    assert "b_packed" in same_output(tmp_path, product(bound="i"), BLOCK)


@pytest.mark.parametrize("head", ["", "#include <stdlib.h>\n#define malloc(bytes) nonsense"])
def test_a_buffer_needs_no_header(tmp_path, head):
    assert "__builtin_malloc(" in same_output(tmp_path, product(head=head), BLOCK)


def test_a_buffer_is_freed_where_the_function_has_another_use_for_that_name(tmp_path):
    source = product().replace("for (int i = 0;", "enum { busy, free };\nfor (int i = 0;")

    assert "__builtin_free(" in same_output(tmp_path, source, BLOCK)


def test_the_original_runs_where_there_is_no_memory_or_no_gnu_c(tmp_path):
    old = f"#include <stdio.h>\n{product()}"
    new = rewrite(old, BLOCK, function="kernel").decode()
    expected = output_of(old, tmp_path)
    # Either way, the new loops would be seen if they ran.
    spoiled = new.replace("free(scratch);", "abort();")

    assert output_of(spoiled.replace("= malloc(", "= 0 * ("), tmp_path, "-w") == expected
    assert output_of(spoiled.replace("#ifdef __GNUC__", "#if 0"), tmp_path) == expected
    with pytest.raises(AssertionError):
        output_of(spoiled, tmp_path)


@pytest.mark.parametrize("flags", [(), ("-fopenmp",)])
def test_threads_keep_variables_from_outside_to_themselves(tmp_path, flags):
    source = """
        static float a[400][400];
        static unsigned kernel(int n) {
            int i, j;
            float running;
            unsigned count = 0;
            for (i = 0; i < n; i++) {
                running = 0;
                for (j = 0; j <= i; j++) {
                    running += (float)(i + j) / 3;
                    a[i][j] = running;
                    count += (unsigned)j;
                }
            }
            return count;
        }
        int main(void) {
            printf("%u\\n", kernel(400));
            for (int i = 0; i < 400; i++) printf("%a\\n", a[i][i]);
        }"""

    text = same_output(tmp_path, source, "parallel(i)", *flags)

    assert "#pragma omp parallel for reduction(+ : count) schedule(static, 1) if (" in text


def test_a_block_that_declares_the_outer_counter_does_not_capture_a_skewed_one(tmp_path):
    source = """
        static int a[9][9];
        static void kernel(int n) {
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++)
                    if (n) { static const char i = 5; a[j][0] += i + j; }
        }
        int main(void) {
            kernel(9);
            for (int i = 0; i < 9; i++) printf("%d\\n", a[i][0]);
        }""".replace("static const char", "char")

    assert "i_at" in same_output(tmp_path, source, "skew(i,j)")


def test_split_sums_stay_close_to_the_original(tmp_path):
    old = "#include <stdio.h>\n" + product("a[i * p + k] * b[j * p + k]", ctype="double")
    new = rewrite(old, "accumulate(k,4); jam(j,2)", function="kernel", reassociate=True)

    before, after = ([float.fromhex(x) for x in output_of(text, tmp_path).split()] for text in (old, new))

    assert after != before
    assert after == pytest.approx(before, rel=1e-14)


def test_vectors_keep_their_lanes_when_a_type_macro_changes(tmp_path):
    head = "#include <stdio.h>\n#ifndef REAL\n#define REAL double\n#endif"
    old = product(ctype="REAL", head=head)
    new = rewrite(old, BLOCK, function="kernel")

    assert b"vector_size(" in new
    assert output_of(new, tmp_path, "-DREAL=float") == output_of(old, tmp_path, "-DREAL=float")


@pytest.mark.parametrize("flags", [["-fopenmp"], []])
def test_each_thread_packs_its_own_panel(tmp_path, flags):
    head = "#include <stdlib.h>\n#ifdef _OPENMP\n#include <omp.h>\n#endif"
    source = product(head=head).replace(
        "for (int n = 1; n < 30; n += 7) run(9, n, 10, 10)", "run(40, 500, 90, 90)"
    )

    text = same_output(tmp_path, source, f"{BLOCK}; parallel(j)", *flags)

    assert "own_b_packed)[12] = b_packed + (long)omp_get_thread_num() * " in text


def test_threads_with_buffers_link_as_cpp(tmp_path):
    source = """#include <stdio.h>
        static float a[64][64], b[64][64];
        static void kernel(int n) {
            for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
                a[i][j] += b[k][i];
        }
        int main(void) { b[3][5] = 2; kernel(64); printf("%g", a[5][9]); }"""

    new = rewrite(source, "pack(b,j); parallel(i)", function="kernel")

    assert output_of(new, tmp_path, "-fopenmp", "-Wall", "-Werror", compiler=["g++"]) == "2"


def test_a_narrow_counter_of_threads_stays_clear_of_a_negative_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "LEAST_WORK", 0)
    source = """
        static int a[9][256];
        static void kernel(void) {
            for (int i = 0; i < 9; i++)
                for (unsigned char j = 0; j < i - 2; j++)
                    a[i][j] = 1;
        }
        int main(void) {
            kernel();
            for (int i = 0; i < 9; i++) printf("%d\\n", a[i][4]);
        }"""

    assert "omp parallel for" in same_output(tmp_path, source, "parallel(j)", "-fopenmp")


@pytest.mark.parametrize("schedule", ["fuse(i,j)", "pack(b,j)"])
def test_a_temporary_is_not_worked_out_where_its_loop_does_not_run(tmp_path, schedule):
    source = """
        static unsigned a[4], b[4], c[4];
        static void kernel(int n, int top) {
            for (int t = 0; t < n; t++) {
                for (int i = 0; i < t; i++) a[i] += 3;
                for (int j = 0; j < t; j++) {
                    int rest = top - t + 1;
                    for (int k = 0; k < t; k++) c[j] += b[rest - top + k + 2] + a[j];
                }
            }
        }
        int main(void) {
            kernel(4, INT_MAX);
            printf("%u\\n", c[0]);
        }"""

    same_output(tmp_path, source, schedule)


def test_a_row_length_that_only_a_hoisted_element_uses_gets_no_variable(tmp_path):
    source = """
        struct grid { int cols; float *data; };
        static float out[4];
        static void kernel(int n, const struct grid *g) {
            for (int k = 0; k < n; k++)
                for (int i = 0; i < n; i++) out[i] += g->data[k * g->cols + 1];
        }
        int main(void) {
            float data[8] = {1, 2, 3, 4, 5, 6, 7, 8};
            kernel(4, &(struct grid){2, data});
            printf("%a\\n", out[3]);
        }"""

    assert "data_value" in same_output(tmp_path, source, "hoist(i)")


def test_a_typedef_that_hides_const_does_not_make_the_buffer_constant(tmp_path):
    source = product(head="typedef const float given;").replace("const float *b", "given *b")

    assert "float (*b_packed)[12]" in same_output(tmp_path, source, BLOCK)
