/* Heat diffusion on a plate, in explicit time steps and 16-bit fixed point. */
#include <stdint.h>

void diffuse(int steps, int rows, int columns, int16_t heat[rows][columns], int16_t next[rows][columns]) {
    for (int t = 0; t < steps; t++) {
        for (int y = 1; y < rows - 1; y++)
            for (int x = 1; x < columns - 1; x++)
                next[y][x] = (4 * heat[y][x] + heat[y - 1][x] + heat[y + 1][x] + heat[y][x - 1] + heat[y][x + 1]) / 8;
        for (int y = 1; y < rows - 1; y++)
            for (int x = 1; x < columns - 1; x++)
                heat[y][x] = next[y][x];
    }
}
