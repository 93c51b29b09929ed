/* Mixes two channels of samples, counting down and walking pointers. */
void countdown_mix(int n, const short *left, const short *right, short *out) {
    while (n-- > 0) {
        int sum = 3 * *left++ + 5 * *right++;
        *out++ = (short)(sum >> 3);
    }
}
