/* Segments a grey image at a threshold, and counts the foreground. */
struct image {
    int width, height;
    unsigned char *pixels;
};

int threshold(const struct image *in, unsigned char level, unsigned char *mask) {
    int foreground = 0;
    for (int y = 0; y < in->height; y++)
        for (int x = 0; x < in->width; x++) {
            int at = y * in->width + x;
            if (in->pixels[at] > 32 * level) {
                mask[at] = 255;
                foreground++;
            } else {
                mask[at] = 0;
            }
        }
    return foreground;
}
