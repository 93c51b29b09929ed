/* Bioinformatics: the best local alignment of many reads with one reference. */
#include "driver.h"

#define REFERENCE 96

static int max(int a, int b) { return a > b ? a : b; }

KERNEL kernel(int reads, int length, const char *bases, const char *reference, int *score) {
    for (int r = 0; r < reads; r++) {
        short row[REFERENCE + 1] = {0};
        int best = 0;
        for (int i = 0; i < length; i++) {
            int corner = 0;
            for (int j = 1; j <= REFERENCE; j++) {
                int match = corner + (bases[r * length + i] == reference[j - 1] ? 2 : -1);
                corner = row[j];
                row[j] = (short)max(0, max(match, max(row[j], row[j - 1]) - 2));
                best = max(best, row[j]);
            }
        }
        score[r] = best;
    }
}

int main(void) {
    volatile int reads = 3000, length = 50;
    char *bases = malloc(reads * length), reference[REFERENCE];
    for (int i = 0; i < reads * length; i++) bases[i] = "acgt"[next_random() % 4];
    for (int j = 0; j < REFERENCE; j++) reference[j] = "acgt"[next_random() % 4];
    int *score = random_ints(reads, 2);
    double start = now();
    kernel(reads, length, bases, reference, score);
    return report(start, score, sizeof *score * reads);
}
