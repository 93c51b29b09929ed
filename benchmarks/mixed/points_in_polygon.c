/* Graphics: counts the edges that a ray from each point crosses. */
#include "driver.h"

typedef struct { float x, y; } Point;

KERNEL kernel(int points, const Point *point, int corners, const Point *corner, uint8_t *inside) {
    for (int p = 0; p < points; p++) {
        int odd = 0;
        for (int i = 0, j = corners - 1; i < corners; j = i++) {
            Point a = corner[i], b = corner[j];
            if ((a.y > point[p].y) != (b.y > point[p].y) &&
                point[p].x < (b.x - a.x) * (point[p].y - a.y) / (b.y - a.y) + a.x)
                odd = !odd;
        }
        inside[p] = (uint8_t)odd;
    }
}

int main(void) {
    volatile int points = 60000, corners = 120;
    Point *point = (Point *)random_floats(2 * points), *corner = (Point *)random_floats(2 * corners);
    uint8_t *inside = calloc(points, 1);
    double start = now();
    kernel(points, point, corners, corner, inside);
    return report(start, inside, points);
}
