/* A bare loop with its declarations. Try: loopwright tune examples/bare_loop.c --arg rows=1000 --arg cols=1000 */
int rows, cols;
double *table, *totals;

for (int c = 0; c < cols; c++)
    for (int r = 0; r < rows; r++)
        totals[c] += table[r * cols + c];
