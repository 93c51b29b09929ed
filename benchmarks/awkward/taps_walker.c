/* A filter whose taps are walked to their end. */
void taps_walker(int n, int length, const short *taps, const short *signal, int *out) {
    for (int i = 0; i < n; i++) {
        const short *tap = taps, *last = taps + length, *sample = signal + i;
        int sum = 0;
        while (tap < last)
            sum += *tap++ * *sample++;
        out[i] = sum;
    }
}
