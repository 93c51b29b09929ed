/* Signals: complex weighted sums of an antenna array's snapshots, and the power in each beam. */
#include "driver.h"

typedef struct {
    float re, im;
} Complex;

KERNEL kernel(int beams, int antennas, int snapshots, const Complex *steering, const Complex *received,
              float *power) {
    for (int b = 0; b < beams; b++) {
        for (int t = 0; t < snapshots; t++) {
            float re = 0, im = 0;
            for (int a = 0; a < antennas; a++) {
                Complex w = steering[b * antennas + a];
                Complex x = received[a * snapshots + t];
                re += w.re * x.re + w.im * x.im;
                im += w.re * x.im - w.im * x.re;
            }
            power[b * snapshots + t] = re * re + im * im;
        }
    }
}

int main(void) {
    volatile int beams = 181, antennas = 48, snapshots = 4099;
    Complex *steering = (Complex *)random_floats(2 * beams * antennas);
    Complex *received = (Complex *)random_floats(2 * antennas * snapshots);
    float *power = random_floats(beams * snapshots);
    double start = now();
    kernel(beams, antennas, snapshots, steering, received, power);
    return report(start, power, sizeof *power * beams * snapshots);
}
