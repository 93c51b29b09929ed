/* A matrix product as people write it. Try: loopwright tune examples/matmul.c --function matmul */
#include <stdio.h>
#include <stdlib.h>

void matmul(int n, const float *a, const float *b, float *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int k = 0; k < n; k++)
                sum += a[i * n + k] * b[k * n + j];
            c[i * n + j] = sum;
        }
}

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 400;
    float *a = malloc(sizeof *a * n * n), *b = malloc(sizeof *b * n * n), *c = malloc(sizeof *c * n * n);
    for (int i = 0; i < n * n; i++) {
        a[i] = i % 7 * 0.5f;
        b[i] = i % 11 * 0.25f;
    }
    matmul(n, a, b, c);
    printf("%.1f\n", c[n * n / 2]);
    return 0;
}
