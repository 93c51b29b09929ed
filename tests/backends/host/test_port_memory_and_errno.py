"""A port touches no memory that the original does not, and leaves `errno` as the original does."""

import subprocess

import pytest
from kernels_of import binding_of, request_of
from mpi_programs import make_default, on
from plain_kernels import ported as with_kernels
from plain_platform import Plain
from port_jobs import make, ported
from support import CASES, output_of, rewrite

from loopwright.folders import write_folder
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.port import port
from loopwright.tuning.observer import Observer

HEAD = (
    "#include <errno.h>\n#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\nstatic int launches;\n"
)
LINE = "for (int i = 0; i < n; i++)"
GRID = f"{LINE} for (int j = 0; j < m; j++)"


def same_but_ported(folder, source, launches):
    """Its kernel runs on copies, in code that counts its `launches` and spoils `errno`."""
    text, kernels, refusals = with_kernels(source, "launches++, errno = ENOENT")
    assert refusals == []
    expected = output_of(source, folder).splitlines()
    found = output_of(f"{text}\n{kernels}", folder).splitlines()
    assert found == [*expected[:-1], str(launches)]
    return expected[:-1]


@pytest.mark.parametrize(
    ("body", "lengths"),
    [
        (f"{GRID} t[i + 1][j] = t[i + 1][j] * t[0][j] + t[0][m + j];", "i ? m : 2 * m"),
        (f"{GRID} t[2 * i][j] += j;", "i % 2 ? 1 : m"),
        (f"{GRID} t[i][j] += t[n][j % 3];", "i < n ? m : 3"),
        (f"{GRID} x[i * m + j] = t[i][0] + t[0][j];", "i ? 1 : m"),
    ],
)
def test_rows_are_copied_only_as_far_as_each_goes(tmp_path, body, lengths):
    source = f"""{HEAD}void kernel(int n, int m, double **t, double *x) {{ {body} }}
        int main(void) {{
            enum {{ n = 5, m = 4000 }};
            static double x[n * m], *t[2 * n], sum;
            for (int i = 0; i < 2 * n - 1; i++) {{
                /* Far enough apart for the guard, which takes every row to be as long as the longest. */
                int length = {lengths};
                t[i] = malloc(length * sizeof **t);
                for (int j = 0; j < length; j++) t[i][j] = (i + j) % 7;
                for (int gap = 0; gap < 2 * m; gap += length + 1) x[0] += !malloc(8 * length);
            }}
            kernel(n, m, t, x);
            for (int i = 0; i < 2 * n - 1; i++)
                for (int j = 0; j < ({lengths}); j++) sum += t[i][j] * (i + j) + x[j];
            printf("%.1f\\n%d\\n", sum, launches);
        }}"""
    same_but_ported(tmp_path, source, 1)


@pytest.mark.parametrize(
    ("body", "length"),
    [
        (f"{LINE} if (p[i] < 40) x[i] += 1;", 40),
        (f"{LINE} if (i > 0 && p[i] < 40) x[i - 1] = 2;", 39),
        (f"{LINE} x[p[i] & 1023]++;", 100),
        (f"{LINE} q[i] = x[(unsigned char)p[i]];", 100),
        (f"{LINE} q[i] = p[i] < 7 ? x[i] : 0;", 7),
        (f"{LINE} q[i] = x[i % 128];", 100),
        (f"{LINE} for (int j = 0; j < n - i; j++) x[i * n + j] = j;", 9901),
    ],
)
def test_an_array_that_the_data_keeps_short_is_not_overrun(tmp_path, body, length):
    source = f"""{HEAD}#include <sys/mman.h>
        void kernel(int n, const int *p, int *q, int *x) {{ {body} }}
        int main(void) {{
            static int p[100], q[100];
            char *pages = mmap(0, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            int *arrays[] = {{malloc({length} * sizeof(int)), (int *)(pages + (1 << 16)) - {length}}};
            mprotect(pages + (1 << 16), 1 << 16, PROT_NONE);
            for (int at = 0; at < 2; at++) {{
                long sum = 0;
                for (int i = 0; i < 100; i++) p[i] = i;
                for (int i = 0; i < {length}; i++) arrays[at][i] = i % 11;
                kernel(100, p, q, arrays[at]);
                for (int i = 0; i < {length}; i++) sum += arrays[at][i] * i + q[i % 100];
                printf("%ld\\n", sum);
            }}
            printf("%d\\n", launches);
        }}"""
    same_but_ported(tmp_path, source, 1)  # the array that ends at an unmapped page is left to the original


@pytest.mark.parametrize(("real", "suffix"), [("double", ""), ("float", "f")])
def test_errno_is_what_the_maths_library_would_have_left(tmp_path, real, suffix):
    unary = "sqrt log log2 log10 log1p exp exp2 expm1 sin cos tan asin acos acosh atanh sinh cosh tanh erfc"
    calls = [f"{name}{suffix}(x[i])" for name in unary.split()]
    calls += [f"{name}{suffix}(x[i], y[i])" for name in ("pow", "fmod", "hypot", "atan2")]
    chosen = "".join(f"which == {at} ? {call} : " for at, call in enumerate(calls))
    source = f"""{HEAD}void kernel(int n, int which, const {real} *x, const {real} *y, {real} *z) {{
            {LINE} z[i] = {chosen}0;
        }}
        int main(void) {{
            const {real} huge = sizeof huge == 4 ? 3e38 : 1.7e308;
            const {real} v[] = {{0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 5000, -5000, 1e-30, huge,
                INFINITY, -INFINITY, NAN}};
            {real} z[1];
            for (int which = 0; which < {len(calls)}; which++, puts(""))
                for (int at = 0; at < 225; at++) {{
                    errno = 7;
                    kernel(1, which, v + at / 15, v + at % 15, z);
                    printf("%d ", errno);
                }}
            printf("%d\\n", launches);
        }}"""
    printed = same_but_ported(tmp_path, source, 225 * len(calls))

    assert set(" ".join(printed).split()) == {"7", "33", "34"}


