/* Audio: the power at each of many frequencies, by Goertzel's recurrence. */
#include "driver.h"

KERNEL kernel(int tones, int count, const float *coefficient, const float *signal, float *power) {
    for (int f = 0; f < tones; f++) {
        float last = 0, before = 0;
        for (int t = 0; t < count; t++) {
            float next = signal[t] + coefficient[f] * last - before;
            before = last;
            last = next;
        }
        power[f] = last * last + before * before - coefficient[f] * last * before;
    }
}

int main(void) {
    volatile int tones = 250, count = 48000;
    float *coefficient = random_floats(tones), *signal = random_floats(count), *power = random_floats(tones);
    double start = now();
    kernel(tones, count, coefficient, signal, power);
    return report(start, power, sizeof *power * tones);
}
