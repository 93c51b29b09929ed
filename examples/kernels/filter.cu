/* A square filter, whose weights are in constant memory. Each thread does ROWS rows of COLUMNS columns.
 * With STAGED, its block first copies a tile to dynamic shared memory. */
#include "filter.h"

__constant__ float weights[SIDE * SIDE];

template <int staged> __global__ void filter(float *out, const float *__restrict__ in, int width) {
    extern __shared__ float tile[];
    const int wide = BLOCK_X * COLUMNS + SIDE - 1, high = BLOCK_Y * ROWS + SIDE - 1, pitch = width + SIDE - 1;
    const int left = blockIdx.x * BLOCK_X * COLUMNS, top = blockIdx.y * BLOCK_Y * ROWS;
    in += top * pitch + left;
    if (staged) {
        for (int y = threadIdx.y; y < high; y += BLOCK_Y)
            for (int x = threadIdx.x; x < wide; x += BLOCK_X) tile[y * wide + x] = in[y * pitch + x];
        __syncthreads();
    }
    float sums[ROWS][COLUMNS] = {};
#pragma unroll
    for (int v = 0; v < SIDE; v++)
#pragma unroll
        for (int u = 0; u < SIDE; u++)
#pragma unroll
            for (int row = 0; row < ROWS; row++)
#pragma unroll
                for (int column = 0; column < COLUMNS; column++) {
                    int y = threadIdx.y * ROWS + row + v, x = threadIdx.x + column * BLOCK_X + u;
                    sums[row][column] += weights[v * SIDE + u] * (staged ? tile[y * wide + x] : in[y * pitch + x]);
                }
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            out[(top + threadIdx.y * ROWS + row) * width + left + threadIdx.x + column * BLOCK_X] = sums[row][column];
}