@pytest.mark.parametrize(
    ("value", "flags", "reports"),
    [
        ("sqrt(x[i])", "-O2", True),
        ("sqrt(x[i])", "-O2 -fno-math-errno", False),
        ("sqrt(x[i] * x[i] + 1) + tanh(x[i])", "-O2", False),
    ],
)
def test_a_kernel_looks_for_errors_only_where_one_could_be_seen(value, flags, reports):
    binding = binding_of(f"{HEAD}void kernel(int n, double *x) {{ {LINE} x[i] = {value}; }}", cflags=flags)

    assert bool(binding.errors) == reports


@pytest.mark.parametrize("kind", ["opencl", "mpi"])
def test_a_ported_program_sees_the_error_of_any_thread_or_rank(tmp_path, monkeypatch, kind):
    make_default("mpich", tmp_path / "bin", monkeypatch)
    request = request_of(CASES / "ports/port_errno_lost.c", function="kernel", to=kind, threads=2, budget=0.5)
    write_folder(tmp_path / "out", port(request, Runner(), Observer()).folder)

    assert make(tmp_path / "out", "kernel_ported").returncode == 0
    launcher = on(2) if kind == "mpi" else []
    printed = subprocess.check_output([*launcher, tmp_path / "out/kernel_ported"], text=True)
    assert printed == "bad input detected\nerrno after good input: 0\n"


@pytest.mark.parametrize(
    ("file", "options", "sizes"),
    [
        ("port_check_invents_size.c", {"function": "settle"}, "n=200, pitch=216"),
        ("port_masked_histogram.c", {"args": {"n": 100000}}, "n=100000"),
    ],
)
def test_the_check_passes_at_the_timed_sizes(tmp_path, monkeypatch, file, options, sizes):
    source = (CASES / "ports" / file).read_text().replace("n = 800, pitch = 816", "n = 200, pitch = 216")
    result = ported(monkeypatch, Plain, request_of(source, to="mpi", budget=2, **options))
    write_folder(tmp_path / "out", result.folder)

    checked = make(tmp_path / "out", "check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert f"{sizes}: agrees exactly" in checked.stdout
    assert result.loops[0].assumed == ()


@pytest.mark.parametrize("flags", [("-fopenmp",), ()])
def test_threads_hand_their_errors_to_the_caller(tmp_path, flags):
    source = (CASES / "ports/port_errno_lost.c").read_text()
    threaded = rewrite(source, "parallel(i); threads(i,2)", function="kernel")

    assert b"omp for" in threaded
    printed = output_of(threaded, tmp_path, "-Wall", "-Wextra", "-Werror", *flags)
    assert printed == "bad input detected\nerrno after good input: 0\n"


def test_a_program_that_touches_few_pages_of_its_arrays_gets_a_port(monkeypatch):
    source = f"""#include <stdlib.h>
        void kernel(int n, const int *keep, float *out) {{ {LINE} if (keep[i]) out[i] = 2; }}
        int main(void) {{
            int *keep = calloc(50000, sizeof *keep);
            keep[5] = 1;
            kernel(50000, keep, calloc(50000, sizeof(float)));
        }}"""

    (loop,) = ported(monkeypatch, Plain, request_of(source, to="mpi", function="kernel", budget=2)).loops

    assert (loop.recommended, loop.inputs) == (
        "to(mpi)",
        "random data, with sizes as in the program: n=50000",
    )


def test_a_ported_file_builds_with_the_users_strict_flags(tmp_path, monkeypatch):
    flags = "-O2 -Wall -Wextra -Wconversion -Wnested-externs -Werror"
    source = f"void f(int n, float *a) {{ {LINE} a[i] *= 2; }}\n"

    result = ported(monkeypatch, Plain, request_of(source, to="mpi", cflags=flags, budget=1))

    write_folder(tmp_path, result.folder)
    assert "f_mpi(" in (tmp_path / "kernel.c").read_text()
    subprocess.run(["gcc", *flags.split(), "-c", "kernel.c"], cwd=tmp_path, check=True)


def test_several_ported_nests_build_with_strict_flags_and_with_other_types(tmp_path, monkeypatch):
    flags = "-O2 -Wall -Wredundant-decls -Werror"
    source = "#ifndef REAL\n#define REAL float\n#endif\n"
    source += "".join(f"void {name}(int n, REAL *a) {{ {LINE} a[i] *= 2; }}\n" for name in "fg")
    monkeypatch.setattr("loopwright.tuning.jobs.port._worthwhile", lambda every: every)

    result = ported(monkeypatch, Plain, request_of(source, to="mpi", cflags=flags, budget=1))

    write_folder(tmp_path, result.folder)
    assert (tmp_path / "kernel.c").read_text().count("_mpi: begin") == 2
    for real in ("float", "double"):
        subprocess.run(["gcc", *flags.split(), f"-DREAL={real}", "-c", "kernel.c"], cwd=tmp_path, check=True)
