#include <stdio.h>
typedef float afloat __attribute__((aligned(32)));
void kernel(int n, const afloat *a, const afloat *b, afloat *c)
{
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}
int main(void)
{
    enum { N = 203 };
    static _Alignas(32) float a[N * N], b[N * N], c[N * N];
    double s = 0;
    for (int i = 0; i < N * N; i++) { a[i] = i % 7 / 3.0f; b[i] = i % 11 / 7.0f; }
    kernel(N, a, b, c);
    for (int i = 0; i < N * N; i++) s += c[i] * (i % 3);
    printf("%.17g\n", s);
    return 0;
}
