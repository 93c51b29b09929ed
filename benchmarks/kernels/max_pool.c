/* Neural layers: strided max pooling with channels last, filling the output through a running index. */
#include "driver.h"
#include <float.h>

KERNEL kernel(int height, int width, int channels, int window, int stride, const float *in, float *out) {
    int out_height = (height - window) / stride + 1, out_width = (width - window) / stride + 1;
    int next = 0;
    for (int oy = 0; oy < out_height; oy++) {
        for (int ox = 0; ox < out_width; ox++) {
            for (int c = 0; c < channels; c++) {
                float best = -FLT_MAX;
                for (int wy = 0; wy < window; wy++)
                    for (int wx = 0; wx < window; wx++) {
                        float v = in[((oy * stride + wy) * width + ox * stride + wx) * channels + c];
                        best = v > best ? v : best;
                    }
                out[next++] = best;
            }
        }
    }
}

int main(void) {
    volatile int side = 417, channels = 72, window = 3, stride = 2;
    size_t pooled = (size_t)(side / 2) * (side / 2) * channels;
    float *in = random_floats(side * side * channels), *out = random_floats(pooled);
    double start = now();
    kernel(side, side, channels, window, stride, in, out);
    return report(start, out, sizeof *out * pooled);
}
