/* Stencils: linear shallow water on a staggered grid, with fields as tables of rows. */
#include "driver.h"

struct basin {
    int rows, cols;
    double gravity, depth, dt;
    double **level, **east, **north;
};

KERNEL kernel(struct basin *b, int steps) {
    const double push = b->gravity * b->dt, drain = b->depth * b->dt;
    for (int step = 0; step < steps; step++) {
        for (int r = 0; r < b->rows - 1; r++)
            for (int c = 0; c < b->cols - 1; c++) {
                b->east[r][c] -= push * (b->level[r][c + 1] - b->level[r][c]);
                b->north[r][c] -= push * (b->level[r + 1][c] - b->level[r][c]);
            }
        for (int r = 1; r < b->rows; r++)
            for (int c = 1; c < b->cols; c++) {
                double outflow = b->east[r][c] - b->east[r][c - 1] + b->north[r][c] - b->north[r - 1][c];
                b->level[r][c] -= drain * outflow;
            }
    }
}

static double **random_field(int rows, int cols) {
    double **table = malloc(rows * sizeof *table), *cells = random_doubles(rows * cols);
    for (int r = 0; r < rows; r++) table[r] = cells + r * cols;
    return table;
}

int main(void) {
    volatile int rows = 803, cols = 1101;
    struct basin b = {rows, cols, 9.81, 2.0, 0.01, NULL, NULL, NULL};
    b.level = random_field(rows, cols);
    b.east = random_field(rows, cols);
    b.north = random_field(rows, cols);
    double start = now();
    kernel(&b, 24);
    return report(start, b.level[0], sizeof(double) * rows * cols);
}
