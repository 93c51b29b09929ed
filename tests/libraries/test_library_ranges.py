"""A call whose formula was rearranged gives way to the loop where it would overflow, or hide an error."""

import pytest
from support import output_of
from test_library_matching import called, matched

pytestmark = pytest.mark.xdist_group("libraries")
LINE = "for (int i = 0; i < n; i++)"
GRID = f"{LINE} for (int j = 0; j < n; j++)"
# Each with its function, and with values of `a`, `b` and the data at which only the call would go wrong.
EXTREMES = [
    (f"{LINE} y[i] /= a;", "sscal", "0x1p-130f, 1, 0x1p-132f"),
    (f"{LINE} y[i] += x[i] / a;", "saxpy", "0x1p-130f, 1, 0x1p-132f"),
    (f"{LINE} y[i] = y[i] * a * b;", "sscal", "0x1p100f, 0x1p100f, 0x1p-120f"),
    (f"{LINE} y[i] = y[i] * a * b;", "sscal", "0x1p-100f, 0x1p-100f, 0x1p120f"),
    (f"{LINE} y[i] = a * (x[i] - y[i]);", "saxpby", "0x1p100f, 1, 0x1p100f"),
    (f"float s = 0; {LINE} s += (x[i] / a) * (x[i] / a); y[0] = s;", "sdot", "0x1p20f, 1, 0x1p70f"),
    (f"float s = 0; {LINE} s += (a * x[i]) * (a * x[i]); y[0] = s;", "sdot", "0x1p20f, 1, 0x1p-80f"),
    (f"float s = 0; {LINE} s += fabsf(x[i]) / n; y[0] = s;", "sasum", "1, 1, 0x1p127f"),
    (f"{GRID} y[i] += a * x[i * n + j] * x[4 + j];", "sgemv", "0x1p-100f, 1, 0x1p80f"),
    (f"{GRID} y[i] += a * x[j * n + i] * x[4 + j];", "sgemv", "0x1p-10f, 1, 0x1p65f"),
    (
        f"{GRID} for (int k = 0; k < n; k++) y[i * n + j] += x[i * n + k] / a * x[k * n + j];",
        "sgemm",
        "0x1p100f, 1, 0x1p80f",
    ),
]


def test_extreme_factors_and_sums_give_what_the_loop_gives(tmp_path):
    functions = "".join(
        f"void f{at}(int n, float a, float b, const float *x, float *y) {{ {body} }}\n"
        for at, (body, _, _) in enumerate(EXTREMES)
    )
    calls = "".join(
        f"show(f{at}, {values}); show(f{at}, 2, 4, 3);" for at, (*_, values) in enumerate(EXTREMES)
    )
    source = f"""#include <math.h>\n#include <stdio.h>\n{functions}
        static void show(void f(int, float, float, const float *, float *), float a, float b, float v) {{
            float x[] = {{v, v, v, v, v, v}}, y[] = {{v, v, v, v}};
            f(2, a, b, x, y);
            printf("%a %a\\n", (double)y[0], (double)y[1]);
        }}
        int main(void) {{ {calls} }}"""
    found = matched(source, "openblas")

    assert called(found) == [f"cblas_{name}" for _, name, _ in EXTREMES]
    expected = output_of(source, tmp_path)
    assert "inf" not in expected
    assert output_of(found.rewritten, tmp_path, "-Wl,--no-as-needed", *found.flags) == expected


def test_a_plain_factor_needs_no_test():
    found = matched(
        f"void f(int n, float a, const float *x, float *y) {{ {LINE} y[i] += a * x[i]; }}", "openblas"
    )

    assert called(found) == ["cblas_saxpy"]
    assert b"fabs" not in found.rewritten


def test_a_constant_whose_reciprocal_overflows_is_not_matched():
    assert not matched(f"void f(int n, float *y) {{ {LINE} y[i] /= 1e-40f; }}", "openblas").matches


def test_data_on_which_the_loop_sets_errno_is_left_to_it(unnamed, tmp_path):
    source = f"""#include <errno.h>\n#include <math.h>\n#include <stdio.h>
        void f(int n, const float *x, float *y) {{
            float sum = 0;
            {LINE} sum += expf(x[i]);
            {LINE} y[i] = expf(x[i]) / sum;
        }}
        int main(void) {{
            float x[] = {{0, 0, 100}}, y[3];
            for (int n = 2; n <= 3; n++) {{ errno = 7; f(n, x, y); printf("%d %g ", errno, (double)y[0]); }}
        }}"""
    found = matched(source, "unnamed", own=unnamed[1], function="f")

    assert called(found) == ["f02"]
    assert output_of(found.rewritten, tmp_path, "-Wl,--no-as-needed", *found.flags) == "7 0.5 34 0 "


def test_errno_is_kept_for_another_file_to_read(tmp_path):
    found = matched(f"void f(int n, const float *x, float *y) {{ {LINE} y[i] += 2 * x[i]; }}", "openblas")
    (tmp_path / "other.c").write_text("""#include <errno.h>\n#include <stdio.h>
        void f(int, const float *, float *);
        void cblas_saxpy(int n, float a, const float *x, int i, float *y, int j) { *y = 9, errno = ENOENT; }
        int main(void) { static float x[2], y[2]; errno = 7; f(2, x, y); printf("%d %g", errno, *y); }""")

    assert output_of(found.rewritten, tmp_path, "-w", tmp_path / "other.c") == "7 9"
