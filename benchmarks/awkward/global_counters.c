/* A matrix product whose counters and sum are globals. */
static int i, j, k, sum;

void global_counters(int n, const int *a, const int *b, int *c) {
    for (i = 0; i < n; i++)
        for (j = 0; j < n; j++) {
            sum = 0;
            for (k = 0; k < n; k++)
                sum += a[i * n + k] * b[k * n + j];
            c[i * n + j] = sum;
        }
}
