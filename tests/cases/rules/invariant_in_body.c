/* Each iteration works out the same value, which `lift` moves in front of the loop. */
void scale(int n, float gain, float trim, float *samples) {
    for (int i = 0; i < n; i++) {
        float factor = gain * trim;
        samples[i] *= factor;
    }
}
