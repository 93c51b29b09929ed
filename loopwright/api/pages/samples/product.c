/* The textbook product. Its inner loop walks down a column of b. */
#define N 500

void product(const float a[N][N], const float b[N][N], float c[N][N]) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            for (int k = 0; k < N; k++)
                c[i][j] += a[i][k] * b[k][j];
}
