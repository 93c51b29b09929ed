/* Simulation: many steps for each particle in an array of structs, with walls. */
#include "driver.h"

typedef struct { float x, y, vx, vy; int bounces; } Ball;

static void move(Ball *b, float dt) {
    b->vy -= 9.8f * dt;
    b->x += b->vx * dt;
    b->y += b->vy * dt;
    if (b->y < -1) {
        b->y = -2 - b->y;
        b->vy *= -0.9f;
        b->bounces++;
    }
    if (b->x < -1 || b->x > 1) b->vx = -b->vx;
}

KERNEL kernel(int count, int steps, Ball *ball) {
    for (int i = 0; i < count; i++)
        for (int t = 0; t < steps; t++) move(&ball[i], 0.004f);
}

int main(void) {
    volatile int count = 10000, steps = 1000;
    Ball *ball = malloc(count * sizeof *ball);
    float *r = random_floats(4 * count);
    for (int i = 0; i < count; i++) ball[i] = (Ball){r[4 * i], r[4 * i + 1], r[4 * i + 2], r[4 * i + 3], 0};
    double start = now();
    kernel(count, steps, ball);
    return report(start, ball, sizeof *ball * count);
}
