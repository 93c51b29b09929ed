"""A rewritten file still follows its macros."""

import pytest
from support import output_of, rewrite

PROGRAM = """\
#include <stdio.h>
#ifndef N
#define N {}
#endif
int a[64][64];
struct row {{ int at[64]; }};
void f(void) {{
    int i, j;
    {}
}}
int main(void) {{
    unsigned digest = 0;
    f();
    for (int k = 0; k < 64 * 64; k++) digest = digest * 31 + a[k / 64][k % 64];
    printf("%u\\n", digest);
}}
"""


@pytest.mark.parametrize(
    ("size", "code", "schedule", "flag"),
    [
        ("10", "for (i = 0; i < N; i++) a[0][i] += i;", "unroll(i,4)", "-DN=23"),
        ("4 + 1", "for (i = 0; i < 2 * N; i++) a[0][i] += i;", "unroll(i,4)", "-DN=23"),
        (
            "10",
            "for (i = 0; i < N; i++) a[0][i] = __builtin_offsetof(struct row, at[i]);",
            "unroll(i,4)",
            "-DN=23",
        ),
        ("2", "for (i = 0; i < 60; i += N) a[0][i] += i;", "unroll(i,4)", "-DN=3"),
        (
            "1",
            "for (j = 1; j < 9; j++) for (i = 1; i < 9; i++) a[i][j] = a[i - N][j - 1] + i;",
            "interchange(j,i)",
            "-DN=-1",
        ),
        (
            "10",
            "\n#ifdef SKIP\nif (N < 0)\n#endif\nfor (i = 0; i < 10; i++) a[0][i] += i;",
            "unroll(i,4)",
            "-DSKIP",
        ),
        ("10", "for (int k = 0; k < N; k++) a[0][k] = sizeof(__typeof__(a[k]));", "unroll(k,4)", "-DN=23"),
    ],
)
def test_another_build_of_the_rewrite_agrees_with_the_original(size, code, schedule, flag, tmp_path):
    source = PROGRAM.format(size, code)

    rewritten = rewrite(source, schedule, function="f")

    assert output_of(rewritten, tmp_path, flag) == output_of(source, tmp_path, flag)
