/* Dot product of two vectors in Q15 fixed point. */
#include <stdint.h>

int32_t dot(int n, const int16_t *a, const int16_t *b) {
    int32_t sum = 0;
    for (int i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}
