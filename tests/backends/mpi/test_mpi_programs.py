"""Programs that are linked with MPI ports: what they print, what their ranks are sent, and how they end."""

import re

import pytest
from kernels_of import APPLICATIONS, binding_of, request_of
from mpi_programs import WARNINGS, guessed, on, run, runtime_object, succeed

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.host.call import call_site
from loopwright.backends.mpi import designs as translator
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import open_request

NAMES = ("compress", "convolve", "diffuse", "dot", "multiply", "sobel", "split_channels", "threshold")
DECLARED = r"""
#include <stdio.h>
#include <stdlib.h>
struct image { int width, height; unsigned char *pixels; };
void compress(int, int, const void *, void *), convolve(int, int, const void *, const void *, void *);
void diffuse(int, int, int, void *, void *), multiply(int, int, int, const void *, const void *, void *);
void sobel(int, int, const void *, void *), split_channels(size_t, const void *, void *, void *, void *);
int dot(int, const void *, const void *), threshold(const struct image *, unsigned char, void *);
static float a[1 << 18], b[1 << 18], c[1 << 18], d[1 << 18];
"""
SEQUENTIAL = r"""
static __attribute__((constructor)) void early(void) { puts("constructed"); }
static void show(const char *name, int result) {
    unsigned hash = (unsigned)result;
    for (size_t at = 0; at < sizeof a / 4; at++)
        hash = hash * 31 + ((unsigned char *)b)[at] + 3 * ((unsigned char *)c)[at] + ((unsigned char *)d)[at];
    printf("%s %x\n", name, hash);
    for (size_t at = 0; at < 1 << 16; at++)
        a[at] = rand() % 999 / 7.f, b[at] = rand() % 99 / 3.f, c[at] = d[at] = (float)at;
}
int main(void) {
    static const int sizes[][2] = {{0, 4}, {1, 1}, {3, 3}, {5, 6}, {4, 31}, {7, 5}, {61, 3}, {101, 67}};
    static short small[9999];
    for (int at = 0; at < 9999; at++) small[at] = (short)(rand() % 901 - 450);
    show("start", 0);
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        int n = sizes[at][0], m = sizes[at][1];
        compress(n % 20, m % 20, a, c), show("compress", 0);
        convolve(n, m, a, b, c), show("convolve", 0);
        diffuse(m % 7, n, m, b, c), show("diffuse", 0);
        show("dot", dot(n * m, small, small + 5));
        multiply(n, m, n + 2, a, b, c), show("multiply", 0);
        sobel(n, m, a, c), show("sobel", 0);
        split_channels((size_t)(n * m), a, b, c, d), show("split_channels", 0);
        show("threshold", threshold(&(struct image){m, n, (unsigned char *)a}, 2, c));
    }
    return 7;
}
"""
# MPI's profiling interface, and the linker's for malloc, show what each rank is given.
WATCHED = r"""
#include <mpi.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static long received, broadcast, strided, largest, limit = 1L << 40, broken;
void *__real_malloc(size_t);
void *__wrap_malloc(size_t bytes) {
    largest = (long)bytes > largest ? (long)bytes : largest;
    return (long)bytes > limit ? NULL : __real_malloc(bytes);
}
static long size(int count, MPI_Datatype type) {
    int each;
    PMPI_Type_size(type, &each);
    return (long)count * each;
}
int MPI_Irecv(void *to, int count, MPI_Datatype type, int from, int tag, MPI_Comm all, MPI_Request *request) {
    received += size(count, type), strided += type != MPI_BYTE;
    return broken ? MPI_ERR_COUNT : PMPI_Irecv(to, count, type, from, tag, all, request);
}
int MPI_Ibcast(void *at, int count, MPI_Datatype type, int root, MPI_Comm all, MPI_Request *request) {
    broadcast += size(count, type) > 1000 ? size(count, type) : 0;
    return PMPI_Ibcast(at, count, type, root, all, request);
}
static double idle;
static double used(void) { return (double)clock() / CLOCKS_PER_SEC; }
int MPI_Comm_dup(MPI_Comm all, MPI_Comm *copy) {
    int status = PMPI_Comm_dup(all, copy);
    if (getenv("LIMIT")) limit = atol(getenv("LIMIT"));
    idle = used();
    return status;
}
int MPI_Comm_free(MPI_Comm *all) {
    int rank;
    PMPI_Comm_rank(*all, &rank);
    double spent = 1e3 * (used() - idle);
    dprintf(1, "rank %d: %ld %ld %ld %ld %.0f\n", rank, received, broadcast, strided, largest, spent);
    return PMPI_Comm_free(all);
}
int columns_port(int, int, int, float *, float *);
int main(int count, char **words) {
    int steps = count > 2 ? atoi(words[2]) : 0;
    for (int at = 0; at < 1 << 18; at++) a[at] = b[at] = (float)(at % 7);
    if (!strcmp(words[1], "multiply")) multiply(300, 200, 100, a, b, c);
    if (!strcmp(words[1], "diffuse")) diffuse(steps, 302, 402, a, b);
    if (!strcmp(words[1], "columns")) columns_port(steps, 302, 402, a, b);
    if (!strcmp(words[1], "idle")) sleep(1);
    if (!strcmp(words[1], "broken")) broken = 1, multiply(30, 20, 10, a, b, c);
    if (!strcmp(words[1], "forked")) {
        pid_t child = fork();
        multiply(300, 200, 100, a, b, c);
        if (child) waitpid(child, NULL, 0);
    }
    printf("result %g\n", c[300 * 200 - 1]);
}
"""
OWN_MPI = r"""
#include <mpi.h>
#include "lw_mpi.h"
int main(void) {
    static short ones[1000];
    int rank, shared = 0;
    MPI_Comm half;
    for (int at = 0; at < 1000; at++) ones[at] = 1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    if (lw_mpi_attach(half)) {
        shared = dot(900 + rank, ones, ones);
        lw_mpi_detach();
    }
    printf("%d %d %d\n", rank, shared, dot(10 + rank, ones, ones));
    return MPI_Finalize();
}
"""
RESULT = f"result {sum((299 * 100 + at) % 7 * ((at * 200 + 199) % 7) for at in range(100))}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The applications, ported with their first designs, and programs that use them."""
    folder, files = tmp_path_factory.mktemp("programs"), {}
    for name in NAMES:
        binding = binding_of(APPLICATIONS / f"{name}.c", f"{name}_port")
        source = open_request(request_of(APPLICATIONS / f"{name}.c", to="mpi"), Runner()).program.source
        files[f"{name}.c"] = apply_rewrites(source, [call_site(binding)]).decode()
        files |= next(translator.designs(binding.kernel, guessed(binding.kernel, 500), 2)).files
    kernel = binding_of(APPLICATIONS / "diffuse.c", "columns_port").kernel
    files |= next(d for d in translator.designs(kernel, guessed(kernel), 2) if "(x," in d.schedule).files
    ports = [name for name in files if name.endswith(".c") and name != "lw_mpi.c"]
    mains = {"sequential.c": SEQUENTIAL, "watched.c": WATCHED, "own.c": OWN_MPI}
    for name, text in (files | {name: DECLARED + text for name, text in mains.items()}).items():
        (folder / name).write_text(text)
    objects, flags = [name[:-1] + "o" for name in ports], ["-O1", "-ffp-contract=off"]
    succeed(["cc", *flags, *WARNINGS, "-c", *ports], folder)
    runtime_object(folder, "-DLW_MPI_MANUAL")
    succeed(["mpicc.mpich", "own.c", *objects, "lw_mpi.o", "-lm", "-o", "own"], folder)
    runtime_object(folder)
    for name, *more in (("sequential", "-O1"), ("watched", "-Wl,--wrap=malloc")):
        succeed(["mpicc.mpich", f"{name}.c", *more, *objects, "lw_mpi.o", "-lm", "-o", name], folder)
    runtime_object(folder, mpi="openmpi")
    succeed(
        ["mpicc.openmpi", "-O1", "sequential.c", *objects, "lw_mpi.o", "-lm", "-o", "sequential.openmpi"],
        folder,
    )
    originals = [APPLICATIONS / f"{name}.c" for name in NAMES]
    succeed(["cc", *flags, "sequential.c", *originals, "-o", "original"], folder)
    return folder


