/* Images: a Gaussian blur along rows and then along columns, repeating the border. */
#include "driver.h"

static inline int clamp(int value, int low, int high) {
    if (value < low) return low;
    if (value > high) return high;
    return value;
}

KERNEL kernel(int width, int height, int radius, const float *taps, float *image, float *scratch) {
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            float sum = 0;
            for (int t = -radius; t <= radius; t++)
                sum += taps[t + radius] * image[y * width + clamp(x + t, 0, width - 1)];
            scratch[y * width + x] = sum;
        }
    }
    for (int x = 0; x < width; x++) {
        for (int y = 0; y < height; y++) {
            float sum = 0;
            for (int t = -radius; t <= radius; t++)
                sum += taps[t + radius] * scratch[clamp(y + t, 0, height - 1) * width + x];
            image[y * width + x] = sum;
        }
    }
}

int main(void) {
    volatile int width = 1531, height = 1021, radius = 7;
    float *image = random_floats(width * height), *scratch = random_floats(width * height);
    float *taps = random_floats(2 * radius + 1);
    double start = now();
    kernel(width, height, radius, taps, image, scratch);
    return report(start, image, sizeof *image * width * height);
}
