#include <stdio.h>
static int hits[16];
#define PROBE() hits[__COUNTER__]++
void kernel(int n, float *a) {
    for (int i = 0; i < n; i++) {
        a[i] *= 2;
        PROBE();
    }
}
int main(void) { float a[8] = {0}; kernel(8, a); printf("%d %d %d\n", hits[0], hits[1], __COUNTER__); }
