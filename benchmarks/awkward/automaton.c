/* A row of cells, each the parity of its neighbours, for some generations. */
void automaton(int generations, int n, unsigned char *cells, unsigned char *fresh) {
    while (generations-- > 0) {
        for (int i = 1; i < n - 1; i++)
            fresh[i] = cells[i - 1] ^ (cells[i] | cells[i + 1]);
        unsigned char *old = cells;
        cells = fresh;
        fresh = old;
    }
}
