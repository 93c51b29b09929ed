/* Neural layers: a padded convolution over feature maps, with a bias and a leaky rectifier. */
#include "driver.h"

typedef struct {
    int in_channels, out_channels, height, width, size, pad;
    float *weights, *bias;
} ConvLayer;

static inline float leaky(float x) { return x > 0 ? x : 0.1f * x; }

KERNEL kernel(const ConvLayer *l, const float *input, float *output) {
    for (int oc = 0; oc < l->out_channels; oc++) {
        for (int y = 0; y < l->height; y++) {
            for (int x = 0; x < l->width; x++) {
                float sum = l->bias[oc];
                for (int ic = 0; ic < l->in_channels; ic++) {
                    for (int ky = 0; ky < l->size; ky++) {
                        for (int kx = 0; kx < l->size; kx++) {
                            int iy = y + ky - l->pad, ix = x + kx - l->pad;
                            if (iy < 0 || iy >= l->height || ix < 0 || ix >= l->width) continue;
                            int w = ((oc * l->in_channels + ic) * l->size + ky) * l->size + kx;
                            sum += l->weights[w] * input[(ic * l->height + iy) * l->width + ix];
                        }
                    }
                }
                output[(oc * l->height + y) * l->width + x] = leaky(sum);
            }
        }
    }
}

int main(void) {
    volatile int in = 24, out = 40, side = 63, size = 3;
    ConvLayer layer = {in, out, side, side, size, size / 2, random_floats(out * in * size * size), NULL};
    layer.bias = random_floats(out);
    float *input = random_floats(in * side * side), *output = random_floats(out * side * side);
    double start = now();
    kernel(&layer, input, output);
    return report(start, output, sizeof *output * out * side * side);
}
