/* Simulation: Newton's method for each body, until it converges. */
#include <math.h>
#include "driver.h"

KERNEL kernel(int bodies, const double *mean, const double *eccentricity, double *anomaly) {
    for (int b = 0; b < bodies; b++) {
        double angle = mean[b], change;
        int rounds = 0;
        do {
            double square = angle * angle;
            double sine = angle * (1 - square / 6 * (1 - square / 20 * (1 - square / 42)));
            double cosine = 1 - square / 2 * (1 - square / 12 * (1 - square / 30));
            change = (angle - eccentricity[b] * sine - mean[b]) / (1 - eccentricity[b] * cosine);
            angle -= change;
        } while (fabs(change) > 1e-9 && ++rounds < 20);
        anomaly[b] = angle;
    }
}

int main(void) {
    volatile int bodies = 400000;
    double *mean = random_doubles(bodies), *eccentricity = random_doubles(bodies), *anomaly = random_doubles(bodies);
    for (int b = 0; b < bodies; b++) eccentricity[b] = 0.6 * fabs(eccentricity[b]);
    double start = now();
    kernel(bodies, mean, eccentricity, anomaly);
    return report(start, anomaly, sizeof *anomaly * bodies);
}
