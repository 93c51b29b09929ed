/* Splits an RGB image into one image for each channel. */
#include <stddef.h>

typedef struct {
    unsigned char red, green, blue;
} Pixel;

void split_channels(size_t count, const Pixel *image, unsigned char *reds, unsigned char *greens,
                    unsigned char *blues) {
    for (size_t i = 0; i < count; i++) {
        reds[i] = image[i].red;
        greens[i] = image[i].green;
        blues[i] = image[i].blue;
    }
}
