/* Particles: every body pulls on every other, and then all of them move. */
#include "driver.h"
#include <math.h>

typedef struct {
    double x, y, z, vx, vy, vz, mass;
} Body;

KERNEL kernel(Body *bodies, int count, double softening, double dt) {
    for (int i = 0; i < count; i++) {
        double ax = 0, ay = 0, az = 0;
        for (int j = 0; j < count; j++) {
            double dx = bodies[j].x - bodies[i].x;
            double dy = bodies[j].y - bodies[i].y;
            double dz = bodies[j].z - bodies[i].z;
            double squared = dx * dx + dy * dy + dz * dz + softening;
            double pull = bodies[j].mass / (squared * sqrt(squared));
            ax += pull * dx;
            ay += pull * dy;
            az += pull * dz;
        }
        bodies[i].vx += dt * ax;
        bodies[i].vy += dt * ay;
        bodies[i].vz += dt * az;
    }
    for (Body *b = bodies; b < bodies + count; b++) {
        b->x += dt * b->vx;
        b->y += dt * b->vy;
        b->z += dt * b->vz;
    }
}

int main(void) {
    volatile int count = 3803;
    Body *bodies = (Body *)random_doubles(7 * count);
    double start = now();
    kernel(bodies, count, 1e-3, 1e-4);
    return report(start, bodies, sizeof *bodies * count);
}
