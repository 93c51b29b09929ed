/* Linear algebra: Gaussian elimination of a diagonally dominant system, then back substitution. */
#include "driver.h"

KERNEL kernel(int n, int stride, double *system, double *solution) {
    for (int pivot = 0; pivot < n - 1; pivot++) {
        const double *top = system + pivot * stride;
        for (int r = pivot + 1; r < n; r++) {
            double *row = system + r * stride;
            double factor = row[pivot] / top[pivot];
            for (int c = pivot + 1; c <= n; c++)
                row[c] -= factor * top[c];
        }
    }
    for (int r = n - 1; r >= 0; r--) {
        const double *row = system + r * stride;
        double rest = row[n];
        for (int c = r + 1; c < n; c++)
            rest -= row[c] * solution[c];
        solution[r] = rest / row[r];
    }
}

int main(void) {
    volatile int n = 857, stride = 864;
    double *system = random_doubles(n * stride), *solution = random_doubles(n);
    for (int i = 0; i < n; i++) system[i * stride + i] += n;
    double start = now();
    kernel(n, stride, system, solution);
    return report(start, solution, sizeof *solution * n);
}
