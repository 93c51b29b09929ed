#include <stdio.h>
#define N 1000
static float A[N][N], B[N][N];
#ifdef IN_PLACE
#define DST A
#else
#define DST B
#endif
void kernel(void)
{
    for (int c = 1; c < N; c++)
        for (int r = 0; r < N - 1; r++)
            DST[r][c] = 0.5f * (A[r][c] + A[r + 1][c - 1]);
}
int main(void)
{
    double sum = 0;
    for (int r = 0; r < N; r++) for (int c = 0; c < N; c++) A[r][c] = (float)((r * r + c) % 17);
    kernel();
    for (int r = 0; r < N; r++) for (int c = 0; c < N; c++) sum += (A[r][c] + B[r][c]) * (c % 5);
    printf("%.3f\n", sum);
    return 0;
}
