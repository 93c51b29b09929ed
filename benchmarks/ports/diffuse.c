/* Heat diffusion on a plate, in explicit time steps. */
void diffuse(int steps, int rows, int columns, float heat[rows][columns], float next[rows][columns]) {
    for (int t = 0; t < steps; t++) {
        for (int y = 1; y < rows - 1; y++)
            for (int x = 1; x < columns - 1; x++)
                next[y][x] = 0.6f * heat[y][x] + 0.1f * (heat[y - 1][x] + heat[y + 1][x] + heat[y][x - 1] + heat[y][x + 1]);
        for (int y = 1; y < rows - 1; y++)
            for (int x = 1; x < columns - 1; x++)
                heat[y][x] = next[y][x];
    }
}
