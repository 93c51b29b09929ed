/* Two sweeps a step, with unsigned counters, and a border cell that is set between them from its neighbour.
 * Blocks must trail by enough for the border too, and grids shorter than a block must not wrap a bound. */
/* Also apply: wavefront(t,4,8) */
/* Also apply: wavefront(t,3,2); unroll(i,2) */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) void kernel(unsigned steps, unsigned n, double *now, double *next)
{
    for (unsigned t = 0; t < steps; t++) {
        for (unsigned i = 1; i < n; i++)
            next[i] = (now[i - 1] + now[i] + now[i + 2]) / 3;
        next[0] = next[2] + t;
        for (unsigned j = 1; j < n; j++)
            now[j] = (next[j - 1] + next[j + 1]) / 2;
    }
}

static uint64_t digest = 14695981039346656037ULL;

static void absorb(const void *data, size_t size)
{
    for (const unsigned char *b = data; size > 0; size--)
        digest = (digest ^ *b++) * 1099511628211ULL;
}

/* Exactly as large as asked, so that the sanitizer sees any access beyond it. */
static double *filled(size_t count)
{
    static uint32_t seed = 2024u;
    double *data = malloc(count * sizeof *data + !count);
    for (size_t at = 0; at < count; at++) {
        seed = seed * 1664525u + 1013904223u;
        data[at] = (double)(seed >> 20) / 4099 + 1;
    }
    return data;
}

int main(void)
{
    for (unsigned steps = 0; steps < 11; steps += 1 + steps / 2)
        for (unsigned n = 0; n < 70; n += 1 + n / 3) {
            double *now = filled(n + 3), *next = filled(n + 3);
            kernel(steps, n, now, next);
            absorb(now, (n + 3) * sizeof *now);
            kernel(steps, n, next, next);
            absorb(next, (n + 3) * sizeof *next);
            free(now), free(next);
        }
    printf("%016llx\n", (unsigned long long)digest);
    return 0;
}
