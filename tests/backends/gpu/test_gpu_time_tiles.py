"""Fused time steps, and absolute differences, give what the loops give in their own order."""

from dataclasses import replace

import pytest
from gpu_runs import GRID, WARNINGS, build, disagreements, function, shaped, sizes_of
from kernels_of import kernel_of

from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.plan import plan_of
from loopwright.backends.gpu.space import fit_shape
from loopwright.backends.gpu.time_tiles import time_tiles
from loopwright.backends.gpu.translation import Settings, design_of

TIME, LINE = "for (int t = 2; t < w; t++)", "for (int i = 1; i < n - 1; i++)"
INNER, AT = f"{LINE} for (int j = 1; j < m - 1; j++)", "i * m + j"


def cross(x):
    return f"(0.5f * {x}[{AT}] + 0.1f * ({x}[{AT} - m] + {x}[{AT} + m] + {x}[{AT} - 1] - {x}[{AT} + 1]))"


STENCILS = [
    (f"{TIME} {{ {INNER} b[{AT}] = {cross('a')}; {INNER} a[{AT}] = b[{AT}]; }}", 2),
    (f"{TIME} {{ {INNER} b[{AT}] = {cross('a')} + t; {INNER} a[{AT}] = {cross('b')} * h[j]; }}", 1),
    (
        f"""{TIME} {{ {LINE} {{ int s = p[i + 1]; if (s > q[i]) s = i; q[i] = (q[i] + s) % 99; }}
                      {LINE} p[i] = q[i - 1] - p[i] / 2; }}""",
        3,
    ),
]


@pytest.mark.parametrize("language", ["cuda", "opencl"])
def test_fused_steps_agree_whatever_is_left_of_the_steps_and_the_grid(tmp_path, language):
    cases = []
    for number, (body, steps) in enumerate(STENCILS[: 3 if language == "cuda" else 1]):
        kernel = replace(kernel_of(function(body)), name=f"stencil{number}")
        plan = plan_of(kernel, time_tiles(kernel, steps))
        shape = Shape((4, 2), (2, 2), jam=True, run=2)
        shapes = tuple(fit_shape(shape, launch, [1 << 20] * len(launch.axes), 1) for launch in plan.parallel)
        design = design_of(language, Settings(plan, shapes), {})
        assert design.schedule.startswith(f"fuse(t,{steps})")
        rows = [(3, 3, 3), (12, 6, 30), (11, 7, 7), (6, 13, 12), (7, 21, 20), (16, 40, 17)]
        sizes = [{s: dict(zip("wnm", row, strict=True))[s.name] for s in kernel.scalars} for row in rows]
        cases.append((design, sizes))
    build(language, cases, tmp_path, WARNINGS)
    assert disagreements(cases, tmp_path) == []


@pytest.mark.parametrize(
    "sweeps",
    [
        f"{INNER} b[{AT}] = {cross('a')}; {GRID} a[{AT}] = b[{AT}];",
        f"{INNER} b[{AT}] = a[j * m + i]; {INNER} a[{AT}] = b[{AT}];",
        f"{INNER} b[{AT}] = a[{AT}] + a[0]; {INNER} a[{AT}] = b[{AT}];",
        f"{INNER} if (h[j]) b[{AT}] = {cross('a')}; {INNER} a[{AT}] = b[{AT}];",
    ],
)
def test_sweeps_that_are_no_stencil_on_one_rectangle_stay_apart(sweeps):
    assert time_tiles(kernel_of(function(f"{TIME} {{ {sweeps} }}")), 1) is None


@pytest.mark.parametrize("language", ["cuda", "opencl"])
def test_an_absolute_difference_takes_only_sums_that_still_hold(tmp_path, language):
    body = """for (int i = 0; i < n; i++) {
        int x = h[i + 2] * 3 - h[i] - 2 * h[i + 1], y = h[i] - h[i + 1], z = -x + y;
        if (i % 3) y = 7 - i;
        p[i] = abs(x) + 2 * abs(y) + 4 * abs(z) + abs(h[i] + h[i + 2]);
    }"""
    kernel = kernel_of(function(body))
    design = shaped(language, kernel, "differences", Shape((4, 1), (4, 1), jam=True, run=4))
    main = design.files[f"differences.{'cu' if language == 'cuda' else 'cl'}"]
    assert {line.count("abs_diff(") for line in main.splitlines()} == {0, 2}
    cases = [(design, sizes_of(design.kernel, (1,), (61,)))]
    build(language, cases, tmp_path, WARNINGS)
    assert disagreements(cases, tmp_path) == []
