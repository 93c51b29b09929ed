/* Images: squared Sobel gradients of each plane, through checked accessors. */
#include "driver.h"
#include <assert.h>

typedef struct {
    int width, height, planes;
    float *samples;
} Picture;

static float sample_at(Picture p, int x, int y, int plane) {
    assert(x < p.width && y < p.height);
    return p.samples[(plane * p.height + y) * p.width + x];
}

static void put_sample(Picture p, int x, int y, int plane, float value) {
    p.samples[(plane * p.height + y) * p.width + x] = value;
}

KERNEL kernel(Picture in, Picture out) {
    for (int plane = 0; plane < in.planes; plane++) {
        for (int x = 1; x < in.width - 1; x++) {
            for (int y = 1; y < in.height - 1; y++) {
                float falling = sample_at(in, x + 1, y + 1, plane) - sample_at(in, x - 1, y - 1, plane);
                float rising = sample_at(in, x + 1, y - 1, plane) - sample_at(in, x - 1, y + 1, plane);
                float gx = falling + rising + 2 * (sample_at(in, x + 1, y, plane) - sample_at(in, x - 1, y, plane));
                float gy = falling - rising + 2 * (sample_at(in, x, y + 1, plane) - sample_at(in, x, y - 1, plane));
                put_sample(out, x, y, plane, gx * gx + gy * gy);
            }
        }
    }
}

int main(void) {
    volatile int width = 1601, height = 1203;
    size_t count = 3 * width * height;
    Picture in = {width, height, 3, random_floats(count)}, out = {width, height, 3, random_floats(count)};
    double start = now();
    kernel(in, out);
    return report(start, out.samples, sizeof(float) * count);
}
