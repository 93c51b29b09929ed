"""Generated Verilog under Icarus, beside the same kernels as C."""

import os

import pytest
from kernels_of import APPLICATIONS, kernel_of
from verilog_rig import Rig

from loopwright.backends.design import DECLINED, FAILED
from loopwright.backends.verilog.circuit import Settings
from loopwright.backends.verilog.designs import circuit_of, designs
from loopwright.ir.refusal import Refusal

PLAIN, NARROW, REUSE = Settings(), Settings(narrow=True), Settings(reuse=True)
BY_2, BY_4, BY_8 = Settings(unroll=2), Settings(unroll=4), Settings(unroll=8, reuse=True)
EXPANDED = Settings(expand=2, reuse=True)
# Each has the names of its sizes, their values, and its designs. The first two values differ only in the
# innermost loop's length; a design has the cycles that this adds, or None where that is not checked.
CASES = {
    "dot.c": ("n", [(8,), (32,), (1,), (11,)], {PLAIN: 24, BY_4: 6, BY_8: 3}),
    "split_channels.c": ("count", [(8,), (32,), (1,), (7,)], {PLAIN: 24, BY_4: 6, NARROW: 72}),
    "threshold.c": ("in_height in_width", [(3, 8), (3, 16), (1, 1), (4, 5)], {PLAIN: 24, BY_8: 3}),
    "sobel.c": (
        "height width",
        [(5, 10), (5, 18), (3, 3), (4, 13)],
        {PLAIN: 24, BY_2: 12, BY_8: 3, REUSE: 24, NARROW: 8 * 24},
    ),
    "compress.c": ("rows columns", [(1, 1), (2, 1)], {PLAIN: None, Settings(expand=1): None}),
    "integer/convolve.c": ("height width", [(6, 5), (6, 8)], {PLAIN: 150, BY_4: 60, EXPANDED: 6}),
    "integer/multiply.c": (
        "rows columns depth",
        [(2, 3, 4), (2, 3, 8), (1, 1, 1), (3, 2, 5)],
        {PLAIN: 24, BY_4: 6},
    ),
    "integer/diffuse.c": (
        "steps rows columns",
        [(2, 5, 6), (2, 5, 10), (1, 3, 3), (3, 4, 7)],
        {PLAIN: 48, BY_4: 12},
    ),
    # Recurrences through memory: forwarded, waited for, too distant to wait for, and by data.
    "for (int i = 1; i < n; i++) a[i] = a[i - 1] + x[i];": (
        "n",
        [(8,), (18,), (2,)],
        {PLAIN: 10, BY_4: None},
    ),
    "for (int i = 1; i < n; i++) if (x[i] & 1) b[i] = b[i - 1] + 1;": ("n", [(8,), (28,)], {PLAIN: 40}),
    "for (int i = 17; i < n; i++) a[i] = a[i - 17] + x[i];": ("n", [(21,), (41,)], {PLAIN: 20, BY_4: 5}),
    "for (int i = 0; i < n; i++) counts[x[i] & 3]++;": ("n", [(8,), (28,)], {PLAIN: None, BY_2: None}),
    """for (int j = 0; j < m; j++) for (int i = 1; i < n; i++) a[i * m + j] += a[(i - 1) * m + j];""": (
        "m n",
        [(2, 3), (2, 8), (1, 6)],
        {PLAIN: 10},
    ),
    # An element that is only summed into stays in a register, and one that is never assigned is not written.
    """for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) a[i] += x[j];""": (
        "m n",
        [(3, 4), (3, 12), (2, 1)],
        {PLAIN: 24, BY_4: 6},
    ),
    """for (int i = m; i >= 0; i -= 2) {
        for (int j = i + 1; j < n; j += 3) if (x[j] > 100) a[i] = a[i] * 3 - j;
        if (x[i] & 1) for (int j = 0; j < i; j++) b[j] = b[j + 1] ^ a[i]; else b[i] = -1;
    }""": ("m n", [(7, 12), (0, 2), (1, 9)], {PLAIN: None, BY_4: None}),
    """for (int i = n - 1; i >= 0; i--) {
        a[i] = x[i] - 2 * x[i + 1] + x[i + 4];
        if (x[i] > most) most = x[i];
    }""": ("n", [(8,), (24,), (1,), (5,)], {REUSE: 16, Settings(unroll=2, reuse=True): 8}),
    """for (int i = 0; i < n; i++) {
        unsigned wire = x[i], begin = 0;
        while (wire > 1) { if (wire % 7 == 3) break; wire >>= 1; begin += wire; }
        a[i] = begin;
    }""": ("n", [(1,), (20,)], {PLAIN: None}),
    "for (int i = 0; i < n; i++) most = larger(most, x[i]);": ("n", [(8,), (24,), (3,)], {BY_8: 2}),
    # A local array in banks, read and written from addresses that are not aligned.
    """for (int i = 0; i < n; i++) {
        short clock[16];
        for (int j = 0; j < 13; j++) clock[j + 3] = x[i + j] - 128;
        for (int j = 0; j < 11; j++) a[i * 11 + j] = clock[j + 3] - clock[j + 5] + clock[3 + (x[j] & 7)];
    }""": ("n", [(1,), (3,)], {PLAIN: None, BY_4: None}),
    """for (int i = 0; i < n; i++) {
        int v = a[i];
        signed char s = (signed char)x[i];
        wide[7 * i] = (short)v / (s & -4 | 2) + (short)v % (s & -4 | 2) * 65536l;
        wide[7 * i + 1] = v / 8 + v % 8 * 4294967296l;
        wide[7 * i + 2] = v / -7 + (unsigned)v % 641u * 4294967296l;
        wide[7 * i + 3] = (v >> (x[i] & 31)) + ((unsigned long)s << (b[i] & 31));
        wide[7 * i + 4] = (v < (unsigned)b[i]) + 2 * (s < x[i]) + 4 * (~x[i] == -1) + 8 * !s;
        wide[7 * i + 5] = (unsigned)v * (unsigned)b[i];
        wide[7 * i + 6] = (long)v * s + (s < -3 ? -3 : s > 9 ? 9 : s) + __builtin_abs(b[i]);
    }""": ("n", [(20,), (100,)], {PLAIN: 80}),
}
FUNCTION = """
unsigned counts[4];
static int larger(int a, int b) {{ return a > b ? a : b; }}
int f(int m, int n, int *restrict a, short *restrict b, const unsigned char *x, long *restrict wide) {{
    unsigned char most = 0;
    {}
    return most;
}}
"""


