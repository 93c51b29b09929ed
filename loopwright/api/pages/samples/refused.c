/* What cannot be proved safe is left as it is, with the reason beside its line. */
#include <stdio.h>

void diagonal(int n, double a[n][n]) {
    for (int j = 1; j < n; j++)
        for (int i = 0; i < n - 1; i++)
            a[i][j] = a[i + 1][j - 1] + 1.0;
}

void show(int n, double a[n][n]) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++)
            printf("%g\n", a[i][j]);
}
