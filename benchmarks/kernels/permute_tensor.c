/* Linear algebra: moves a tensor's first axis to the end, scaling as it goes. */
#include "driver.h"

struct tensor {
    long shape[3];
    float *values;
};

KERNEL kernel(const struct tensor *from, struct tensor *to, float scale) {
    long a, b, c;
    for (a = 0; a < from->shape[0]; a++)
        for (b = 0; b < from->shape[1]; b++)
            for (c = 0; c < from->shape[2]; c++) {
                long source = (a * from->shape[1] + b) * from->shape[2] + c;
                long target = (b * from->shape[2] + c) * from->shape[0] + a;
                to->values[target] = scale * from->values[source];
            }
}

int main(void) {
    volatile long channels = 192, height = 181, width = 203;
    size_t count = channels * height * width;
    struct tensor from = {{channels, height, width}, random_floats(count)};
    struct tensor to = {{height, width, channels}, random_floats(count)};
    double start = now();
    kernel(&from, &to, 0.25f);
    return report(start, to.values, sizeof(float) * count);
}
