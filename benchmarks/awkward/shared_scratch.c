/* A Hadamard transform of each group of four, in one scratch array. */
void shared_scratch(int groups, const int *in, int *out) {
    int scratch[4];
    for (int g = 0; g < groups; g++) {
        for (int u = 0; u < 4; u++)
            scratch[u] = in[4 * g + u] - 8;
        out[4 * g] = scratch[0] + scratch[1] + scratch[2] + scratch[3];
        out[4 * g + 1] = scratch[0] - scratch[1] + scratch[2] - scratch[3];
        out[4 * g + 2] = scratch[0] + scratch[1] - scratch[2] - scratch[3];
        out[4 * g + 3] = scratch[0] - scratch[1] - scratch[2] + scratch[3];
    }
}
