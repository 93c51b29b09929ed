/* Images: the brightest pixel of each window, which is cut short at the borders. */
#include "driver.h"

static int imin(int a, int b) { return a < b ? a : b; }
static int imax(int a, int b) { return a > b ? a : b; }

KERNEL kernel(int width, int height, int reach, const unsigned char *source, unsigned char *dilated) {
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) {
            int brightest = 0;
            for (int v = imax(y - reach, 0); v <= imin(y + reach, height - 1); v++)
                for (int u = imax(x - reach, 0); u <= imin(x + reach, width - 1); u++)
                    brightest = imax(brightest, source[v * width + u]);
            dilated[y * width + x] = (unsigned char)brightest;
        }
    }
}

int main(void) {
    volatile int width = 1283, height = 967, reach = 3;
    unsigned char *source = (unsigned char *)random_ints(width * height / 4 + 1, 1 << 30);
    unsigned char *dilated = (unsigned char *)random_ints(width * height / 4 + 1, 2);
    double start = now();
    kernel(width, height, reach, source, dilated);
    return report(start, dilated, width * height);
}
