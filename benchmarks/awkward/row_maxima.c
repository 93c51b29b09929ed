/* The largest number of each row, with the counters of an old program. */
static int row, column;

static int larger(int a, int b) { return a > b ? a : b; }

void row_maxima(int rows, int columns, const int *table, int *maxima) {
    row = 0;
    while (row < rows) {
        int most = table[row * columns];
        for (column = 1; column < columns; column++)
            most = larger(most, table[row * columns + column]);
        maxima[row] = most;
        row++;
    }
}
