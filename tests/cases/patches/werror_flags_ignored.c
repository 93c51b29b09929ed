#include <stdio.h>
#include <stdlib.h>
void kernel(int n, const double *a, const double *b, double *c)
{
    int i, j, k;
    for (i = 0; i < n; i++)
        for (j = 0; j < n; j++) {
            double sum = 0;
            for (k = 0; k < n; k++)
                sum += a[i * n + k] * b[k * n + j];
            c[i * n + j] = sum;
        }
}
int main(void)
{
    enum { N = 203 };
    static double a[N * N], b[N * N], c[N * N];
    double s = 0;
    int i;
    for (i = 0; i < N * N; i++) { a[i] = i % 7 / 3.0; b[i] = i % 11 / 7.0; }
    kernel(N, a, b, c);
    for (i = 0; i < N * N; i++) s += c[i] * (i % 3);
    printf("%.17g\n", s);
    return 0;
}
