/* Images: for each pixel, the shift between two views with the least sum of absolute differences. */
#include "driver.h"
#include <limits.h>

#define HALF 2

struct view {
    int width, height, pitch;
    uint8_t *pixels;
};

KERNEL kernel(const struct view *left, const struct view *right, int shifts, int *disparity) {
    for (int y = HALF; y < left->height - HALF; y++) {
        for (int x = shifts + HALF; x < left->width - HALF; x++) {
            int least = INT_MAX, choice = 0;
            for (int shift = 0; shift < shifts; shift++) {
                int cost = 0;
                for (int v = -HALF; v <= HALF; v++) {
                    const uint8_t *l = left->pixels + (y + v) * left->pitch;
                    const uint8_t *r = right->pixels + (y + v) * right->pitch;
                    for (int u = -HALF; u <= HALF; u++)
                        cost += abs(l[x + u] - r[x + u - shift]);
                }
                if (cost < least) {
                    least = cost;
                    choice = shift;
                }
            }
            disparity[y * left->width + x] = choice;
        }
    }
}

int main(void) {
    volatile int width = 451, height = 275, pitch = 464;
    struct view left = {width, height, pitch, (uint8_t *)random_ints(height * pitch / 4, 1 << 30)};
    struct view right = {width, height, pitch, (uint8_t *)random_ints(height * pitch / 4, 1 << 30)};
    int *disparity = random_ints(width * height, 2);
    double start = now();
    kernel(&left, &right, 40, disparity);
    return report(start, disparity, sizeof *disparity * width * height);
}
