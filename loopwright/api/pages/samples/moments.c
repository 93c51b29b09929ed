/* A loop needs no function around it, only its declarations. */
double samples[2000][500], sum[500], squares[500];

for (int c = 0; c < 500; c++)
    for (int r = 0; r < 2000; r++) {
        sum[c] += samples[r][c];
        squares[c] += samples[r][c] * samples[r][c];
    }
