"""A port stores only to elements that the original stores to, so other threads may own those between."""

import pytest
from kernels_of import kernel_of
from mpi_programs import every_design, on, succeed
from plain_kernels import ported as with_kernels
from support import output_of

from loopwright.backends.hls import designs as hls
from loopwright.backends.verilog import designs as verilog
from loopwright.backends.verilog.circuit import Settings
from loopwright.measure.platforms.verilog import Verilog
from loopwright.sandbox import Runner

N = 24
GRID = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int c = 0; c < 8; c++)"
GAPPED = {
    "left_half": f"{GRID} a[2 * n * i + j] += c;",
    "one_channel": f"{GRID} a[2 * (n * i + j)] += c;",
    "conditional": f"{GRID} if ((j ^ i) & 2) a[n * i + j] += c;",
    "empty_loops": f"{GRID} for (int d = 0; d < j - 3; d++) a[n * i + j] += c;",
}
# The array is read-only at first. At the port's first store, the handler does what another thread might do:
# it changes every element that the original leaves alone.
DRIVER = """
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
enum { N = SIZE, COUNT = 2 * N * N, GIVEN = 5, OTHERS = -1 };
static int expected[COUNT], *shared;
static void other_thread(int number) {
    mprotect(shared, sizeof expected, PROT_READ | PROT_WRITE);
    for (int at = 0; at < COUNT; at++)
        if (expected[at] == GIVEN) shared[at] = expected[at] = OTHERS;
}
static void check(void original(int, int *), int port(int, int *)) {
    int wrong = 0;
    shared = mmap(0, sizeof expected, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int at = 0; at < COUNT; at++) shared[at] = expected[at] = GIVEN;
    original(N, expected);
    signal(SIGSEGV, other_thread);
    mprotect(shared, sizeof expected, PROT_READ);
    int status = port(N, shared);
    for (int at = 0; at < COUNT; at++) wrong += shared[at] != expected[at];
    printf("status %d, %d wrong\\n", status, wrong);
}
""".replace("SIZE", str(N))
RIGHT = "status 0, 0 wrong\n"


def function(name, body):
    return f"void {name}(int n, int *a) {{ {body} }}\n"


def kernel(name, body=None):
    return kernel_of(function("f", body or GAPPED[name]), name)


def write_program(folder, designs):
    """Gives the C files of a program that checks each design, whose kernel is named after its case."""
    files = {name: text for design in designs for name, text in design.files.items()}
    names = [design.kernel.name for design in designs]
    originals = (f"int {name}(int, int *); {function(f'{name}_original', GAPPED[name])}" for name in names)
    calls = "".join(f"check({name}_original, {name});" for name in names)
    files["main.c"] = f"{DRIVER}{''.join(originals)}int main(void) {{ {calls} }}"
    for name, text in files.items():
        (folder / name).write_text(text)
    return [name for name in files if name.endswith(".c") and not name.endswith("_bench.c")]


def test_mpi(tmp_path):
    sources = write_program(tmp_path, [every_design(kernel(name))[0] for name in GAPPED])
    succeed(["mpicc.mpich", *sources, "-lm"], tmp_path)
    assert succeed(on(3, "./a.out"), tmp_path) == RIGHT * len(GAPPED)


def buffered(kernel, window):
    plans = hls.plans(kernel, dict.fromkeys(kernel.scalars, 2 * N))
    return next(each for each in plans if any(bool(copy.loop) == window for copy in each.plan.copies))


@pytest.mark.parametrize(("window", "names"), [(False, GAPPED), (True, ["one_channel", "conditional"])])
def test_hls(tmp_path, window, names):
    sources = write_program(tmp_path, [hls.design(buffered(kernel(name), window)) for name in names])
    succeed(["cc", *sources], tmp_path)
    assert succeed(["./a.out"], tmp_path) == RIGHT * len(names)


@pytest.mark.parametrize("window", [False, True])
def test_hls_stores_a_buffer_without_gaps_in_one_burst(window):
    pairs = kernel("pairs", f"{GRID} {{ a[2 * (n * i + j)] += c; a[2 * (n * i + j) + 1] -= c; }}")
    assert [copy.has_gaps for copy in buffered(pairs, window).plan.copies] == [False]


def test_verilog(tmp_path):
    channel = kernel("one_channel")
    design = verilog.design(channel, dict.fromkeys(channel.scalars, N), Settings())
    write_program(tmp_path, [design])
    linking = f"a.out: main.o {' '.join(design.objects)}\n\t$(CC) $^\n"
    (tmp_path / "Makefile").write_text(linking + Verilog(Runner(), 1).rules([design]))
    succeed(["make"], tmp_path)
    assert succeed(["./a.out"], tmp_path) == RIGHT


@pytest.mark.parametrize("body", ["t[i][2 * j] += c;", "{ t[i][0] += c; t[i][n + j] += c; }"])
def test_rows_of_a_table(tmp_path, body):
    loops = f"{GRID} {body}"
    source = f"""static int launches;
        void kernel(int n, int **t) {{ {loops} }}
        static void plain(int n, int **t) {{ {loops} }}"""
    text, kernels, refusals = with_kernels(source, "launches++")
    assert refusals == []
    main = """
        static int **table(int *a) {
            static int *rows[N];
            for (int i = 0; i < N; i++) rows[i] = a + 2 * N * i;
            return rows;
        }
        static void original(int n, int *a) { plain(n, table(a)); }
        static int port(int n, int *a) { return kernel(n, table(a)), launches != 1; }
        int main(void) { check(original, port); }"""
    assert output_of(f"{text}\n{kernels}{DRIVER}{main}", tmp_path) == RIGHT
