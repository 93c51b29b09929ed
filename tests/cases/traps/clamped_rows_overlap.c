/* Blurs down the columns, with the row clamped at the borders; the two images may overlap at any offset.
 * The clamped subscript is not affine, and the check for overlap must still cover all that it reads. */
#include <stdio.h>

__attribute__((noinline)) void kernel(int h, int w, const unsigned *in, unsigned *out)
{
    for (int x = 0; x < w; x++)
        for (int y = 0; y < h; y++) {
            unsigned sum = 0;
            for (int d = -2; d <= 2; d++) {
                int row = y + d;
                if (row < 0)
                    row = 0;
                if (row >= h)
                    row = h - 1;
                sum += in[row * w + x];
            }
            out[y * w + x] = sum;
        }
}

int main(void)
{
    static unsigned a[4096];
    unsigned digest = 0;
    for (int k = 0; k < 4096; k++)
        a[k] = k * 2654435761u;
    for (int shift = -130; shift <= 130; shift++)
        kernel(11, 11, a + 1000, a + 1000 + shift);
    for (int k = 0; k < 4096; k++)
        digest = digest * 31 + a[k];
    printf("%08x\n", digest);
    return 0;
}
