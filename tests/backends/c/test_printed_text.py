"""The exact text of rewrites: it is what users read and commit."""

import textwrap

import pytest
from support import parse_nest

from loopwright.backends.c.rewrite import render
from loopwright.transform.schedule import Schedule


def rendered(source, schedule):
    return render(Schedule.parse(schedule).apply(parse_nest(source)))


def check(source, schedule, golden):
    rewrite = rendered(source, schedule)
    assert textwrap.dedent(rewrite.site.indent + rewrite.text) == textwrap.dedent(golden)


def test_a_plain_interchange_needs_no_guard_and_keeps_the_users_words():
    source = """\
        #define N 64
        float a[N][N];
        void kernel(void) {
          for(int i=0;i<N;++i)
            // down a column
            for(int j=0;j<N;++j)
              a[j][i] *= 2; // stays outside
        }"""
    golden = """\
        // down a column
        for(int j=0;j<N;++j)
          for(int i=0;i<N;++i)
            a[j][i] *= 2;"""

    check(source, "interchange(i,j)", golden)


def test_unrolling_folds_offsets_and_adds_a_remainder():
    source = """\
        void kernel(int n, float *a) {
            for (int i = 1; i < n; i++)
                a[i] = a[i-1] + a[i+1] * i;
        }"""
    golden = """\
        if (n > 1) {
            for (int i = 1; i < n - 1; i += 2) {
                a[i] = a[i-1] + a[i+1] * i;
                a[i + 1] = a[i] + a[i + 2] * (i + 1);
            }
            for (int i = n - (n - 1) % 2; i < n; i++)
                a[i] = a[i-1] + a[i+1] * i;
        } else {
            for (int i = 1; i < n; i++)
                a[i] = a[i-1] + a[i+1] * i;
        }"""

    check(source, "unroll(i,2)", golden)


def test_pointers_get_a_guard_with_the_original_behind_it():
    source = """\
        void kernel(int n, int m, float *out, const float *in) {
            for (int i = 0; i < n; i++) {
                float sum = 0; /* of a column */
                for (int k = 0; k < m; k++)
                    sum += in[k * n + i];
                out[i] = sum;
            }
        }"""
    golden = """\
        if (n > 0 && m > 0 && n <= 1000000000
            && ((unsigned long)in + sizeof *in * (unsigned long)((long)m * n) <= (unsigned long)out
                || (unsigned long)out + sizeof *out * (unsigned long)n <= (unsigned long)in)) {
            for (int i_tile = 0; i_tile < n; i_tile += 64) {
                float sum_of[64];
                const int i_end = n < i_tile + 64 ? n : i_tile + 64;
                for (int i = i_tile; i < i_end; i++)
                    sum_of[i - i_tile] = 0; /* of a column */
                for (int k = 0; k < m; k++)
                    for (int i = i_tile; i < i_end; i++)
                        sum_of[i - i_tile] += in[k * n + i];
                #if defined(__GNUC__) && !defined(__clang__)
                #pragma GCC ivdep
                #endif
                for (int i = i_tile; i < i_end; i++)
                    out[i] = sum_of[i - i_tile];
            }
        } else {
            for (int i = 0; i < n; i++) {
                float sum = 0; /* of a column */
                for (int k = 0; k < m; k++)
                    sum += in[k * n + i];
                out[i] = sum;
            }
        }"""

    check(source, "strip(i,64); sink(i)", golden)
    assert rendered(source, "jam(i,2)").guards == ("n > 0", "m > 0", "in and out do not overlap")


def test_a_loop_that_is_not_affine_repeats_its_test():
    source = """\
        void kernel(int *next, float *a) {
            for (int at = 0; at >= 0; at = next[at])
                a[at] += 1;
        }"""
    golden = """\
        for (int at = 0; at >= 0; at = next[at]) {
            a[at] += 1;
            at = next[at];
            if (!(at >= 0))
                break;
            a[at] += 1;
        }"""

    check(source, "unroll(at,2)", golden)


@pytest.mark.parametrize(
    ("body", "independent"),
    [
        ("a[i][j] = b[i][j];", True),
        ("a[i][j] = a[i][j - 1] + b[i][j];", False),
        ("{ float t[2]; t[0] = t[1] = 0; t[j & 1] = b[i][j]; a[i][j] = t[0]; }", False),
    ],
    ids=["a copy", "a recurrence", "an array that the iterations share on the stack"],
)
def test_gcc_is_told_to_ignore_dependences_only_where_there_are_none(body, independent):
    source = f"""\
        void kernel(int n, float a[n][n], float b[n][n]) {{
            for (int j = 1; j < n; j++)
                for (int i = 0; i < n; i++)
                    {body}
        }}"""

    assert ("#pragma GCC ivdep" in rendered(source, "interchange(j,i)").text) == independent


def test_the_original_behind_a_guard_gets_no_space_before_a_tab():
    source = b"""void kernel(int n, float *a, float *b) {
  for (int j = 0; j < n; j++)
    for (int i = 0; i < n; i++)
\ta[i * n + j] = b[j];
}"""

    text = rendered(source, "interchange(j,i)").text

    assert "\n\t  a[i * n + j] = b[j];" in text
    assert " \t" not in text
