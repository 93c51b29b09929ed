/* The bounds are a field of a local struct and an element of a local array, and the loops shorten both.
 * No pointer reaches them, yet they are not invariant. */
#include <stdio.h>

struct queue { int length; };

__attribute__((noinline)) void kernel(struct queue q, unsigned *a)
{
    int limit[1] = {q.length};
    for (int i = 0; i < q.length; i++)
        q.length -= a[i]++ & 1;
    for (int i = 0; i < limit[0]; i++)
        limit[0] -= a[i]-- >> 31;
}

int main(void)
{
    static unsigned a[4096];
    unsigned digest = 0;
    for (int k = 0; k < 4096; k++)
        a[k] = k * 2654435761u;
    for (int n = 0; n < 40; n++)
        kernel((struct queue){n}, a);
    for (int k = 0; k < 4096; k++)
        digest = digest * 31 + a[k];
    printf("%08x\n", digest);
    return 0;
}
