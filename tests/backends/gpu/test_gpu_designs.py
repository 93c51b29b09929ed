"""Vectors, teams, copies of scratch arrays and chunked transfers compute what the loops do."""

import re

import pytest
from gpu_runs import GRID, INNER, LINE, WARNINGS, build, disagreements, function, shaped, sizes_of
from kernels_of import APPLICATIONS, kernel_of

from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.expansion import expansion_of
from loopwright.backends.gpu.space import Space

# Whole vectors in every row, in some arrays' rows, and in none.
SIZES = [(48, 32, 16), (32, 48, 64), (37, 32, 19), (21, 37, 40), (3, 4, 1)]
RUNS = [Shape((2, 2), (4, 2), True, run=4), Shape((2, 1), (16, 1), True, run=8)]
TEAMS = [Shape((2, 4), strip=8, teams=True)]
TILES = [Shape((16, 4), (4, 4), True, 4, run=4), Shape((2, 2), (4, 8), True, 4, run=4)]
ROW = "for (int j = 0; j < m; j++)"
WINDOWS = {
    "in_place": f"{GRID} b[i * m + j] = b[i * m + j] * a[j] + a[j + 1];",
    "shifted": "for (int i = 1; i < n; i++) for (int j = 3; j < m - 2; j++)"
    " q[i * m + j] = p[i * m + j - 3] - p[(i - 1) * m + j + 2];",
    "offset": f"{LINE} d[i + w] = a[i + m] + a[i + m + 1];",
    "two_starts": f"{LINE} b[i] = a[i + w] - a[i + m];",
    "masked": f"{LINE} if (p[i] & 1) q[i] = p[i + 1]; else r[0] += p[i];",
    "pairs": f"{LINE} for (int c = 0; c < 2; c++) b[2 * i + c] = a[3 * i + c] - a[3 * i + 2];",
    "halves": f"{LINE} {{ b[2 * i] = a[i]; h[i] = h[i] + 3; }}",
    "layers": f"{INNER} {GRID} b[(k * n + i) * m + j] = a[(k * n + i) * m + j] * a[k];",
    "signed_bytes": f"{LINE} ((signed char *)h)[i] = p[i] / 2;",
    "table": f"{GRID} q[p[i * m + j] & 7] += p[j];",
}
SHARED = {
    "recurrence": f"{LINE} {ROW} {{ float v = a[j * n + i]; b[2 * i] = b[2 * i] / 2 + v * b[2 * i + 1];"
    " a[j * n + i] = b[2 * i]; }",
    "passes": f"{LINE} {{ float s = 0; {ROW} s += a[j * n + i]; s /= m; {ROW} a[j * n + i] -= s;"
    f" {ROW} s += a[(m - 1 - j) * n + i] * s; b[i] = s; }}",
    "best": f"{LINE} {{ int top = -1; {ROW} {{ int s = 0; {INNER} s += p[i * w + k] ^ p[j * w + k];"
    " if (s > top) { top = s; q[i] = j; } } }",
    "branches": f"{LINE} {{ double s = 0; {ROW} {{ if (j == i) continue; float v = a[i] - a[j];"
    " if (v > 0) { v *= v; s += v; } else if (s > 1 && a[j + 1] > v) s = s / 2 + v; else s -= sqrtf(-v); }"
    " d[i] = s; }",
    "stored_first": f"{LINE} {{ int s = 0; {ROW} {{ q[i * m + j] = s + p[j];"
    " s ^= q[i * m + j] + p[i]; } r[i] = s; }",
    "own_array": f"{LINE} {{ int t[2] = {{i, 1}}; {ROW} t[p[j] & 1] += p[i + j]; q[i] = t[0] - t[1]; }}",
    "total": f"{LINE} {{ int s = 1; {ROW} {{ s = s * 3 % 11 + (p[i + j] & 3); r[0] += s; }} }}",
    "roots": f"{LINE} {{ float s = 0; int t = 0; {ROW} {{ s += sqrtf(b[j]); t -= p[j]; }} a[i] = s + t; }}",
    "partly_inner": f"{LINE} {ROW} {{ q[i] = q[i] / 3 + p[j]; for (int k = 0; k < i; k++) q[i] += p[k]; }}",
    "read_outside": f"{LINE} {{ int s = 0; {ROW} {{ s = s / 3 + q[i] + p[j];"
    " for (int k = 0; k < i; k++) q[i] += p[k]; } r[i] = s; }",
}
SCRATCH = {
    "row": f"{LINE} {{ {ROW} q[j] = p[i + j];"
    " for (int j = 1; j < m; j++) q[j] += q[j - 1] / 2; r[i] = q[m - 1]; }",
    "band": f"{GRID} {{ {INNER} a[k] = b[(i * m + j) * w + k] + k;"
    f" {INNER} b[(i * m + j) * w + k] = a[w - 1 - k]; }}",
    "reducing": f"{LINE} {{ {ROW} a[j] = sqrtf(b[i + j]); d[i] = a[0] - a[m - 1]; r[0] += p[i]; }}",
}


