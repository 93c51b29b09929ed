/* Images: running sums along rows and then down columns, and box means read from them. */
#include "driver.h"

KERNEL kernel(size_t width, size_t height, size_t box, const uint8_t *grey, uint32_t *table, uint8_t *mean) {
    for (size_t y = 0; y < height; y++) {
        uint32_t running = 0;
        for (size_t x = 0; x < width; x++) {
            running += grey[y * width + x];
            table[y * width + x] = running;
        }
    }
    for (size_t x = 0; x < width; x++)
        for (size_t y = 1; y < height; y++)
            table[y * width + x] += table[(y - 1) * width + x];
    const float scale = 1.0f / (box * box);
    for (size_t y = box; y < height; y++) {
        const uint32_t *above = table + (y - box) * width, *below = table + y * width;
        for (size_t x = box; x < width; x++)
            mean[y * width + x] = (uint8_t)(scale * (int)(below[x] - below[x - box] - above[x] + above[x - box]));
    }
}

int main(void) {
    volatile size_t width = 3001, height = 2203;
    uint8_t *grey = (uint8_t *)random_ints(width * height / 4 + 1, 1 << 30), *mean = calloc(width, height);
    uint32_t *table = (uint32_t *)random_ints(width * height, 2);
    for (size_t i = 0; i < width * height; i++) mean[i] = grey[i];
    double start = now();
    kernel(width, height, 15, grey, table, mean);
    return report(start, mean, width * height);
}
