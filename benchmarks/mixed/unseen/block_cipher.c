/* Cryptography: encrypts independent blocks, each through 32 rounds. */
#include "driver.h"

KERNEL kernel(int blocks, int rounds, const uint32_t *key, uint32_t *data) {
    for (int b = 0; b < blocks; b++) {
        uint32_t left = data[2 * b], right = data[2 * b + 1], sum = 0;
        for (int r = 0; r < rounds; r++) {
            left += ((right << 4 ^ right >> 5) + right) ^ (sum + key[sum & 3]);
            sum += 0x9e3779b9u;
            right += ((left << 4 ^ left >> 5) + left) ^ (sum + key[sum >> 11 & 3]);
        }
        data[2 * b] = left;
        data[2 * b + 1] = right;
    }
}

int main(void) {
    volatile int blocks = 600000, rounds = 32;
    uint32_t key[4] = {11, 2222, 333333, 44444444}, *data = malloc(2 * sizeof *data * blocks);
    for (int i = 0; i < 2 * blocks; i++) data[i] = next_random();
    double start = now();
    kernel(blocks, rounds, key, data);
    return report(start, data, 2 * sizeof *data * blocks);
}
