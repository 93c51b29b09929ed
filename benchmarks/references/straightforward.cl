/* The applications in ../ports as one would first write them: a work-item for each result, and no tuning. */
#pragma OPENCL FP_CONTRACT OFF

__kernel void compress(int columns, __global const char *restrict basis, __global const uchar *restrict image,
                       __global short *restrict coefficients) {
    int column = get_global_id(0), row = get_global_id(1), across[8][8];
    for (int y = 0; y < 8; y++)
        for (int u = 0; u < 8; u++) {
            int sum = 0;
            for (int x = 0; x < 8; x++)
                sum += basis[8 * u + x] * (image[(8 * row + y) * 8 * columns + 8 * column + x] - 128);
            across[y][u] = sum >> 4;
        }
    for (int v = 0; v < 8; v++)
        for (int u = 0; u < 8; u++) {
            int sum = 0;
            for (int y = 0; y < 8; y++)
                sum += basis[8 * v + y] * across[y][u];
            coefficients[(row * columns + column) * 64 + 8 * v + u] = sum >> (13 + (u + v) / 4);
        }
}

__kernel void convolve(int width, __global const float *restrict filter, __global const float *restrict image,
                       __global float *restrict out) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int v = 0; v < 5; v++)
        for (int u = 0; u < 5; u++)
            sum += filter[5 * v + u] * image[(y + v) * width + x + u];
    out[y * width + x] = sum;
}

__kernel void diffuse(int columns, __global const float *restrict heat, __global float *restrict next) {
    int at = (get_global_id(1) + 1) * columns + get_global_id(0) + 1;
    next[at] = 0.6f * heat[at] + 0.1f * (heat[at - columns] + heat[at + columns] + heat[at - 1] + heat[at + 1]);
}

__kernel void diffuse_back(int columns, __global float *restrict heat, __global const float *restrict next) {
    int at = (get_global_id(1) + 1) * columns + get_global_id(0) + 1;
    heat[at] = next[at];
}

__kernel void multiply(int size, __global const float *restrict a, __global const float *restrict b,
                       __global float *restrict c) {
    int j = get_global_id(0), i = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < size; k++)
        sum += a[i * size + k] * b[k * size + j];
    c[i * size + j] = sum;
}

__kernel void sobel(int width, __global const uchar *restrict image, __global uchar *restrict edges) {
    int at = (get_global_id(1) + 1) * width + get_global_id(0) + 1;
    __global const uchar *row = image + at, *above = row - width, *below = row + width;
    int across = above[1] + 2 * row[1] + below[1] - above[-1] - 2 * row[-1] - below[-1];
    int down = below[-1] + 2 * below[0] + below[1] - above[-1] - 2 * above[0] - above[1];
    int value = (across < 0 ? -across : across) + (down < 0 ? -down : down);
    edges[at] = value > 255 ? 255 : value;
}

__kernel void split_channels(int count, __global const uchar *restrict image, __global uchar *restrict reds,
                             __global uchar *restrict greens, __global uchar *restrict blues) {
    size_t i = get_global_id(0);
    reds[i] = image[3 * i];
    greens[i] = image[3 * i + 1];
    blues[i] = image[3 * i + 2];
}

__kernel void threshold(int level, __global const uchar *restrict pixels, __global uchar *restrict mask,
                        __global int *restrict foreground) {
    size_t at = get_global_id(0);
    mask[at] = pixels[at] > 32 * level ? 255 : 0;
    if (pixels[at] > 32 * level)
        atomic_inc(foreground);
}
