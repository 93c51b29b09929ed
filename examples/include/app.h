#ifndef APP_H
#define APP_H

struct image {
    int width, height;
    float *pixels;
};

void blur(const struct image *in, struct image *out, int radius);
void gemm(int n, float scale, const float *a, const float *b, float *c);

#endif
