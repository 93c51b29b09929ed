"""What is launched, copied and tiled; and that every shape of launch computes what the loops do."""

import pytest
from gpu_runs import GRID, INNER, LINE, WARNINGS, build, disagreements, function, run, shaped, sizes_of
from kernels_of import APPLICATIONS, kernel_of

from loopwright.backends.coverage import overwritten
from loopwright.backends.gpu.block import Shape
from loopwright.backends.gpu.plan import plan_of
from loopwright.backends.gpu.space import Space
from loopwright.ir.refusal import Refusal

PLAIN, RUNS = Shape((4, 2)), Shape((2, 2), (3, 2))
JAMMED, TILED = Shape((2, 1), (2, 4), jam=True), Shape((2, 4), (4, 2), True, 4)
SIZES = [(37, 21, 19), (8, 16, 8), (5, 7, 3), (3, 3, 1), (1, 1, 1)]
GPU = Space("cuda", processor=False, sized=False)
FORMS = {
    "triangle": f"{LINE} for (int j = i; j < n; j++) {INNER} b[i * n + j] += a[i * w + k] * a[j * w + k];",
    "turned_triangle": f"{LINE} for (int j = 0; j <= i; j++) b[j * n + i] = a[i] - a[j];",
    "strides": "for (int i = n - 1; i >= 0; i -= 2) for (int j = i / 3; j < m; j += 3) q[i * m + j] = i - j;",
    "four_deep": f"""{GRID} {INNER} for (int l = 0; l < 5;
        l++) b[((i * m + j) * w + k) * 5 + l] = a[l] + i * k;""",
    "below_zero": f"{GRID} b[i * m + j - 7] = a[j - i] + a[j - i + 1] + a[j - i - 1];",
    "leading": f"""{LINE} {{ float s = a[i] / 3; for (int j = 0; j < m;
        j++) b[i * m + j] = sqrtf(fabsf(s + j)); }}""",
    "empty_sum": f"""{GRID} {{ b[i * m + j] *= 2; for (int k = 4; k < w;
        k++) b[i * m + j] += a[k + j] * d[k]; }}""",
    "division": f"""{GRID} {{ int s = 0; {INNER} s += 99 / (p[i * w + k] | 1) + abs(p[k]) - 9;
        q[i * m + j] = s; }}""",
    "pivots": f"""{INNER} {{ float s = b[k] + 2; a[0] += s; for (int i = k + 1; i < n + w;
        i++) b[i] -= s / 4; }}""",
    "choices": f"""{INNER} {{ if (q[0] & 2) {{ {LINE} q[i] += k;
        }} else if (k > 1) {{ {LINE} q[i] ^= p[i]; }} }}""",
    "local_sum": f"{INNER} {{ int s = 0; {LINE} s += q[i] & 7; {LINE} q[i] += s % 5; }}",
    "sums": f"{GRID} {{ int v = p[i * m + j]; q[0] += v; if (v > r[0]) r[0] = v; h[0] ^= v; }}",
    "histograms": f"{GRID} {{ q[p[i * m + j] & 7]++; r[(p[j] & 63) + 2] += p[i]; }}",
    "private_array": f"""{GRID} {{ int t[2] = {{i, j}}; {INNER} t[p[k] & 1] += k;
        q[i * m + j] = t[0] * t[1]; }}""",
    "uncounted": f"""{GRID} {{ int v = p[i + j] & 255, s = 0; while (v) v >>= 1, s++;
        q[i * m + j] = a[j] ? s : 0; }}""",
}


def all_shapes(language, name, kernel, shapes=(PLAIN, RUNS, JAMMED, TILED)):
    sizes = sizes_of(kernel, *SIZES)
    assert sizes[1:], name
    return [(shaped(language, kernel, f"{name}{at}", shape), sizes) for at, shape in enumerate(shapes)]


@pytest.fixture(scope="module")
def applications():
    return {path.stem: kernel_of(path, path.stem) for path in sorted(APPLICATIONS.glob("*.c"))}


@pytest.fixture(scope="module")
def forms():
    floating = kernel_of(function(f"{GRID} d[0] += a[i * m + j] * a[i * m + j];"), reassociate=True)
    return {"floating": floating, **{name: kernel_of(function(body)) for name, body in FORMS.items()}}


def test_the_applications_agree_in_cuda_in_every_kind_of_design(applications, tmp_path):
    cases = [case for name, kernel in applications.items() for case in all_shapes("cuda", name, kernel)]
    for kernel in applications.values():
        cases.append((next(GPU.designs(kernel, {})), sizes_of(kernel, (131, 133, 17), *SIZES[2:])))

    build("cuda", cases, tmp_path, WARNINGS)

    assert disagreements(cases, tmp_path) == []


def test_awkward_nests_agree_in_cuda_on_grids_that_are_launched_in_pieces(forms, tmp_path):
    cases = [case for name, kernel in forms.items() for case in all_shapes("cuda", name, kernel)]

    build("cuda", cases, tmp_path, [*WARNINGS, "-DLW_MOST_BLOCKS(side)=3l"])

    assert disagreements(cases, tmp_path) == []


