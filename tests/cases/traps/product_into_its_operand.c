/* A matrix product, with sizes from zero up, whose result is sometimes one of its operands.
 * A packed copy must not outlive a store to what it holds, and an empty product must read nothing. */
/* Also apply: interchange(i,j); vectorize(j,8); pack(b,i); jam(i,4) */
/* Also apply: pack(b,i); jam(j,3) */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) void kernel(size_t m, size_t n, size_t p, const float *a, const float *b, float *c)
{
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < n; j++) {
            float sum = 0;
            for (size_t k = 0; k < p; k++)
                sum += a[i * p + k] * b[k * n + j] / 64;
            c[i * n + j] = sum;
        }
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
    static const size_t shapes[][3] = {{0, 9, 9}, {9, 0, 9}, {9, 9, 0}, {1, 8, 1}, {5, 17, 3}, {37, 53, 41}};
    for (int s = 0; s < 6; s++) {
        size_t m = shapes[s][0], n = shapes[s][1], p = shapes[s][2];
        float *a = filled(m * p), *b = filled(m ? p * n : 0), *c = filled(m * n), *square = filled(n * n);
        float *other = filled(n * n);
        kernel(m, n, p, a, b, c);
        kernel(n, n, n, other, square, square);
        absorb(c, m * n * sizeof *c);
        absorb(square, n * n * sizeof *square);
        free(a), free(b), free(c), free(square), free(other);
    }
    printf("%016llx\n", (unsigned long long)digest);
    return 0;
}
