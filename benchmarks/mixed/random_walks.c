/* Finance: paths with their own generators, knocked out at a barrier, and a total in order. */
#include "driver.h"

static float uniform(uint32_t seed) { return (float)(seed >> 8) / 16777216.0f; }

KERNEL kernel(int paths, int days, float barrier, double *total) {
    double sum = 0;
    for (int p = 0; p < paths; p++) {
        uint32_t seed = 2654435761u * (uint32_t)(p + 1);
        float price = 100;
        for (int d = 0; d < days; d++) {
            seed ^= seed << 13;
            seed ^= seed >> 17;
            seed ^= seed << 5;
            price *= 1 + 0.03f * (uniform(seed) - 0.5f);
            if (price < barrier) {
                price = 0;
                break;
            }
        }
        sum += price > 100 ? price - 100 : 0;
    }
    *total = sum;
}

int main(void) {
    volatile int paths = 50000, days = 250;
    double total;
    double start = now();
    kernel(paths, days, 80, &total);
    return report(start, &total, sizeof total);
}
