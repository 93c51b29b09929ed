#include <pthread.h>
#include <stdio.h>
#define N 1500
static double a[N][N], out[N];
void kernel(int n)
{
    for (int c = 0; c < n; c++) {
        double s = 0, q = 0, lo = 1e9, hi = -1e9, w = 0, z = 0, u = 0, v = 0;
        for (int r = 0; r < n; r++) {
            s += a[r][c]; q += a[r][c] * a[r][c]; lo = a[r][c] < lo ? a[r][c] : lo; hi = a[r][c] > hi ? a[r][c] : hi;
            w += r * a[r][c]; z += s; u += q; v += w;
        }
        out[c] = s + w + z + q + hi - lo + u + v;
    }
}
static void *work(void *unused) { kernel(N); return unused; }
int main(void)
{
    pthread_attr_t attr; pthread_t thread;
    for (int r = 0; r < N; r++) for (int c = 0; c < N; c++) a[r][c] = (r + c) % 9;
    pthread_attr_init(&attr); pthread_attr_setstacksize(&attr, 16384);
    if (pthread_create(&thread, &attr, work, 0)) return 2;
    pthread_join(thread, 0);
    printf("%g\n", out[5]);
}
