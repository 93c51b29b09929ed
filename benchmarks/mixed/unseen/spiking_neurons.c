/* Simulation: independent neurons that integrate their input, fire and reset. */
#include "driver.h"

typedef struct { float voltage, recovery, drive; int spikes; } Neuron;

KERNEL kernel(int count, int steps, float dt, Neuron *neuron) {
    for (int n = 0; n < count; n++) {
        float v = neuron[n].voltage, u = neuron[n].recovery;
        for (int t = 0; t < steps; t++) {
            v += dt * (0.04f * v * v + 5 * v + 140 - u + neuron[n].drive);
            u += dt * 0.02f * (0.2f * v - u);
            if (v >= 30) {
                v = -65;
                u += 8;
                neuron[n].spikes++;
            }
        }
        neuron[n].voltage = v;
        neuron[n].recovery = u;
    }
}

int main(void) {
    volatile int count = 3000, steps = 3000;
    Neuron *neuron = malloc(count * sizeof *neuron);
    for (int n = 0; n < count; n++) neuron[n] = (Neuron){-65, -13, (float)(next_random() % 200) / 10, 0};
    double start = now();
    kernel(count, steps, 0.25f, neuron);
    return report(start, neuron, sizeof *neuron * count);
}
