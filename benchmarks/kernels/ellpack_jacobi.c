/* Sparse: Jacobi sweeps with a matrix in ELLPACK form, stored slot by slot. */
#include "driver.h"

struct ellpack {
    int rows, slots;
    int *column;
    double *value, *diagonal;
};

KERNEL kernel(const struct ellpack *m, int sweeps, const double *rhs, double *x, double *fresh) {
    for (int sweep = 0; sweep < sweeps; sweep++) {
        for (int r = 0; r < m->rows; r++) {
            double residual = rhs[r];
            for (int s = 0; s < m->slots; s++) {
                int at = s * m->rows + r;
                residual -= m->value[at] * x[m->column[at]];
            }
            fresh[r] = residual / m->diagonal[r];
        }
        for (int r = 0; r < m->rows; r++)
            x[r] = fresh[r];
    }
}

int main(void) {
    volatile int rows = 60013, slots = 26;
    struct ellpack m = {rows, slots, random_ints(rows * slots, 600), NULL, NULL};
    m.value = random_doubles(rows * slots);
    m.diagonal = random_doubles(rows);
    for (int i = 0; i < rows * slots; i++) m.column[i] = (i % rows + m.column[i]) % rows;
    for (int r = 0; r < rows; r++) m.diagonal[r] += slots;
    double *rhs = random_doubles(rows), *x = random_doubles(rows), *fresh = random_doubles(rows);
    double start = now();
    kernel(&m, 20, rhs, x, fresh);
    return report(start, x, sizeof *x * rows);
}
