/* Images: a median filter that sorts each window by insertion. */
#include "driver.h"

KERNEL kernel(int width, int height, const uint8_t *in, uint8_t *out) {
    for (int y = 1; y < height - 1; y++)
        for (int x = 1; x < width - 1; x++) {
            uint8_t window[9];
            for (int k = 0; k < 9; k++) window[k] = in[(y + k / 3 - 1) * width + x + k % 3 - 1];
            for (int i = 1; i < 9; i++)
                for (int j = i; j > 0 && window[j - 1] > window[j]; j--) {
                    uint8_t kept = window[j];
                    window[j] = window[j - 1];
                    window[j - 1] = kept;
                }
            out[y * width + x] = window[4];
        }
}

int main(void) {
    volatile int width = 800, height = 600;
    uint8_t *in = (uint8_t *)random_ints(width * height / 4, 1 << 30), *out = calloc(width, height);
    double start = now();
    kernel(width, height, in, out);
    return report(start, out, (size_t)width * height);
}
