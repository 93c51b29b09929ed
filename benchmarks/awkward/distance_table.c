/* City-block distances between all pairs of points. */
static int distance(const short *p, const short *q) {
    int total = 0, axis = 4;
    while (axis--)
        total += p[axis] > q[axis] ? p[axis] - q[axis] : q[axis] - p[axis];
    return total;
}

void distance_table(int points, const short *places, int *table) {
    int filled = 0;
    for (int a = 0; a < points; a++)
        for (int b = 0; b < points; b++)
            table[filled++] = distance(places + 4 * a, places + 4 * b);
}
