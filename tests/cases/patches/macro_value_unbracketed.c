#include <stdio.h>
#ifndef N
#define N 1000
#endif
static float table[N][N], totals[N];
void kernel(void)
{
    for (int c = 0; c < N; c++)
        for (int r = 0; r < N; r++)
            totals[c] += table[r][c];
}
int main(void)
{
    for (int r = 0; r < N; r++) for (int c = 0; c < N; c++) table[r][c] = 1;
    kernel();
    printf("%g %g\n", totals[0], totals[(N) - 1]);
    return 0;
}
