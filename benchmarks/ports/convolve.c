/* 2D convolution of an image with a 5 by 5 filter. */
#define TAPS 5

void convolve(int height, int width, const float *image, const float filter[TAPS][TAPS], float *out) {
    for (int y = 0; y < height - TAPS + 1; y++)
        for (int x = 0; x < width - TAPS + 1; x++) {
            float sum = 0;
            for (int v = 0; v < TAPS; v++)
                for (int u = 0; u < TAPS; u++)
                    sum += filter[v][u] * image[(y + v) * width + x + u];
            out[y * width + x] = sum;
        }
}
