/* Neural layers: brings each token's features to zero mean and unit variance. */
#include "driver.h"
#include <math.h>

KERNEL kernel(int sequences, int tokens, int features, const float *gamma, const float *beta, const float *x,
              float *y) {
    for (int s = 0; s < sequences; s++) {
        for (int t = 0; t < tokens; t++) {
            size_t offset = ((size_t)s * tokens + t) * features;
            const float *in = x + offset;
            float *out = y + offset;
            float mean = 0, variance = 0;
            for (int f = 0; f < features; f++)
                mean += in[f];
            mean /= features;
            for (int f = 0; f < features; f++) {
                float centred = in[f] - mean;
                variance += centred * centred;
            }
            float inverse = 1 / sqrtf(variance / features + 1e-5f);
            for (int f = 0; f < features; f++)
                out[f] = (in[f] - mean) * inverse * gamma[f] + beta[f];
        }
    }
}

int main(void) {
    volatile int sequences = 30, tokens = 577, features = 640;
    size_t count = (size_t)sequences * tokens * features;
    float *gamma = random_floats(features), *beta = random_floats(features);
    float *x = random_floats(count), *y = random_floats(count);
    double start = now();
    kernel(sequences, tokens, features, gamma, beta, x, y);
    return report(start, y, sizeof *y * count);
}
