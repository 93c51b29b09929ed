/* Marks the bright pixels of a coarse grid. */
void sparse_grid(int rows, int columns, int pitch, const unsigned char *image, unsigned char *marks) {
    for (int y = 0; y < rows; y += pitch) {
        int x = 0;
        while (x < columns) {
            marks[y * columns + x] = image[y * columns + x] > 128;
            x += 1;
        }
    }
}
