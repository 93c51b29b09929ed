/* Halves an image in both directions, and returns how many pixels it wrote. */
int counted_output(int rows, int columns, const unsigned char *in, unsigned char *out) {
    int written = 0;
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < columns; x++)
            out[written++] = (unsigned char)((in[4 * y * columns + 2 * x] + in[4 * y * columns + 2 * x + 1]) / 2);
    return written;
}
