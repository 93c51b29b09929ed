/* 2D convolution of a grey image with a 5 by 5 filter in Q7 fixed point. */
#include <stdint.h>

#define TAPS 5

void convolve(int height, int width, const uint8_t *image, const int8_t filter[TAPS][TAPS], int16_t *out) {
    for (int y = 0; y < height - TAPS + 1; y++)
        for (int x = 0; x < width - TAPS + 1; x++) {
            int sum = 0;
            for (int v = 0; v < TAPS; v++)
                for (int u = 0; u < TAPS; u++)
                    sum += filter[v][u] * image[(y + v) * width + x + u];
            out[y * width + x] = (int16_t)(sum >> 7);
        }
}