def test_the_applications_and_awkward_nests_agree_in_opencl_in_place_and_copied(
    applications, forms, tmp_path
):
    space = Space("opencl", processor=True)
    cases = [
        (next(space.designs(kernel, dict.fromkeys(kernel.scalars, 256))), sizes_of(kernel, *SIZES))
        for kernel in applications.values()
    ]
    cases += all_shapes("opencl", "tiled", applications["multiply"], [TILED])
    for name in ("floating", "leading", "choices", "histograms", "uncounted"):
        cases += all_shapes("opencl", name, forms[name], [Shape((2, 2), (4, 2))])

    build("opencl", cases, tmp_path, WARNINGS)

    assert disagreements(cases, tmp_path) == []
    assert disagreements(cases, tmp_path, LOOPWRIGHT_OPENCL_COPY="1") == []


def test_subscripts_beyond_32_bits_are_declined_unless_the_design_was_made_for_them(tmp_path):
    kernel = kernel_of(function(f"{LINE} q[(long)m * w + i] = i;"))
    small, large = sizes_of(kernel, (3,), (1 << 16,))
    narrow, wide = (
        shaped("cuda", kernel, f"port{at}", PLAIN, sizes) for at, sizes in enumerate((small, large))
    )

    build("cuda", [(narrow, [small, large]), (wide, [small, large])], tmp_path)

    assert [line.partition(": ")[2] for line in run(tmp_path)[0]] == ["0 same", "1 same", "0 same", "0 same"]
    assert wide.schedule.endswith("index(64)")


def test_the_first_guesses_for_a_gpu(applications):
    def first(name):
        return next(GPU.designs(applications[name], {})).schedule

    assert first("multiply") == "threads(j,i,16,8); registers(j,i,8,16); vectors(4); share(a,b,8)"
    assert first("convolve") == "threads(x,y,32,4); registers(x,y,4,8); vectors(4)"
    assert first("split_channels") == "threads(i,256); registers(i,16); vectors(16)"


def test_no_guess_moves_vectors_where_the_rows_are_not_whole_vectors(applications):
    kernel = applications["convolve"]

    designs = Space("cuda", processor=False).designs(kernel, dict.fromkeys(kernel.scalars, 4097))

    assert [design.schedule for design in designs if "vectors" in design.schedule] == []


def test_neighbours_differ_from_the_best_and_from_each_other(applications):
    best = next(GPU.designs(applications["diffuse"], {}))

    schedules = [design.schedule for design in GPU.neighbours(best, {})]

    assert len(set(schedules) - {best.schedule}) == len(schedules) > 10


def test_the_loop_with_unit_stride_lies_along_x():
    (launch,) = plan_of(kernel_of(function(f"{GRID} b[j * n + i] = a[j * n + i];"))).launches

    assert [axis.label for axis in launch.placed] == ["i", "j"]


def test_a_maths_call_before_the_inner_loop_does_not_keep_that_loop_from_the_grid():
    kernel = kernel_of(
        function(f"{LINE} {{ float s = sqrtf(a[i]); for (int j = 0; j < m; j++) b[i * m + j] = s; }}")
    )

    (launch,) = plan_of(kernel).launches

    assert ([axis.label for axis in launch.axes], len(launch.reductions)) == (["i", "j"], 1)


def test_time_steps_are_run_by_the_host_around_launches(applications):
    plan = plan_of(applications["diffuse"])

    assert [([loop.label for loop in each.around], len(each.axes)) for each in plan.launches] == [
        (["t"], 2)
    ] * 2


@pytest.mark.parametrize(
    ("body", "whole"),
    [
        (f"{GRID} b[i * m + j] = a[j];", True),
        (f"{GRID} {{ b[i * m + j] = 0; {INNER} b[i * m + j] += a[k]; }}", True),
        (f"{LINE} {{ b[2 * i] = 1; b[2 * i + 1] = 2; }}", True),
        (f"{LINE} if (p[i]) b[i] = 1; else b[i] = 2;", True),
        (f"{GRID} b[i * w + j] = 1;", True),
        (f"{GRID} {{ b[i * w + j] = 1; if (p[i]) b[i * w + m - 1 - j] = 2; }}", False),
        (f"{LINE} if (p[i]) b[i] = 1;", False),
        (f"{LINE} b[2 * i] = 1;", False),
        ("for (int i = 0; i < n; i += 2) b[i] = 1;", False),
        (f"{LINE} for (int j = 0; j <= i; j++) b[i * n + j] = 1;", False),
        (f"{LINE} b[i] += 1;", False),
        (f"{LINE} {{ a[i] = b[i]; b[i] = 0; }}", False),
        (f"{LINE} {{ b[i] = 0; a[i] = b[n - 1 - i]; }}", False),
    ],
)
def test_only_an_array_that_is_overwritten_whole_or_in_rows_is_not_copied_in(body, whole):
    kernel = kernel_of(function(body))

    assert bool(overwritten(kernel, next(array for array in kernel.arrays if array.name == "b"))) == whole


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{LINE}\nb[i + 1] = b[i] * 2;", "loop i cannot run in parallel"),
        (f"{LINE}\nh[p[i] & 7]++;", "no exact atomic `+` of `unsigned char`"),
        (f"{LINE} for (int c = 0; c < 3; c++)\nb[3 * i + c + 3] = b[3 * i + 2 - c];", "loop i cannot run"),
    ],
)
def test_a_nest_without_a_parallel_loop_is_refused_with_its_line(body, reason):
    with pytest.raises(Refusal) as refusal:
        GPU.designs(kernel_of(function(body)), {})

    assert (refusal.value.line, reason in refusal.value.reason) == (5, True), refusal.value.reason
