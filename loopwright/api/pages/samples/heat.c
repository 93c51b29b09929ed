/* Relaxation in place: each point waits for the one before it. */
#define N 600

void relax(int sweeps, double u[N][N]) {
    for (int s = 0; s < sweeps; s++)
        for (int i = 1; i < N - 1; i++)
            for (int j = 1; j < N - 1; j++)
                u[i][j] = 0.25 * (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]);
}
