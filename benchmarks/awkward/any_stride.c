/* Amplifies one channel of interleaved samples. */
void any_stride(int n, int channels, int gain, int *samples) {
    for (int i = 0; i < n; i += channels)
        samples[i] = samples[i] * gain >> 2;
}
