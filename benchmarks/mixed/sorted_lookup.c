/* Databases: a binary search for each key of a join. */
#include "driver.h"

KERNEL kernel(int keys, const int *key, int rows, const int *restrict sorted, int *restrict position) {
    for (int i = 0; i < keys; i++) {
        int low = 0, high = rows;
        while (low < high) {
            int middle = (low + high) / 2;
            if (sorted[middle] < key[i]) low = middle + 1;
            else high = middle;
        }
        position[i] = low;
    }
}

int main(void) {
    volatile int keys = 400000, rows = 30000;
    int *key = random_ints(keys, 5 * rows), *sorted = random_ints(rows, 10), *position = random_ints(keys, 2);
    for (int r = 1; r < rows; r++) sorted[r] += sorted[r - 1];
    double start = now();
    kernel(keys, key, rows, sorted, position);
    return report(start, position, sizeof *position * keys);
}
