/* Diffusion in fixed point, swapping two buffers after each step. */
void swapped_heat(int steps, int rows, int columns, int *now, int *next) {
    for (int t = 0; t < steps; t++) {
        for (int y = 1; y < rows - 1; y++)
            for (int x = 1; x < columns - 1; x++) {
                int at = y * columns + x;
                next[at] = (4 * now[at] + now[at - 1] + now[at + 1] + now[at - columns] + now[at + columns]) >> 3;
            }
        int *spare = now;
        now = next;
        next = spare;
    }
}
