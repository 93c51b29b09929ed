"""Sweeps in place run as wavefronts, and agree with the loops in their own order."""

from dataclasses import replace

import pytest
from gpu_runs import build, disagreements, function, shaped, sizes_of
from kernels_of import kernel_of

from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.plan import plan_of
from loopwright.ir.refusal import Refusal

TIME, GRID = "for (int t = 0; t < w; t++)", "for (int i = 1; i < n; i++) for (int j = 1; j < m - 1; j++)"
HERE, UP, DOWN = "i * m + j", "(i - 1) * m + j", "(i + 1) * m + j"
SWEEPS = {
    f"{TIME} {GRID} a[{HERE}] = (a[{UP}] + a[{DOWN}] + a[{HERE} - 1] + a[{HERE} + 1]) / 4;": "t,i,j,2,1,1",
    f"{TIME} {GRID} a[{HERE}] = (a[{UP} + 1] - a[{DOWN} + 1] + a[{HERE} - 1]) / 3;": "t,i,j,4,2,1",
    f"{GRID} {{ p[{HERE}] = (p[{UP}] + p[{HERE} - 1]) % 97; r[0] += p[{HERE}]; }}": "i,j,1,1",
    f"""for (int i = n - 1; i >= 0; i--) {{ int c = h[i]; for (int j = m - 2; j > 0; j--)
        p[{HERE}] = c < q[j] ? p[{DOWN} - 1] + 1 : p[{HERE} + 1]; }}""": "i,j,2,1",
    f"""for (int i = 1; i < n; i++) {{ p[i * m] = i; for (int j = 1; j < m; j++)
        p[{HERE}] = p[{UP}] ^ (p[{HERE} - 1] >> 1); }}""": "i.2,j,1,1",
}


def test_each_front_may_run_in_any_order(tmp_path):
    cases = []
    for number, (body, weights) in enumerate(SWEEPS.items()):
        kernel = kernel_of(function(body), to="cuda")
        assert kernel.steps.endswith(f"fronts({weights})")
        design = shaped("cuda", kernel, f"sweep{number}", Shape((4, 2), (2, 1)))
        # The reference is the nest as it was written.
        written = kernel_of(function(body))
        scalars = tuple(next(s for s in written.scalars if s.name == own.name) for own in kernel.scalars)
        written = replace(written, name=design.kernel.name, scalars=scalars)
        cases.append((replace(design, kernel=written), sizes_of(written, (3,), (19, 7, 11), (4, 21, 5))))
    build("cuda", cases, tmp_path)
    assert disagreements(cases, tmp_path) == []


def test_a_sweep_whose_dependences_reach_any_distance_is_refused():
    with pytest.raises(Refusal, match="loop i cannot run in parallel"):
        plan_of(kernel_of(function(f"{GRID} a[{HERE}] = a[{HERE} - 1] + a[i * m - 2];"), to="cuda"))
