/* A three-tap blur of each row, in `while` loops. */
void while_blur(int rows, int columns, const int *in, int *out) {
    int y = 0;
    while (y < rows) {
        int x = 1;
        while (x < columns - 1) {
            out[y * columns + x] = (in[y * columns + x - 1] + 2 * in[y * columns + x] + in[y * columns + x + 1]) >> 2;
            x++;
        }
        y++;
    }
}
