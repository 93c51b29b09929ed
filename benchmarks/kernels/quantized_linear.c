/* Neural layers: 8-bit weights and activations, summed in 32 bits and scaled back to 8. */
#include "driver.h"

struct quantized {
    int inputs, outputs, zero_point, shift;
    const int8_t *weights; /* inputs by outputs */
    const int32_t *bias;
};

static inline int8_t saturate(int32_t v) { return (int8_t)(v < -128 ? -128 : v > 127 ? 127 : v); }

KERNEL kernel(const struct quantized *layer, int batch, const int8_t *x, int8_t *y) {
    const int inputs = layer->inputs, outputs = layer->outputs;
    for (int b = 0; b < batch; b++) {
        for (int o = 0; o < outputs; o++) {
            int32_t acc = layer->bias[o];
            for (int i = 0; i < inputs; i++)
                acc += (x[b * inputs + i] - layer->zero_point) * layer->weights[i * outputs + o];
            y[b * outputs + o] = saturate(acc >> layer->shift);
        }
    }
}

int main(void) {
    volatile int batch = 131, inputs = 768, outputs = 650;
    struct quantized layer = {inputs, outputs, 3, 12, NULL, random_ints(outputs, 1000)};
    layer.weights = (int8_t *)random_ints(inputs * outputs / 4, 1 << 30);
    int8_t *x = (int8_t *)random_ints(batch * inputs / 4, 1 << 30), *y = (int8_t *)random_ints(batch * outputs, 2);
    double start = now();
    kernel(&layer, batch, x, y);
    return report(start, y, batch * outputs);
}
