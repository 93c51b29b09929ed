/* Each row is updated from its own element in the pivot's column, which changes part of the way along.
 * That element may be held in a variable before the pivot's column and after it, but not across it. */
/* Also apply: split(j,k); hoist(j.1); hoist(j.3) */
/* Also apply: split(j,k); skew(i,j.3); peel(j.3,2) */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) void kernel(short n, float *a, const float *pivots)
{
    for (short k = 0; k < n; k++)
        for (short i = 0; i < n; i++)
            for (short j = 0; j < n; j++)
                a[i * n + j] -= a[i * n + k] * pivots[j] / 16;
}

static uint64_t digest = 14695981039346656037ULL;

static void absorb(const void *data, size_t size)
{
    for (const unsigned char *b = data; size > 0; size--)
        digest = (digest ^ *b++) * 1099511628211ULL;
}

/* Exactly as large as asked, so that the sanitizer sees any access beyond it. */
static float *filled(size_t count)
{
    static uint32_t seed = 2024u;
    float *data = malloc(count * sizeof *data + !count);
    for (size_t at = 0; at < count; at++) {
        seed = seed * 1664525u + 1013904223u;
        data[at] = (float)(seed >> 20) / 4099 + 1;
    }
    return data;
}

int main(void)
{
    for (short n = -1; n < 40; n = (short)(n + 2 + n / 3)) {
        size_t count = n > 0 ? (size_t)n : 0;
        float *a = filled(count * count), *pivots = filled(count);
        kernel(n, a, pivots);
        absorb(a, count * count * sizeof *a);
        kernel(n, a, a);
        absorb(a, count * count * sizeof *a);
        free(a), free(pivots);
    }
    printf("%016llx\n", (unsigned long long)digest);
    return 0;
}
