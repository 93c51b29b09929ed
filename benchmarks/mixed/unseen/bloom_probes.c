/* Databases: whether each key may be in a Bloom filter. */
#include "driver.h"

static uint32_t mix(uint32_t h) {
    h = (h ^ h >> 16) * 0x7feb352du;
    h = (h ^ h >> 15) * 0x846ca68bu;
    return h ^ h >> 16;
}

KERNEL kernel(int count, int probes, uint32_t mask, const uint32_t *bits, const uint32_t *key, uint8_t *maybe) {
    for (int i = 0; i < count; i++) {
        uint32_t h = key[i];
        int found = 1;
        for (int p = 0; p < probes && found; p++) {
            h = mix(h + p);
            found = bits[(h & mask) >> 5] >> (h & 31) & 1;
        }
        maybe[i] = (uint8_t)found;
    }
}

int main(void) {
    volatile int count = 3000000, probes = 5;
    uint32_t *bits = malloc(32768 * sizeof *bits), *key = malloc(count * sizeof *key);
    uint8_t *maybe = malloc(count);
    for (int i = 0; i < 32768; i++) bits[i] = mix(i) | mix(~i);
    for (int i = 0; i < count; i++) maybe[i] = (uint8_t)(key[i] = next_random());
    double start = now();
    kernel(count, probes, (1u << 20) - 1, bits, key, maybe);
    return report(start, maybe, count);
}
