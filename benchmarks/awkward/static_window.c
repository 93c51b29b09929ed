/* The median of each three samples, through a static window. */
static int window[3];

void static_window(int n, const int *in, int *out) {
    int i = 1;
    while (i < n - 1) {
        for (int k = 0; k < 3; k++)
            window[k] = in[i + k - 1];
        int low = window[0] < window[1] ? window[0] : window[1];
        int high = window[0] < window[1] ? window[1] : window[0];
        out[i] = window[2] < low ? low : window[2] > high ? high : window[2];
        i++;
    }
}
