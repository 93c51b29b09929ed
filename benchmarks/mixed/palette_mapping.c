/* Codecs: maps each pixel to the nearest colour of a palette, and counts the uses of each. */
#include "driver.h"

typedef struct { uint8_t r, g, b; } Colour;

KERNEL kernel(int pixels, const Colour *restrict image, int colours, const Colour *restrict palette,
              uint8_t *restrict index, int *restrict uses) {
    for (int p = 0; p < pixels; p++) {
        int best = 0, least = 1 << 30;
        for (int c = 0; c < colours; c++) {
            int r = image[p].r - palette[c].r, g = image[p].g - palette[c].g, b = image[p].b - palette[c].b;
            int distance = 2 * r * r + 4 * g * g + 3 * b * b;
            if (distance < least) {
                least = distance;
                best = c;
            }
        }
        index[p] = (uint8_t)best;
        uses[best]++;
    }
}

int main(void) {
    volatile int pixels = 120000, colours = 200;
    Colour *image = (Colour *)random_floats(pixels), *palette = (Colour *)random_floats(colours);
    uint8_t *index = calloc(pixels, 1);
    int *uses = calloc(colours, sizeof *uses);
    double start = now();
    kernel(pixels, image, colours, palette, index, uses);
    return report(start, uses, sizeof *uses * colours);
}
