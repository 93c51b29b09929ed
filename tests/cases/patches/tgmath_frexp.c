#include <stdio.h>
#include <tgmath.h>
#define N 1000
static double x[N][N], mantissas[N];
static long exponents[N];
void kernel(int n)
{
    int e;
    for (int c = 0; c < n; c++)
        for (int r = 0; r < n; r++) {
            mantissas[c] += frexp(x[r][c], &e);
            exponents[c] += e;
        }
}
int main(void)
{
    long sum = 0;
    for (int r = 0; r < N; r++) for (int c = 0; c < N; c++) x[r][c] = 1 + (r * 7 + c * c) % 1000;
    kernel(N);
    for (int c = 0; c < N; c++) sum += exponents[c] * (c % 3);
    printf("%ld %.17g\n", sum, mantissas[7]);
    return 0;
}
