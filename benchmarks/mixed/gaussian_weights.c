/* Statistics: smooths many series with weights that are worked out again for each. */
#include <math.h>
#include "driver.h"

KERNEL kernel(int series, int length, int points, const double *value, double *smooth) {
    for (int s = 0; s < series; s++)
        for (int p = 0; p < points; p++) {
            double sum = 0, weights = 0;
            for (int i = 0; i < length; i++) {
                double gap = (double)i / length - (double)p / points, weight = exp(-20 * gap * gap);
                sum += weight * value[s * length + i];
                weights += weight;
            }
            smooth[s * points + p] = sum / weights;
        }
}

int main(void) {
    volatile int series = 200, length = 300, points = 100;
    double *value = random_doubles(series * length), *smooth = random_doubles(series * points);
    double start = now();
    kernel(series, length, points, value, smooth);
    return report(start, smooth, sizeof *smooth * series * points);
}
