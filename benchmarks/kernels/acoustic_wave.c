/* Stencils: a wave in three dimensions, two time steps a round so that the fields trade places. */
#include "driver.h"

struct grid {
    int nx, ny, nz;
};

static inline int cell(const struct grid *g, int x, int y, int z) { return (z * g->ny + y) * g->nx + x; }

static inline float laplacian(const struct grid *g, const float *p, int x, int y, int z) {
    float along_x = p[cell(g, x - 1, y, z)] + p[cell(g, x + 1, y, z)];
    float along_y = p[cell(g, x, y - 1, z)] + p[cell(g, x, y + 1, z)];
    float along_z = p[cell(g, x, y, z - 1)] + p[cell(g, x, y, z + 1)];
    return along_x + along_y + along_z - 6 * p[cell(g, x, y, z)];
}

KERNEL kernel(const struct grid *g, int rounds, const float *speed, float *even, float *odd) {
    for (int round = 0; round < rounds; round++) {
        for (int z = 1; z < g->nz - 1; z++)
            for (int y = 1; y < g->ny - 1; y++)
                for (int x = 1; x < g->nx - 1; x++) {
                    int here = cell(g, x, y, z);
                    odd[here] = 2 * even[here] - odd[here] + speed[here] * laplacian(g, even, x, y, z);
                }
        for (int z = 1; z < g->nz - 1; z++)
            for (int y = 1; y < g->ny - 1; y++)
                for (int x = 1; x < g->nx - 1; x++) {
                    int here = cell(g, x, y, z);
                    even[here] = 2 * odd[here] - even[here] + speed[here] * laplacian(g, odd, x, y, z);
                }
    }
}

int main(void) {
    volatile int side = 141;
    struct grid g = {side + 30, side, side - 10};
    size_t count = (size_t)g.nx * g.ny * g.nz;
    float *speed = random_floats(count), *even = random_floats(count), *odd = random_floats(count);
    for (size_t i = 0; i < count; i++) speed[i] = 0.1f + speed[i] / 50;
    double start = now();
    kernel(&g, 8, speed, even, odd);
    return report(start, even, sizeof *even * count);
}
