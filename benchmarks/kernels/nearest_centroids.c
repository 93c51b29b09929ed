/* Linear algebra: the assignment step of k-means. */
#include "driver.h"
#include <float.h>

static float square(float x) { return x * x; }

KERNEL kernel(size_t points, size_t clusters, size_t dims, const float *data, const float *centres, int *label) {
    for (size_t p = 0; p < points; p++) {
        const float *point = &data[p * dims];
        float nearest = FLT_MAX;
        int best = 0;
        for (size_t c = 0; c < clusters; c++) {
            const float *centre = &centres[c * dims];
            float distance = 0;
            for (size_t d = 0; d < dims; d++)
                distance += square(point[d] - centre[d]);
            if (distance < nearest) {
                nearest = distance;
                best = (int)c;
            }
        }
        label[p] = best;
    }
}

int main(void) {
    volatile size_t points = 15013, clusters = 90, dims = 57;
    float *data = random_floats(points * dims), *centres = random_floats(clusters * dims);
    int *label = random_ints(points, 2);
    double start = now();
    kernel(points, clusters, dims, data, centres, label);
    return report(start, label, sizeof *label * points);
}
