/* Images: the cosine transform of each 8 by 8 block, by rows and then by columns. */
#include "driver.h"
#include <math.h>

enum { BLOCK = 8 };

static float basis[BLOCK][BLOCK];

KERNEL kernel(int width, int height, const float *image, float *spectrum) {
    for (int top = 0; top + BLOCK <= height; top += BLOCK) {
        for (int left = 0; left + BLOCK <= width; left += BLOCK) {
            float rows[BLOCK][BLOCK];
            for (int y = 0; y < BLOCK; y++)
                for (int u = 0; u < BLOCK; u++) {
                    float sum = 0;
                    for (int x = 0; x < BLOCK; x++)
                        sum += basis[u][x] * image[(top + y) * width + left + x];
                    rows[y][u] = sum;
                }
            for (int u = 0; u < BLOCK; u++)
                for (int v = 0; v < BLOCK; v++) {
                    float sum = 0;
                    for (int y = 0; y < BLOCK; y++)
                        sum += basis[v][y] * rows[y][u];
                    spectrum[(top + v) * width + left + u] = sum;
                }
        }
    }
}

int main(void) {
    volatile int width = 3848, height = 2168;
    float *image = random_floats(width * height), *spectrum = random_floats(width * height);
    for (int u = 0; u < BLOCK; u++)
        for (int x = 0; x < BLOCK; x++) basis[u][x] = (float)cos((x + 0.5) * u * acos(-1) / BLOCK);
    double start = now();
    kernel(width, height, image, spectrum);
    return report(start, spectrum, sizeof *spectrum * width * height);
}
