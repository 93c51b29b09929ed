/* Signals: a recursive filter on each channel of interleaved frames. */
#include "driver.h"

struct biquad {
    float b0, b1, b2, a1, a2;
};

KERNEL kernel(int channels, int frames, const struct biquad *filters, float *audio) {
    for (int ch = 0; ch < channels; ch++) {
        const struct biquad *f = &filters[ch];
        float z1 = 0, z2 = 0;
        for (int t = 0; t < frames; t++) {
            float in = audio[t * channels + ch];
            float out = f->b0 * in + z1;
            z1 = f->b1 * in - f->a1 * out + z2;
            z2 = f->b2 * in - f->a2 * out;
            audio[t * channels + ch] = out;
        }
    }
}

int main(void) {
    volatile int channels = 62, frames = 96001;
    struct biquad *filters = malloc(channels * sizeof *filters);
    for (int ch = 0; ch < channels; ch++) filters[ch] = (struct biquad){0.2f, 0.4f, 0.2f, -0.01f * ch, 0.2f};
    float *audio = random_floats(channels * frames);
    double start = now();
    kernel(channels, frames, filters, audio);
    return report(start, audio, sizeof *audio * channels * frames);
}
