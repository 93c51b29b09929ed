/* Stencils: successive over-relaxation in place, as in a fluid solver's projection. */
#include "driver.h"

#define IX(i, j) ((i) + (width + 2) * (j))

KERNEL kernel(int width, int height, int sweeps, float omega, float *pressure, const float *divergence) {
    int i, j, sweep;
    for (sweep = 0; sweep < sweeps; sweep++) {
        for (i = 1; i <= width; i++) {
            for (j = 1; j <= height; j++) {
                float around = pressure[IX(i - 1, j)] + pressure[IX(i + 1, j)] + pressure[IX(i, j - 1)] +
                               pressure[IX(i, j + 1)];
                pressure[IX(i, j)] += omega * ((around + divergence[IX(i, j)]) / 4 - pressure[IX(i, j)]);
            }
        }
    }
}

int main(void) {
    volatile int width = 701, height = 533;
    size_t count = (width + 2) * (height + 2);
    float *pressure = random_floats(count), *divergence = random_floats(count);
    double start = now();
    kernel(width, height, 20, 1.5f, pressure, divergence);
    return report(start, pressure, sizeof *pressure * count);
}
