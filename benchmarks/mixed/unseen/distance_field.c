/* Graphics: the distance from each pixel to the nearest segment of an outline. */
#include <math.h>
#include "driver.h"

typedef struct { float x0, y0, x1, y1; } Segment;

KERNEL kernel(int size, int count, const Segment *segment, float *field) {
    for (int y = 0; y < size; y++)
        for (int x = 0; x < size; x++) {
            float px = (float)x / size, py = (float)y / size, least = 1e9f;
            for (int s = 0; s < count; s++) {
                float dx = segment[s].x1 - segment[s].x0, dy = segment[s].y1 - segment[s].y0;
                float t = ((px - segment[s].x0) * dx + (py - segment[s].y0) * dy) / (dx * dx + dy * dy);
                if (t < 0) t = 0;
                if (t > 1) t = 1;
                float ex = segment[s].x0 + t * dx - px, ey = segment[s].y0 + t * dy - py;
                if (ex * ex + ey * ey < least) least = ex * ex + ey * ey;
            }
            field[y * size + x] = sqrtf(least);
        }
}

int main(void) {
    volatile int size = 500, count = 70;
    Segment *segment = malloc(count * sizeof *segment);
    float *ends = random_floats(4 * count), *field = random_floats(size * size);
    for (int s = 0; s < count; s++) segment[s] = (Segment){ends[4 * s], ends[4 * s + 1], ends[4 * s + 2], ends[4 * s + 3]};
    double start = now();
    kernel(size, count, segment, field);
    return report(start, field, sizeof *field * size * size);
}
