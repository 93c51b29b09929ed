/* Text: hashes names of a fixed width, without regard to case, up to their ends. */
#include "driver.h"

#define WIDTH 32

KERNEL kernel(int names, const char (*name)[WIDTH], uint32_t *hash) {
    for (int n = 0; n < names; n++) {
        uint32_t h = 2166136261u;
        for (int i = 0; i < WIDTH && name[n][i]; i++) {
            char c = name[n][i];
            if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
            h = (h ^ (uint8_t)c) * 16777619u;
        }
        hash[n] = h;
    }
}

int main(void) {
    volatile int names = 300000;
    char (*name)[WIDTH] = calloc(names, WIDTH);
    for (int n = 0; n < names; n++)
        for (int i = 16 + next_random() % 16; i--;) name[n][i] = (char)('A' + next_random() % 58);
    uint32_t *hash = (uint32_t *)random_ints(names, 2);
    double start = now();
    kernel(names, name, hash);
    return report(start, hash, sizeof *hash * names);
}
