/* Solves an upper triangle from its last row up, for several right sides, and returns a counter afterwards.
 * Rows that run side by side may share only the columns that all of them have, and those must be solved already. */
/* Also apply: jam(i,4) */
/* Also apply: jam(i,3); vectorize(c,4) */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) int kernel(int n, int sides, const double *u, double *x)
{
    int c, i, k;
    for (c = 0; c < sides; c++)
        for (i = n - 1; i >= 0; i--) {
            double rest = x[i * sides + c];
            for (k = n - 1; k > i; k--)
                rest -= u[i * n + k] * x[k * sides + c] / 64;
            x[i * sides + c] = rest / u[i * n + i];
        }
    return c;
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
    for (int n = 0; n < 50; n += 1 + n / 2)
        for (int sides = 0; sides < 20; sides += 1 + sides) {
            double *u = filled((size_t)(n * n)), *x = filled((size_t)(n * sides));
            int solved = kernel(n, sides, u, x);
            absorb(&solved, sizeof solved);
            absorb(x, (size_t)(n * sides) * sizeof *x);
            free(u), free(x);
        }
    printf("%016llx\n", (unsigned long long)digest);
    return 0;
}
