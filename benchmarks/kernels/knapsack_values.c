/* Dynamic programming: the best value for every capacity, in one row updated from the top down. */
#include "driver.h"

#define MAX(a, b) ((a) > (b) ? (a) : (b))

struct item {
    int weight, value;
};

KERNEL kernel(const struct item *items, int count, int capacity, int *best) {
    for (int room = 0; room <= capacity; room++)
        best[room] = 0;
    for (int i = 0; i < count; i++) {
        int weight = items[i].weight, value = items[i].value;
        for (int room = capacity; room >= weight; room--)
            best[room] = MAX(best[room], best[room - weight] + value);
    }
}

int main(void) {
    volatile int count = 1500, capacity = 100003;
    struct item *items = malloc(count * sizeof *items);
    for (int i = 0; i < count; i++) {
        items[i].weight = 1 + next_random() % 900;
        items[i].value = next_random() % 1000;
    }
    int *best = random_ints(capacity + 1, 2);
    double start = now();
    kernel(items, count, capacity, best);
    return report(start, best, sizeof *best * (capacity + 1));
}
