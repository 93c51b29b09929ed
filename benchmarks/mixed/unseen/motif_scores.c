/* Bioinformatics: scores each window of a sequence against a weight matrix, and gives up on hopeless ones. */
#include "driver.h"

KERNEL kernel(int length, int width, const uint8_t *base, const float (*weight)[4], float least, float *score) {
    for (int i = 0; i < length - width; i++) {
        float sum = 0;
        for (int k = 0; k < width; k++) {
            sum += weight[k][base[i + k]];
            if (sum < least) break;
        }
        score[i] = sum;
    }
}

int main(void) {
    volatile int length = 1500000, width = 24;
    uint8_t *base = malloc(length);
    float *weight = random_floats(4 * width), *score = random_floats(length);
    for (int i = 0; i < length; i++) base[i] = next_random() % 4;
    double start = now();
    kernel(length, width, base, (const float (*)[4])weight, -2.5f, score);
    return report(start, score, sizeof *score * length);
}
