/* Image codec: subtracts from each byte the neighbour that predicts it best. */
#include "driver.h"

static int nearest(int left, int above, int corner) {
    int guess = left + above - corner;
    int to_left = abs(guess - left), to_above = abs(guess - above), to_corner = abs(guess - corner);
    if (to_left <= to_above && to_left <= to_corner) return left;
    return to_above <= to_corner ? above : corner;
}

KERNEL kernel(int width, int height, const uint8_t *image, uint8_t *residue) {
    for (int y = 1; y < height; y++)
        for (int x = 3; x < width; x++) {
            int at = y * width + x;
            residue[at] = (uint8_t)(image[at] - nearest(image[at - 3], image[at - width], image[at - width - 3]));
        }
}

int main(void) {
    volatile int width = 5760, height = 2160;
    size_t count = (size_t)width * height;
    uint8_t *image = malloc(count), *residue = malloc(count);
    for (size_t i = 0; i < count; i++) residue[i] = image[i] = (uint8_t)next_random();
    double start = now();
    kernel(width, height, image, residue);
    return report(start, residue, count);
}
