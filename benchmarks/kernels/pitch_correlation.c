/* Signals: windows each frame of 16-bit speech, and correlates it with itself at every lag. */
#include "driver.h"

#define FRAME 480
#define HOP 160

KERNEL kernel(int frames, int lags, const int16_t *speech, const double *window, double *correlation) {
    double shaped[FRAME];
    for (int f = 0; f < frames; f++) {
        const int16_t *samples = speech + f * HOP;
        for (int i = 0; i < FRAME; i++)
            shaped[i] = samples[i] * window[i];
        for (int lag = 0; lag < lags; lag++) {
            double sum = 0;
            for (int i = lag; i < FRAME; i++)
                sum += shaped[i] * shaped[i - lag];
            correlation[f * lags + lag] = sum;
        }
    }
}

int main(void) {
    volatile int frames = 997, lags = 231;
    int16_t *speech = malloc((frames * HOP + FRAME) * sizeof *speech);
    for (int i = 0; i < frames * HOP + FRAME; i++) speech[i] = (int16_t)((int)(next_random() % 20001) - 10000);
    double *window = random_doubles(FRAME), *correlation = random_doubles(frames * lags);
    double start = now();
    kernel(frames, lags, speech, window, correlation);
    return report(start, correlation, sizeof *correlation * frames * lags);
}