def cases_of(language, name, kernel, shapes, step):
    designs = [shaped(language, kernel, f"{name}{at}", shape) for at, shape in enumerate(shapes)]
    assert all(step in design.schedule for design in designs), [design.schedule for design in designs]
    return [(design, sizes_of(kernel, *SIZES)) for design in designs]


def all_cases(language, names=None):
    kernels = {name: kernel_of(function(body)) for name, body in (WINDOWS | SHARED | SCRATCH).items()}
    groups = [(WINDOWS, RUNS, "vectors("), (SHARED, TEAMS, "teams("), (SCRATCH, [Shape((4, 2))], "expand(")]
    applications = ("convolve", "sobel", "threshold", "split_channels", "dot", "diffuse")
    groups += [(applications, RUNS, "vectors("), (["multiply"], TILES, "vectors(")]
    return [
        case
        for group, shapes, step in groups
        for name in group
        if names is None or name in names
        for kernel in [kernels.get(name) or kernel_of(APPLICATIONS / f"{name}.c")]
        for case in cases_of(language, name, kernel, shapes[: 1 if names else None], step)
    ]


def test_they_agree_in_cuda_with_transfers_in_many_chunks(tmp_path):
    cases = all_cases("cuda")

    build("cuda", cases, tmp_path, [*WARNINGS, "-DLW_CHUNK=(size_t)224"])

    assert disagreements(cases, tmp_path) == []


def test_they_agree_in_opencl(tmp_path):
    cases = all_cases("opencl", ("sobel", "in_place", "signed_bytes", "passes", "row", "multiply"))

    build("opencl", cases, tmp_path, [*WARNINGS, "-DLW_CHUNK=(size_t)224"])

    assert disagreements(cases, tmp_path, LOOPWRIGHT_OPENCL_COPY="1") == []


@pytest.mark.parametrize(
    "body",
    [
        f"{LINE} {{ {ROW} q[j] += p[i + j] * q[m - 1 - j]; r[i] = q[0]; }}",
        f"{LINE} {{ {ROW} if (p[i + j]) q[j] = i; r[i] = q[m - 1]; }}",
        f"{LINE} {{ {ROW} q[j] = p[i + j]; r[i] = q[m]; q[m] = i; }}",
        f"{LINE} {{ {ROW} q[j] = p[i + j]; r[i + 1] = r[i] + q[m - 1]; }}",
        f"{LINE} {{ {ROW} q[i + j] = p[j]; r[i] = q[0]; }}",
    ],
)
def test_an_array_that_may_hold_an_earlier_iterations_value_is_not_copied_for_each(body):
    assert expansion_of(kernel_of(function(body))) is None


def test_a_narrow_loop_gets_teams_first_and_a_wide_one_does_not():
    kernel = kernel_of(function(SHARED["passes"]))

    def first(size):
        return next(
            Space("cuda", processor=False).designs(kernel, dict.fromkeys(kernel.scalars, size))
        ).schedule

    assert first(1000) == "threads(i,8); teams(64,512)"
    assert "teams" not in first(40000)


def test_a_strip_that_calls_the_maths_library_is_not_unrolled():
    def unrolled(call):
        body = (
            f"{GRID} {{ float s = 0; {INNER} s += {call}(a[i * w + k] * a[k * m + j]); b[i * m + j] = s; }}"
        )
        design = shaped("cuda", kernel_of(function(body)), "product", TILES[0])
        return re.search(r"#pragma unroll\s+for \(int lw_k_offset", design.files["product.cu"])

    assert unrolled("fabsf")
    assert not unrolled("sinf")
