/* A QR factorisation of a matrix without full rank, which magnifies any change of rounding. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
void qr(int m, int n, double a[m][n], double r[n][n], double q[m][n]) {
    for (int k = 0; k < n; k++) {
        double norm = 0;
        for (int i = 0; i < m; i++) norm += a[i][k] * a[i][k];
        r[k][k] = sqrt(norm);
        for (int i = 0; i < m; i++) q[i][k] = a[i][k] / r[k][k];
        for (int j = k + 1; j < n; j++) {
            r[k][j] = 0;
            for (int i = 0; i < m; i++) r[k][j] += q[i][k] * a[i][j];
            for (int i = 0; i < m; i++) a[i][j] = a[i][j] - q[i][k] * r[k][j];
        }
    }
}
int main(int argc, char **argv) {
    int m = 199 + argc, n = 239 + argc;
    double (*a)[n] = malloc(8L * m * n), (*q)[n] = calloc(8L * m, n), (*r)[n] = calloc(8L * n, n), sum = 0;
    for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) a[i][j] = (double)(i * j % m) / m * 100 + 10;
    qr(m, n, a, r, q);
    for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) sum += q[i][j] * (i + j % 7);
    printf("%.17g\n", sum);
}
