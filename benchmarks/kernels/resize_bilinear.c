/* Images: enlarges interleaved colour pixels, with source positions worked out in floating point. */
#include "driver.h"

struct bitmap {
    int width, height, channels;
    float *data;
};

static inline float texel(const struct bitmap *b, int x, int y, int c) {
    return b->data[(y * b->width + x) * b->channels + c];
}

static inline float mix(float a, float b, float t) { return a + t * (b - a); }

KERNEL kernel(const struct bitmap *small, struct bitmap *large) {
    float step_x = (small->width - 1.0f) / large->width, step_y = (small->height - 1.0f) / large->height;
    for (int c = 0; c < large->channels; c++) {
        for (int y = 0; y < large->height; y++) {
            for (int x = 0; x < large->width; x++) {
                float fx = x * step_x, fy = y * step_y;
                int sx = (int)fx, sy = (int)fy;
                float upper = mix(texel(small, sx, sy, c), texel(small, sx + 1, sy, c), fx - sx);
                float lower = mix(texel(small, sx, sy + 1, c), texel(small, sx + 1, sy + 1, c), fx - sx);
                large->data[(y * large->width + x) * large->channels + c] = mix(upper, lower, fy - sy);
            }
        }
    }
}

int main(void) {
    volatile int width = 2311, height = 1409, channels = 3;
    struct bitmap small = {977, 613, channels, random_floats(977 * 613 * channels)};
    struct bitmap large = {width, height, channels, random_floats(width * height * channels)};
    double start = now();
    kernel(&small, &large);
    return report(start, large.data, sizeof(float) * width * height * channels);
}
