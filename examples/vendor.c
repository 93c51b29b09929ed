/* Stands for a library of which you have only the shared object. */
#include "vendor.h"

void blend(int n, double a, const double *x, int incx, double *y) {
    for (int i = 0; i < n; i++)
        y[i] += a * (x[i * incx] - y[i]);
}
