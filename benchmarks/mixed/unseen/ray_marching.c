/* Graphics: steps along each ray by its distance to a torus, until it hits or leaves. */
#include <math.h>
#include "driver.h"

static float to_torus(float x, float y, float z) {
    float ring = sqrtf(x * x + y * y) - 1;
    return sqrtf(ring * ring + z * z) - 0.35f;
}

KERNEL kernel(int width, int height, int steps, float *depth) {
    for (int row = 0; row < height; row++)
        for (int column = 0; column < width; column++) {
            float u = 0.8f * column / width - 0.4f, v = 0.8f * row / height - 0.4f, t = 0;
            for (int s = 0; s < steps; s++) {
                float gap = to_torus(u * t, v * t, t - 3);
                if (gap < 1e-3f || t > 8) break;
                t += 0.8f * gap;
            }
            depth[row * width + column] = t;
        }
}

int main(void) {
    volatile int width = 900, height = 700, steps = 64;
    float *depth = random_floats(width * height);
    double start = now();
    kernel(width, height, steps, depth);
    return report(start, depth, sizeof *depth * width * height);
}
