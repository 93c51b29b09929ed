/* Sobel edges of a grey image. */
#include <stdlib.h>

static inline unsigned char saturate(int value) {
    return value > 255 ? 255 : (unsigned char)value;
}

void sobel(int height, int width, const unsigned char *image, unsigned char *edges) {
    for (int y = 1; y < height - 1; y++) {
        const unsigned char *above = image + (y - 1) * width, *row = above + width, *below = row + width;
        for (int x = 1; x < width - 1; x++) {
            int across = above[x + 1] + 2 * row[x + 1] + below[x + 1] - above[x - 1] - 2 * row[x - 1] - below[x - 1];
            int down = below[x - 1] + 2 * below[x] + below[x + 1] - above[x - 1] - 2 * above[x] - above[x + 1];
            edges[y * width + x] = saturate(abs(across) + abs(down));
        }
    }
}
