/* The pointer's type comes from typeof, and it points one row into the array that is written.
 * It is no object of its own, so the (<,>) dependence through it must be kept. */
#include <stdio.h>

__attribute__((noinline)) void kernel(int n, unsigned *a)
{
    __typeof__(a) below = a + n;
    for (int j = 1; j < n; j++)
        for (int i = 0; i < n - 1; i++)
            a[i * n + j] += 3u * below[i * n + j - 1];
}

int main(void)
{
    static unsigned a[4096];
    unsigned digest = 0;
    for (int k = 0; k < 4096; k++)
        a[k] = k * 2654435761u;
    kernel(2, a);
    kernel(37, a);
    for (int k = 0; k < 4096; k++)
        digest = digest * 31 + a[k];
    printf("%08x\n", digest);
    return 0;
}
