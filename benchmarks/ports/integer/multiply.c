/* Product of matrices of bytes, summed in 32 bits. */
#include <stdint.h>

void multiply(int rows, int columns, int depth, const int8_t *a, const int8_t *b, int32_t *c) {
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            int32_t sum = 0;
            for (int k = 0; k < depth; k++)
                sum += a[i * depth + k] * b[k * columns + j];
            c[i * columns + j] = sum;
        }
}
