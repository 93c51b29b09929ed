#include "app.h"

/* Blurs each column. */
void blur(const struct image *in, struct image *out, int radius) {
    for (int x = 0; x < in->width; x++)
        for (int y = radius; y < in->height - radius; y++) {
            float sum = 0;
            for (int k = -radius; k <= radius; k++)
                sum += in->pixels[(y + k) * in->width + x];
            out->pixels[y * in->width + x] = sum / (2 * radius + 1);
        }
}
