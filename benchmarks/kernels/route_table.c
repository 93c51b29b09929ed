/* Dynamic programming: the shortest routes between all pairs of towns, with the first hop of each. */
#include "driver.h"

struct network {
    int towns;
    int *minutes, *first_hop;
};

KERNEL kernel(struct network *net) {
    int n = net->towns;
    int *minutes = net->minutes, *first_hop = net->first_hop;
    for (int via = 0; via < n; via++) {
        for (int from = 0; from < n; from++) {
            for (int to = 0; to < n; to++) {
                int detour = minutes[from * n + via] + minutes[via * n + to];
                if (detour < minutes[from * n + to]) {
                    minutes[from * n + to] = detour;
                    first_hop[from * n + to] = first_hop[from * n + via];
                }
            }
        }
    }
}

int main(void) {
    volatile int towns = 431;
    int *tables = random_ints(2 * towns * towns, 5000);
    struct network net = {towns, tables, tables + towns * towns};
    for (int i = 0; i < towns * towns; i++) net.first_hop[i] = i % towns;
    double start = now();
    kernel(&net);
    return report(start, tables, sizeof *tables * 2 * towns * towns);
}