@pytest.mark.parametrize("ranks", [None, 1, 2, 3, 5])
def test_an_unchanged_program_prints_what_it_did_and_only_once(folder, ranks):
    original = run(["./original"], folder)
    ported = run(on(ranks, "./sequential") if ranks else ["./sequential"], folder)

    assert (ported.returncode, ported.stdout, ported.stderr) == (7, original.stdout, "")
    assert len(original.stdout.splitlines()) == 2 + 8 * len(NAMES)


@pytest.mark.parametrize("ranks", [None, 3])
def test_it_does_so_with_open_mpi_too(folder, ranks):
    program = "./sequential.openmpi"

    ported = run(on(ranks, program, mpi="openmpi") if ranks else [program], folder)

    assert (ported.returncode, ported.stdout) == (7, run(["./original"], folder).stdout)


def watched(folder, ranks, *words):
    """For each rank: bytes received and broadcast, strided messages, largest allocation, and CPU ms."""
    said = succeed(on(ranks, "./watched", *map(str, words)), folder)
    rows = sorted(re.findall(r"rank (\d+): (.*)", said))
    return [tuple(map(int, numbers.split())) for _, numbers in rows]


def test_a_rank_gets_its_rows_and_a_broadcast_operand_and_returns_its_results(folder):
    first, *others = watched(folder, 3, "multiply")

    rows_of_a, all_of_b, rows_of_c = 4 * 100 * 100, 4 * 100 * 200, 4 * 100 * 200
    assert first[0] == 2 * rows_of_c
    assert [counts[:4] for counts in others] == [(rows_of_a, all_of_b, 0, rows_of_c)] * 2


