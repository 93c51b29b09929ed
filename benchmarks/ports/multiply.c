/* Matrix product. */
void multiply(int rows, int columns, int depth, const float *a, const float *b, float *c) {
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            float sum = 0;
            for (int k = 0; k < depth; k++)
                sum += a[i * depth + k] * b[k * columns + j];
            c[i * columns + j] = sum;
        }
}