def read(case):
    return kernel_of(APPLICATIONS / case if case.endswith(".c") else FUNCTION.format(case))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[:60])
def test_designs_agree_with_the_c_and_run_at_their_rates(tmp_path, case):
    (names, values, added), kernel = CASES[case], read(case)
    rig = Rig(tmp_path, {settings: (kernel, settings) for settings in added})
    sizes = [dict(zip(names.split(), each, strict=True), level=3) for each in values]

    for settings, expected in added.items():
        cycles = [rig.cycles(settings, each, seed) for seed, each in enumerate(sizes)]
        assert expected in (None, cycles[1] - cycles[0]), settings


def test_designs_differ_and_windows_save_banks():
    found = {design.schedule: circuit_of(design) for design in designs(read("sobel.c"), {})}
    ports = {schedule: (c.shared[0].readers, c.shared[0].read_lanes) for schedule, c in found.items()}

    assert ports == {
        "pipeline": (3, 3),
        "unroll(2); pipeline": (3, 4),
        "unroll(4); pipeline": (3, 6),
        "unroll(8); reuse; pipeline": (3, 8),
        "reuse; pipeline": (3, 1),
        "ports(1); pipeline": (1, 1),
    }


def test_floating_point_is_refused_with_its_line():
    kernel = read("for (int i = 0; i < n; i++) {\n a[i] = x[i];\n b[i] = x[i] * 0.5f;\n}")

    with pytest.raises(Refusal, match=r"`float`.*no floating point") as refusal:
        next(designs(kernel, {}))

    assert refusal.value.line == 8


def test_sizes_beyond_the_limits_are_declined_unless_they_were_asked_for(tmp_path):
    kernel = read("for (int i = m; i < n; i++) counts[1] += i;")
    rig, first = Rig(tmp_path, {0: (kernel, PLAIN)}), (1 << 24) - 4

    assert rig.cycles(0, {"m": first, "n": first + 3}) > 3
    status, before, after = rig.run(0, {"m": first, "n": first + 4})
    assert (status, after) == (DECLINED, before)
    raised = circuit_of(next(designs(kernel, dict.fromkeys(kernel.scalars, 1 << 27))))
    assert all(register.span.high >= 1 << 27 for register in raised.inputs.values())


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("assign a_write_address = ", "assign a_write_address = 1 + ", "it writes beyond `a`"),
        ("assign x_read_address = ", "assign x_read_address = 1 + ", "an unknown value is written to `a`"),
        ("done <= loop", "done <= 0 && loop", "it has not finished"),
        ("", "", "cannot start vvp"),
    ],
)
def test_a_faulty_simulation_fails_and_changes_nothing(tmp_path, monkeypatch, capfd, right, wrong, said):
    kernel = read("for (int i = 0; i < n; i++) a[i] = x[i];")
    rig = Rig(tmp_path, {0: (kernel, PLAIN)}, lambda text: text.replace(right, wrong))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("PATH", os.environ["PATH"] if right else str(scratch))

    status, before, after = rig.run(0, {"n": 5})

    assert (status, after) == (FAILED, before)
    assert capfd.readouterr().err.startswith(f"simulation failed: {said}")
    assert not list(scratch.iterdir())
