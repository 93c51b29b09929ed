/* Blends two images, a row at a time. */
static void blend_row(int width, int weight, const unsigned char *a, const unsigned char *b, unsigned char *out) {
    int x = 0;
    while (x < width) {
        out[x] = (unsigned char)((weight * a[x] + (256 - weight) * b[x]) >> 8);
        ++x;
    }
}

void row_helper(int rows, int columns, int weight, const unsigned char *a, const unsigned char *b, unsigned char *out) {
    for (int y = 0; y < rows; y++)
        blend_row(columns, weight, a + y * columns, b + y * columns, out + y * columns);
}
