/* Databases: a total over the rows that pass three filters. */
#include "driver.h"

typedef struct { int day, quantity, price, discount; } Sale;

KERNEL kernel(int rows, const Sale *sale, int from, int until, long *revenue) {
    long total = 0;
    for (int r = 0; r < rows; r++)
        if (sale[r].day >= from && sale[r].day < until && sale[r].discount > 4 && sale[r].quantity < 24)
            total += (long)sale[r].price * sale[r].discount;
    *revenue = total;
}

int main(void) {
    volatile int rows = 3000000;
    Sale *sale = malloc(rows * sizeof *sale);
    long revenue;
    for (int r = 0; r < rows; r++) {
        sale[r].day = next_random() % 1000;
        sale[r].quantity = next_random() % 50;
        sale[r].price = next_random() % 10000;
        sale[r].discount = next_random() % 11;
    }
    double start = now();
    kernel(rows, sale, 200, 700, &revenue);
    return report(start, &revenue, sizeof revenue);
}