def test_a_time_step_moves_only_halos(folder):
    once, often = watched(folder, 3, "diffuse", 1), watched(folder, 3, "diffuse", 11)

    row = 4 * 400
    assert [late[0] - early[0] for early, late in zip(once, often, strict=True)] == [
        10 * row,
        20 * row,
        10 * row,
    ]
    assert once[0][0] == 2 * 200 * row
    for received, _, _, largest, _ in once[1:]:
        assert 102 * row <= largest <= 4 * 402 * 102
        assert 102 * row <= received <= 4 * 402 * 103


def test_a_block_of_columns_travels_strided(folder):
    (_, once), (_, often) = watched(folder, 2, "columns", 1), watched(folder, 2, "columns", 11)

    assert 4 * 200 * 300 <= once[0] <= 4 * 202 * 302
    assert (once[2], often[0] - once[0]) == (1, 10 * 4 * 300)


def test_an_idle_rank_sleeps(folder):
    assert watched(folder, 2, "idle")[1][4] < 500


def test_a_rank_without_memory_leaves_the_call_to_the_original(folder):
    ran = run(on(2, "./watched", "multiply"), folder, LIMIT="50000")

    assert (ran.returncode, RESULT in ran.stdout) == (0, True)
    assert ran.stderr == "lw_mpi: a rank has no memory for its share of a loop's arrays\n"


def test_an_error_of_mpi_ends_the_job_and_names_the_call(folder):
    ran = run(on(2, "./watched", "broken"), folder)

    assert ran.returncode != 0
    assert "lw_mpi: MPI_Irecv: " in ran.stderr
    assert "result" not in ran.stdout


def test_a_forked_child_runs_its_loops_by_itself(folder):
    assert succeed(on(2, "./watched", "forked"), folder).count(RESULT) == 2


def test_a_program_that_uses_mpi_lends_its_ranks(folder):
    said = succeed(on(4, "./own"), folder)

    assert sorted(said.splitlines()) == ["0 900 10", "1 901 11", "2 0 12", "3 0 13"]
