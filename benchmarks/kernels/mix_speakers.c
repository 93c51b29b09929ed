/* Signals: mixes interleaved sources down to speakers, walking the buffers with pointers. */
#include "driver.h"

KERNEL kernel(int frames, int sources, int speakers, const float *gains, const float *in, float *out) {
    for (int t = 0; t < frames; t++) {
        const float *gain = gains;
        for (int s = 0; s < speakers; s++) {
            float level = 0;
            for (int i = 0; i < sources; i++)
                level += *gain++ * in[i];
            *out++ = level;
        }
        in += sources;
    }
}

int main(void) {
    volatile int frames = 72007, sources = 49, speakers = 22;
    float *gains = random_floats(sources * speakers), *in = random_floats(frames * sources);
    float *out = random_floats(frames * speakers);
    double start = now();
    kernel(frames, sources, speakers, gains, in, out);
    return report(start, out, sizeof *out * frames * speakers);
}
