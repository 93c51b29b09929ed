/* Learning: sums the embeddings that each bag of ids chooses. */
#include "driver.h"

KERNEL kernel(size_t bags, size_t size, const size_t *offset, const uint32_t *id, const float *table, float *out) {
    for (size_t b = 0; b < bags; b++)
        for (size_t d = 0; d < size; d++) {
            out[b * size + d] = 0;
            for (size_t e = offset[b]; e < offset[b + 1]; e++) out[b * size + d] += table[id[e] * size + d];
        }
}

int main(void) {
    volatile size_t bags = 10000, size = 64, words = 4000;
    size_t *offset = calloc(bags + 1, sizeof *offset);
    for (size_t b = 0; b < bags; b++) offset[b + 1] = offset[b] + 5 + next_random() % 40;
    uint32_t *id = (uint32_t *)random_ints(offset[bags], (int)words);
    float *table = random_floats(words * size), *out = random_floats(bags * size);
    double start = now();
    kernel(bags, size, offset, id, table, out);
    return report(start, out, sizeof *out * bags * size);
}
