/* Adds a scaled product of square matrices to c. */
void gemm(int n, float scale, const float *a, const float *b, float *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                c[i * n + j] += scale * a[i * n + k] * b[k * n + j];
}
