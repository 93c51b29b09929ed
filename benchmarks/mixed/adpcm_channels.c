/* Audio codec: adaptive differential coding of interleaved channels, each with its own predictor. */
#include "driver.h"

typedef struct { int predicted, step; } Coder;

KERNEL kernel(int channels, int frames, const int16_t *pcm, Coder *coder, uint8_t *codes) {
    for (int c = 0; c < channels; c++) {
        int predicted = coder[c].predicted, step = coder[c].step;
        for (int t = 0; t < frames; t++) {
            int error = pcm[t * channels + c] - predicted, code = 0, change = step >> 2;
            if (error < 0) {
                code = 4;
                error = -error;
            }
            if (error >= step) {
                code |= 2;
                error -= step;
                change += step;
            }
            if (error >= step >> 1) {
                code |= 1;
                change += step >> 1;
            }
            predicted += code & 4 ? -change : change;
            if (predicted > 32767) predicted = 32767;
            else if (predicted < -32768) predicted = -32768;
            step = code & 2 ? step + (step >> 1) : step - (step >> 3);
            step = step < 8 ? 8 : step > 16384 ? 16384 : step;
            codes[t * channels + c] = (uint8_t)code;
        }
        coder[c].predicted = predicted;
        coder[c].step = step;
    }
}

int main(void) {
    volatile int channels = 64, frames = 24000;
    size_t count = (size_t)channels * frames;
    int16_t *pcm = malloc(count * sizeof *pcm);
    uint8_t *codes = malloc(count);
    Coder *coder = malloc(channels * sizeof *coder);
    for (size_t i = 0; i < count; i++) codes[i] = (uint8_t)(pcm[i] = (int16_t)(next_random() % 8000));
    for (int c = 0; c < channels; c++) coder[c] = (Coder){0, 16};
    double start = now();
    kernel(channels, frames, pcm, coder, codes);
    return report(start, codes, count);
}
