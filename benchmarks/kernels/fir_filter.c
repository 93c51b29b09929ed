/* Signals: a finite impulse response filter. */
#include "driver.h"

typedef struct {
    size_t length;
    const float *coefficients;
    float gain;
} Filter;

KERNEL kernel(const Filter *filter, const float *input, float *output, size_t count) {
    for (size_t n = filter->length - 1; n < count; n++) {
        float accumulator = 0.0f;
        for (size_t k = 0; k < filter->length; k++)
            accumulator += filter->coefficients[k] * input[n - k];
        output[n] = filter->gain * accumulator;
    }
}

int main(void) {
    volatile size_t count = 661501, length = 127;
    Filter filter = {length, random_floats(length), 0.7f};
    float *input = random_floats(count), *output = random_floats(count);
    double start = now();
    kernel(&filter, input, output, count);
    return report(start, output, sizeof *output * count);
}
