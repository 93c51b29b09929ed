/* Particles: Lennard-Jones forces within a cutoff, each pair visited once. */
#include "driver.h"

struct atoms {
    size_t count;
    float *x, *y, *z, *fx, *fy, *fz;
};

KERNEL kernel(struct atoms *a, float cutoff) {
    for (size_t i = 0; i < a->count; i++)
        a->fx[i] = a->fy[i] = a->fz[i] = 0;
    for (size_t i = 0; i < a->count; i++) {
        for (size_t j = i + 1; j < a->count; j++) {
            float dx = a->x[i] - a->x[j], dy = a->y[i] - a->y[j], dz = a->z[i] - a->z[j];
            float r2 = dx * dx + dy * dy + dz * dz + 0.01f;
            float inverse6 = 1 / (r2 * r2 * r2);
            float force = r2 < cutoff * cutoff ? 24 * inverse6 * (2 * inverse6 - 1) / r2 : 0;
            a->fx[i] += force * dx;
            a->fy[i] += force * dy;
            a->fz[i] += force * dz;
            a->fx[j] -= force * dx;
            a->fy[j] -= force * dy;
            a->fz[j] -= force * dz;
        }
    }
}

int main(void) {
    volatile size_t n = 4507;
    float *places = random_floats(3 * n), *forces = random_floats(3 * n);
    struct atoms a = {n, places, places + n, places + 2 * n, forces, forces + n, forces + 2 * n};
    double start = now();
    kernel(&a, 1.2f);
    return report(start, forces, sizeof *forces * 3 * n);
}
