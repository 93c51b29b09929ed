/* Blurs a square image of the given size, and multiplies it by what it was. */
#include <stdio.h>
#include <stdlib.h>

#include "app.h"

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 0;
    if (n < 1 || n > 4000) {
        fputs("usage: app SIZE, from 1 to 4000\n", stderr);
        return 2;
    }
    size_t count = (size_t)n * n;
    float *memory = calloc(3 * count, sizeof *memory);
    if (!memory)
        return 1;
    struct image sharp = {n, n, memory}, soft = {n, n, memory + count};
    float *product = memory + 2 * count;
    for (size_t at = 0; at < count; at++)
        sharp.pixels[at] = at % 13;
    blur(&sharp, &soft, 4);
    gemm(n, 0.5f, sharp.pixels, soft.pixels, product);
    printf("%.4g\n", product[count / 2]);
    free(memory);
    return 0;
}
