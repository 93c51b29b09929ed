/* Bioinformatics: the known barcode with the fewest mismatches, for each read. */
#include "driver.h"

KERNEL kernel(int reads, int codes, int length, const char *read, const char *code, int *match) {
    for (int r = 0; r < reads; r++) {
        int fewest = length + 1, best = -1;
        for (int c = 0; c < codes; c++) {
            int wrong = 0;
            for (int k = 0; k < length; k++)
                if (read[r * length + k] != code[c * length + k] && read[r * length + k] != 'N') wrong++;
            if (wrong < fewest) {
                fewest = wrong;
                best = c;
            }
        }
        match[r] = best;
    }
}

int main(void) {
    volatile int reads = 20000, codes = 96, length = 12;
    char *read = malloc(reads * length), *code = malloc(codes * length);
    int *match = malloc(reads * sizeof *match);
    for (int i = 0; i < reads * length; i++) read[i] = "ACGTACGTN"[next_random() % 9];
    for (int i = 0; i < codes * length; i++) code[i] = "ACGT"[next_random() % 4];
    for (int r = 0; r < reads; r++) match[r] = r;
    double start = now();
    kernel(reads, codes, length, read, code, match);
    return report(start, match, sizeof *match * reads);
}
