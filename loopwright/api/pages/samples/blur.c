/* A vertical blur, with a struct, a scalar sum and flat subscripts. */
struct image {
    int width, height;
    float *pixels;
};

void blur(const struct image *in, const float taps[9], float *out) {
    for (int x = 0; x < in->width; x++)
        for (int y = 0; y < in->height - 8; y++) {
            float sum = 0;
            for (int t = 0; t < 9; t++)
                sum += taps[t] * in->pixels[(y + t) * in->width + x];
            out[y * in->width + x] = sum;
        }
}
