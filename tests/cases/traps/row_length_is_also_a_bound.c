/* n is both the number of rows and their length, while four columns are always updated.
 * That the loops run does not show that the rows are long enough: for n < 4 cells coincide. */
#include <stdio.h>

__attribute__((noinline)) void kernel(int n, unsigned *a)
{
    for (int j = 0; j < 4; j++)
        for (int i = 0; i < n; i++)
            a[i * n + j] = a[i * n + j] * 3u + j;
}

int main(void)
{
    static unsigned a[4096];
    unsigned digest = 0;
    for (int k = 0; k < 4096; k++)
        a[k] = k * 2654435761u;
    for (int n = 0; n < 40; n++)
        kernel(n, a + n);
    for (int k = 0; k < 4096; k++)
        digest = digest * 31 + a[k];
    printf("%08x\n", digest);
    return 0;
}
