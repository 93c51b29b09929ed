/* Audio: an envelope follower and a gain for each track, stored one track after another. */
#include <math.h>
#include "driver.h"

KERNEL kernel(int tracks, int length, const float *threshold, float *samples) {
    for (int t = 0; t < tracks; t++) {
        float *track = samples + t * length, envelope = 0;
        for (int i = 0; i < length; i++) {
            float level = fabsf(track[i]);
            envelope += (level - envelope) * (level > envelope ? 0.3f : 0.01f);
            if (envelope > threshold[t]) track[i] *= threshold[t] / envelope;
        }
    }
}

int main(void) {
    volatile int tracks = 48, length = 60000;
    float *samples = random_floats(tracks * length), *threshold = random_floats(tracks);
    for (int t = 0; t < tracks; t++) threshold[t] = 0.75f + 0.1f * threshold[t];
    double start = now();
    kernel(tracks, length, threshold, samples);
    return report(start, samples, sizeof *samples * tracks * length);
}
