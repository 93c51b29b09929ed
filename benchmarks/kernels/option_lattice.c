/* Stencils: an American put priced backwards through a binomial lattice, in place. */
#include "driver.h"

KERNEL kernel(int steps, double up, double down, double strike, const double *price, double *value) {
    for (int node = 0; node <= steps; node++)
        value[node] = strike > price[2 * node] ? strike - price[2 * node] : 0;
    for (int t = steps - 1; t >= 0; t--) {
        for (int node = 0; node <= t; node++) {
            double hold = up * value[node + 1] + down * value[node];
            double exercise = strike - price[steps - t + 2 * node];
            value[node] = hold > exercise ? hold : exercise;
        }
    }
}

int main(void) {
    volatile int steps = 14001;
    double *price = random_doubles(2 * steps + 1), *value = random_doubles(steps + 1);
    for (int i = 0; i <= 2 * steps; i++) price[i] = 10 + i * 0.003;
    double start = now();
    kernel(steps, 0.50002, 0.49997, 100, price, value);
    return report(start, value, sizeof *value * (steps + 1));
}
