/* A matrix times a vector, through a function with a loop of its own. */
static int dot(int n, const int *a, const int *b) {
    int sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[k] * b[k];
    return sum;
}

void called_dot(int rows, int columns, const int *matrix, const int *x, int *y) {
    for (int i = 0; i < rows; i++)
        y[i] = dot(columns, matrix + i * columns, x);
}
