/* Neural layers: the gradients of a dense layer's weights and inputs over a batch. */
#include "driver.h"

typedef struct {
    int inputs, outputs;
    float *weights, *weight_grads;
} Dense;

#ifdef USE_BLAS
#include <cblas.h>
KERNEL kernel(Dense *layer, int batch, const float *x, const float *dy, float *dx) {
    int in = layer->inputs, out = layer->outputs;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, out, in, batch, 1, dy, out, x, in, 1, layer->weight_grads,
                in);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, batch, in, out, 1, dy, out, layer->weights, in, 0, dx, in);
}
#else
KERNEL kernel(Dense *layer, int batch, const float *x, const float *dy, float *dx) {
    for (int b = 0; b < batch; b++) {
        for (int o = 0; o < layer->outputs; o++) {
            float delta = dy[b * layer->outputs + o];
            float *grads = layer->weight_grads + o * layer->inputs;
            for (int i = 0; i < layer->inputs; i++)
                grads[i] += delta * x[b * layer->inputs + i];
        }
    }
    for (int b = 0; b < batch; b++) {
        for (int i = 0; i < layer->inputs; i++) {
            float sum = 0;
            for (int o = 0; o < layer->outputs; o++)
                sum += dy[b * layer->outputs + o] * layer->weights[o * layer->inputs + i];
            dx[b * layer->inputs + i] = sum;
        }
    }
}
#endif

int main(void) {
    volatile int batch = 200, inputs = 785, outputs = 500;
    float *grads = random_floats((outputs + batch) * inputs);
    Dense layer = {inputs, outputs, random_floats(outputs * inputs), grads};
    float *x = random_floats(batch * inputs), *dy = random_floats(batch * outputs);
    double start = now();
    kernel(&layer, batch, x, dy, grads + outputs * inputs);
    return report(start, grads, sizeof *grads * (outputs + batch) * inputs);
}
