/* Particles: the density that a set of blobs gives each point of a plane. */
#include "driver.h"

struct blob {
    float x, y, strength;
};

static float falloff(const struct blob *b, float x, float y) {
    float dx = x - b->x, dy = y - b->y;
    return b->strength / (1 + dx * dx + dy * dy);
}

KERNEL kernel(int rows, int cols, float spacing, const struct blob *blobs, int count, float field[rows][cols]) {
    for (int r = 0; r < rows; r++)
        for (int c = 0; c < cols; c++) {
            field[r][c] = 0;
            for (int b = 0; b < count; b++)
                field[r][c] += falloff(&blobs[b], c * spacing, r * spacing);
        }
}

int main(void) {
    volatile int rows = 301, cols = 403, count = 350;
    struct blob *blobs = (struct blob *)random_floats(3 * count);
    void *field = random_floats(rows * cols);
    double start = now();
    kernel(rows, cols, 0.01f, blobs, count, field);
    return report(start, field, sizeof(float) * rows * cols);
}
