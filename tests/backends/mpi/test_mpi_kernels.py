"""The ways to share a kernel's loops compute what the kernel does, on any number of ranks."""

import re

import pytest
from kernels_of import kernel_of, request_of
from mpi_programs import SANITIZED, comparison, every_design, guessed, on, runtime_object, succeed

from loopwright.analysis.kernels import bind
from loopwright.backends.mpi import designs as translator
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import open_request

PARAMETERS = """(int n, int m, int steps, float a[restrict n][m], float b[restrict n][m],
    float s[restrict n][n], float *restrict x, float *restrict y, int *restrict p, int *restrict q,
    unsigned char *restrict u)"""
TIME = "for (int t = 0; t < steps; t++)"
LINE = "for (int i = 0; i < n; i++)"
GRID = f"{LINE} for (int j = 0; j < m; j++)"
SQUARE = f"{LINE} for (int j = 0; j < n; j++)"
DEEP = "for (int i = 4; i < n - 4; i++) for (int j = 0; j < m; j++)"
CASES = {
    "deep_halo": f"{TIME} {{ {DEEP} b[i][j] = a[i - 4][j] - a[i + 3][j]; {DEEP} a[i][j] = b[i][j] / 2; }}",
    "pivot_rows": """for (int c = 0; c < n; c++) { float pivot = s[c][c] + 40;
        for (int i = c + 1; i < n; i++) { float f = s[i][c] / pivot;
            for (int j = c; j < n; j++) s[i][j] -= f * s[c][j]; } }""",
    "transposed": f"{TIME} {{ {SQUARE} s[i][j] += x[j * n + i]; {SQUARE} x[i * n + j] = s[j][i] / 2; }}",
    "gaps_backwards": "for (int i = 50 * n; i > -3; i -= 3) y[2 * i + 1] = x[-i] + x[i / 2];",
    "interleaved": "for (int i = 0; i < 2; i++) for (int j = 0; j < 8 * n; j++) p[2 * j + i] = q[j] + i;",
    "conditional": f"{GRID} if (a[i][j] > 0) b[i][j] = x[j];",
    "triangle": f"{LINE} for (int j = 0; j <= i; j++) for (int c = 0; c < j; c++) s[i][j] += y[i - c];",
    "mirror": f"{SQUARE} if (j < i) s[j][i] = s[i][j]; else if (j == i) s[i][j] = 1;",
    "clamped": f"{GRID} b[i][j] = a[i < 1 ? 0 : i - 1][j + 2 < m ? j + 2 : m - 1];",
    "histogram": f"{GRID} {{ p[u[i * m + j]] += j; if (u[j] > q[0]) q[0] = u[j]; }}",
    "rows_of_bins": f"{GRID} p[16 * i + (u[i * m + j] & 15)]++;",
    "wrapping": f"{LINE} for (int j = 0; j < 2; j++) p[0] += (1 - 2 * j) * (1500000000 + i);",
    "column_sums": f"{GRID} y[j] += a[i][j];",
    "until_settled": f"""{TIME} {{ int moved = 0; {LINE} moved += p[i] > t;
        if (moved > 2) {{ {LINE} p[i] -= moved % 3; }} else {{ q[t] = moved; }} }}""",
    "serial_between": f"""{TIME} {{ {LINE} x[i] += y[i];
        for (int i = 1; i < n; i++) y[i] = y[i - 1] / 2 + x[i]; }}""",
    "columns_in_turn": "for (int i = 1; i < n; i++) for (int j = 1; j < m; j++) a[i][j] += a[i - 1][j - 1];",
}
SUMMED = ("column_sums",)
SIZES = [(1, 1, 1), (2, 3, 2), (3, 2, 0), (11, 13, 3), (13, 3, 11), (4, 9, 10), (37, 19, 9)]


def function(name, body):
    return f"void {name}{PARAMETERS} {{\n{body}\n}}\n"


def as_written(names, **options):
    request = request_of("".join(function(name, CASES[name]) for name in names), **options)
    return [bind(found.nest, found.function).kernel for found in open_request(request, Runner()).found]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    kernels = as_written([name for name in CASES if name not in SUMMED]) + as_written(
        SUMMED, reassociate=True
    )
    # The first of each, and the others in turn.
    offered = [every_design(kernel) for kernel in kernels]
    designs = [design for at, own in enumerate(offered) for design in (own[0], *own[1 + at % 3 :: 3][:2])]
    kinds = set(re.findall(r"(\w+)\(", " ".join(design.schedule for design in designs)))
    assert kinds == {"blocks", "chunks", "overlap", "lead"}
    # Tiny messages, so that transfers are cut as those beyond INT_MAX bytes are.
    runtime = runtime_object(folder, *SANITIZED, "-DLW_MPI_PIECE=200")
    calls = comparison(designs, SIZES, folder, runtime)
    assert len(kernels) == len(CASES)
    assert min(calls) >= 2
    return folder


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_designs_agree_with_their_kernels(program, ranks):
    assert succeed(on(ranks, "./compare"), program) == ""


def schedules(body, sizes=(), **options):
    kernel = kernel_of(function("f", body), **options)
    values = {symbol: dict(sizes).get(symbol.name, size) for symbol, size in guessed(kernel, 500).items()}
    return [design.schedule for design in translator.designs(kernel, values, 2)]


def test_the_first_design_suits_the_shape_of_the_work():
    assert schedules(CASES["conditional"])[0] == "blocks(i); overlap()"
    assert schedules(CASES["conditional"], {"n": 3})[0] == "blocks(j); overlap()"
    assert schedules(CASES["triangle"])[0] == "blocks(i); chunks(8)"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{LINE}\nx[i + 1] = x[i] * y[i];", "flow dependence from `x[i + 1]` to `x[i]`"),
        (f"{LINE}\ny[0] += x[i];", "loop i cannot run in parallel"),
    ],
)
def test_a_kernel_with_no_parallel_loop_is_refused_with_its_line(body, reason):
    with pytest.raises(Refusal) as refusal:
        schedules(body)

    assert (refusal.value.line, reason in refusal.value.reason) == (5, True), refusal.value.reason
