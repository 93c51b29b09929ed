/* Telephony: compands each sample to eight bits, with a search for its segment. */
#include "driver.h"

static uint8_t compand(int sample) {
    int sign = sample < 0 ? 0x80 : 0, segment = 7;
    if (sign) sample = -sample;
    if (sample > 32635) sample = 32635;
    sample += 132;
    for (int bit = 0x4000; !(sample & bit) && segment > 0; bit >>= 1) segment--;
    return (uint8_t)~(sign | segment << 4 | ((sample >> (segment + 3)) & 15));
}

KERNEL kernel(int count, const int16_t *pcm, uint8_t *law) {
    for (int i = 0; i < count; i++) law[i] = compand(pcm[i]);
}

int main(void) {
    volatile int count = 3000000;
    int16_t *pcm = malloc(count * sizeof *pcm);
    uint8_t *law = malloc(count);
    for (int i = 0; i < count; i++) law[i] = (uint8_t)(pcm[i] = (int16_t)((int16_t)next_random() >> next_random() % 8));
    double start = now();
    kernel(count, pcm, law);
    return report(start, law, count);
}
