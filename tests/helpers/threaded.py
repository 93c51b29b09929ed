"""Runs a loop on three threads, at several sizes, and compares all that it leaves with the original."""

from support import output_of, rewrite

_PROGRAM = """\
#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#define N 256
#define FEW 12
#define MIN(x, y) ((x) < (y) ? (x) : (y))
struct state { int count; unsigned short bins[16]; long row[N]; } state;
int g = 7, table[N], grid[FEW][N];
float real = 0.5f, reals[N];
%s
void kernel(int n, int m, int (*a)[N], const float *x, int *w, int *out, struct state *s) {
    (void)n, (void)m, (void)a, (void)x, (void)w, (void)out, (void)s;
    %s
}
static void show(const void *data, size_t size) {
    const unsigned char *byte = data;
    unsigned long digest = 0;
    while (size--) digest = digest * 1000003 + *byte++;
    printf("%%lx ", digest);
}
extern void omp_set_num_threads(int);
int main(void) {
    static const int sizes[][2] = {{250, 200}, {0, 200}, {250, 0}, {1, 1}, {2, 3}, {N, N}, {201, 255}};
    static int a[N][N], w[N * N], out[N * N];
    static float x[N * N];
    unsigned seed = 1, run, at, threads = 0;
    DIR *tasks;
    omp_set_num_threads(3);
    for (run = 0; run < sizeof sizes / sizeof *sizes; run++) {
        for (at = 0; at < N * N; at++) {
            seed = seed * 1664525u + 1013904223u;
            a[at / N][at %% N] = (int)(seed >> 22) - 512;
            x[at] = at %% 97 == run ? NAN : (seed >> 9 & 1 ? 1.f : -1.f) * (float)(seed >> 29);
        }
        kernel(sizes[run][0], sizes[run][1], a, x, %s, out, &state);
        show(a, sizeof a), show(w, sizeof w), show(out, sizeof out), show(&state, sizeof state);
        show(&g, sizeof g), show(table, sizeof table), show(grid, sizeof grid);
        show(&real, sizeof real), show(reals, sizeof reals), puts("");
    }
    for (tasks = opendir("/proc/self/task"); readdir(tasks);) threads++;
    printf("%%u\\n", threads - 2);
    return 0;
}
"""
_FLAGS = ("-fopenmp", "-Wall", "-Wextra", "-Wshadow", "-Werror")


def program(body, before="", w="w"):
    """`w` is what the kernel gets for its pointer of that name."""
    return _PROGRAM % (before, body, w)


def same_on_threads(folder, body, schedule="parallel(i)", *flags, threads=3, **parts):
    """Gives the patched file, having seen it start so many threads and leave what the original does."""
    old = program(body, **parts)
    new = rewrite(old, schedule, function="kernel", cflags=" ".join(flags))
    *expected, _ = output_of(old, folder, *_FLAGS, *flags).splitlines()
    assert output_of(new, folder, *_FLAGS, *flags).splitlines() == [*expected, str(threads)], new.decode()
    return new.decode()
