/* Simulation: forces within a cutoff, over each particle's list of neighbours. */
#include "driver.h"

KERNEL kernel(int count, const int *first, const int *neighbour, const float *x, const float *y, float *force) {
    for (int i = 0; i < count; i++) {
        float fx = 0, fy = 0;
        for (int k = first[i]; k < first[i + 1]; k++) {
            int j = neighbour[k];
            float dx = x[i] - x[j], dy = y[i] - y[j], square = dx * dx + dy * dy + 0.01f;
            if (square > 0.6f) continue;
            float inverse = 0.01f / square, cube = inverse * inverse * inverse;
            float push = cube * (cube - 0.5f) / square;
            fx += push * dx;
            fy += push * dy;
        }
        force[2 * i] = fx;
        force[2 * i + 1] = fy;
    }
}

int main(void) {
    volatile int count = 100000;
    int *first = calloc(count + 1, sizeof *first), *neighbour = malloc(60 * sizeof *neighbour * count);
    float *x = random_floats(count), *y = random_floats(count), *force = random_floats(2 * count);
    for (int i = 0; i < count; i++) {
        first[i + 1] = first[i] + 30 + next_random() % 30;
        for (int k = first[i]; k < first[i + 1]; k++) neighbour[k] = (i + next_random() % 2000) % count;
    }
    double start = now();
    kernel(count, first, neighbour, x, y, force);
    return report(start, force, 2 * sizeof *force * count);
}
