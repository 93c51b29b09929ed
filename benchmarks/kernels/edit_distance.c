/* Dynamic programming: the table of edit distances between all prefixes of two strings. */
#include "driver.h"

static int min3(int a, int b, int c) {
    int least = a < b ? a : b;
    return least < c ? least : c;
}

KERNEL kernel(const char *s, int s_length, const char *t, int t_length, int **cost) {
    for (int i = 0; i <= s_length; i++) cost[i][0] = i;
    for (int j = 0; j <= t_length; j++) cost[0][j] = j;
    for (int i = 1; i <= s_length; i++) {
        for (int j = 1; j <= t_length; j++) {
            int differs = s[i - 1] != t[j - 1];
            cost[i][j] = min3(cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + differs);
        }
    }
}

static char *random_bases(int length) {
    char *bases = malloc(length);
    for (int i = 0; i < length; i++) bases[i] = "ACGT"[next_random() % 4];
    return bases;
}

int main(void) {
    volatile int rows = 2503, cols = 5701;
    char *s = random_bases(rows), *t = random_bases(cols);
    int **cost = malloc((rows + 1) * sizeof *cost);
    for (int i = 0; i <= rows; i++) cost[i] = random_ints(cols + 1, 2);
    double start = now();
    kernel(s, rows, t, cols, cost);
    return report(start, cost[rows], sizeof(int) * (cols + 1));
}
