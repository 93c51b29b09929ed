/* Image compression: a fixed-point 8 by 8 cosine transform of each block, and quantisation by shifts. */
#include <stdint.h>

/* 64 * sqrt(2) * cos((2x + 1) * u * pi / 16), and 64 where u is 0. */
static const int8_t basis[8][8] = {
    {64, 64, 64, 64, 64, 64, 64, 64},     {89, 75, 50, 18, -18, -50, -75, -89},
    {84, 35, -35, -84, -84, -35, 35, 84}, {75, -18, -89, -50, 50, 89, 18, -75},
    {64, -64, -64, 64, 64, -64, -64, 64}, {50, -89, 18, 75, -75, -18, 89, -50},
    {35, -84, 84, -35, -35, 84, -84, 35}, {18, -50, 75, -89, 89, -75, 50, -18},
};

void compress(int rows, int columns, const uint8_t *image, int16_t *coefficients) {
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++) {
            int across[8][8];
            for (int y = 0; y < 8; y++)
                for (int u = 0; u < 8; u++) {
                    int sum = 0;
                    for (int x = 0; x < 8; x++)
                        sum += basis[u][x] * (image[(8 * row + y) * 8 * columns + 8 * column + x] - 128);
                    across[y][u] = sum >> 4;
                }
            for (int v = 0; v < 8; v++)
                for (int u = 0; u < 8; u++) {
                    int sum = 0;
                    for (int y = 0; y < 8; y++)
                        sum += basis[v][y] * across[y][u];
                    coefficients[(row * columns + column) * 64 + 8 * v + u] = (int16_t)(sum >> (13 + (u + v) / 4));
                }
        }
}
