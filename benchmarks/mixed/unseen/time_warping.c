/* Signals: the warped distance between a query and each series, with one scratch row. */
#include <math.h>
#include "driver.h"

#define LENGTH 64

static float warp(const float *a, const float *b) {
    float row[LENGTH + 1];
    row[0] = 0;
    for (int j = 1; j <= LENGTH; j++) row[j] = 1e30f;
    for (int i = 0; i < LENGTH; i++) {
        float corner = row[0];
        row[0] = 1e30f;
        for (int j = 1; j <= LENGTH; j++) {
            float best = corner < row[j] ? corner : row[j];
            if (row[j - 1] < best) best = row[j - 1];
            corner = row[j];
            row[j] = best + fabsf(a[i] - b[j - 1]);
        }
    }
    return row[LENGTH];
}

KERNEL kernel(int count, const float *query, const float *series, float *distance) {
    for (int s = 0; s < count; s++) distance[s] = warp(query, series + s * LENGTH);
}

int main(void) {
    volatile int count = 5000;
    float *query = random_floats(LENGTH), *series = random_floats(count * LENGTH), *distance = random_floats(count);
    double start = now();
    kernel(count, query, series, distance);
    return report(start, distance, sizeof *distance * count);
}
