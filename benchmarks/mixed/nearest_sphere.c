/* Graphics: the nearest sphere that each ray hits. */
#include <math.h>
#include "driver.h"

typedef struct { float x, y, z, radius; } Sphere;

static float hit(const Sphere *s, float dx, float dy, float dz) {
    float along = s->x * dx + s->y * dy + s->z * dz;
    float gap = along * along - (s->x * s->x + s->y * s->y + s->z * s->z) + s->radius * s->radius;
    if (gap < 0) return -1;
    return along - sqrtf(gap);
}

KERNEL kernel(int width, int height, int count, const Sphere *sphere, int *nearest) {
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            float dx = (float)x / width - 0.5f, dy = (float)y / height - 0.5f;
            float scale = 1 / sqrtf(dx * dx + dy * dy + 1), best = 1e30f;
            int found = -1;
            for (int s = 0; s < count; s++) {
                float distance = hit(&sphere[s], dx * scale, dy * scale, scale);
                if (distance > 0 && distance < best) {
                    best = distance;
                    found = s;
                }
            }
            nearest[y * width + x] = found;
        }
}

int main(void) {
    volatile int width = 480, height = 320, count = 100;
    Sphere *sphere = (Sphere *)random_floats(4 * count);
    for (int s = 0; s < count; s++) sphere[s].z += 4, sphere[s].radius *= 0.3f;
    int *nearest = random_ints(width * height, 2);
    double start = now();
    kernel(width, height, count, sphere, nearest);
    return report(start, nearest, sizeof *nearest * width * height);
}
