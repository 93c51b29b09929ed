/* Runs each function of `versions` at awkward sizes, and names the first that differs from versions[0]. */
#include <stdio.h>
#include <string.h>

#define FLAT (S * S + S)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Separate objects, so that the sanitizer sees an access beyond any of them. */
static element a[S][S], b[S][S], f[FLAT], g[FLAT], pool[S][S], v[S], data[FLAT];
static struct cell c[S];
static struct grid s;
struct packed_row packed[S];
static double out[16];

static const struct { void *start; size_t size; } parts[] = {
    {a, sizeof a}, {b, sizeof b}, {f, sizeof f}, {g, sizeof g}, {pool, sizeof pool}, {v, sizeof v},
    {data, sizeof data}, {c, sizeof c}, {&s.total, sizeof s.total}, {out, sizeof out},
    {packed, sizeof packed}};
static element noise[2 * FLAT], expected[COUNT(parts)][FLAT];

/* n, m, the length of a row, where lo and hi lie, and what overlaps. */
static const int shapes[][5] = {
    {0, 0, 24, 0, 0},  {0, 5, 24, 1, 0},        {5, 0, 24, 2, 0},        {1, 1, 24, 0, 0},  {1, 6, 24, 1, 0},
    {2, 3, 24, 2, 0},  {NEGATIVE, 4, 24, 3, 0}, {4, NEGATIVE, 24, 0, 0}, {4, 4, 4, 1, 0},   {7, 9, 48, 2, 0},
    {8, 8, 48, 3, 0},  {13, 11, 48, 0, 0},      {10, 13, 48, 1, 0},      {9, 7, 3, 0, 0},   {6, 7, 0, 0, 0},
    {9, 10, 48, 0, 1}, {7, 5, 48, 0, 2},        {6, 9, 48, 0, 3},        {11, 12, 48, 3, 0}};

static void run(size_t version, const int *shape)
{
    const int n = shape[0], length = n > 0 ? n : 0, overlap = OVERLAP * shape[4];
    const counter lo = shape[3] == 1 ? HIGHEST - length : shape[3] == 2 ? LOWEST : shape[3] ? NEGATIVE : 0;
    element *r[S];
    size_t at;
    for (at = 0; at < COUNT(parts); at++)
        memcpy(parts[at].start, noise + 7 * at, parts[at].size);
    for (at = 0; at < S; at++)
        r[at] = overlap == 2 ? pool[at / 2] : overlap == 3 ? a[S - 1 - at] : pool[at * 5 % S];
    for (at = 0; at < S; at++)
        memcpy((char *)&packed[at] + 1, noise + S * at, sizeof packed[at].v);
    s.rows = shape[1] > 0 ? shape[1] : 0;
    s.cols = shape[2];
    s.data = overlap == 1 ? g : data;
    versions[version](n, shape[1], lo, lo + length, shape[2], a, overlap == 1 ? a : b, f,
                      overlap == 1 ? f + 1 : g, r, overlap == 2 ? f + 2 : overlap == 3 ? b[1] : v, &s, c, out);
}

int main(void)
{
    size_t shape, version, at;
    unsigned seed = 1;
    for (at = 0; at < COUNT(noise); at++)
        noise[at] = (element)((seed = seed * 1664525u + 1013904223u) >> 22);
    for (version = 0; version < COUNT(versions); version++) {
        printf("%d\n", (int)version);
        fflush(stdout);
        for (shape = 0; shape < COUNT(shapes); shape++) {
            run(0, shapes[shape]);
            for (at = 0; at < COUNT(parts); at++)
                memcpy(expected[at], parts[at].start, parts[at].size);
            run(version, shapes[shape]);
            for (at = 0; at < COUNT(parts); at++)
                if (memcmp(expected[at], parts[at].start, parts[at].size)) {
                    fprintf(stderr, "part %d differs at shape %d\n", (int)at, (int)shape);
                    return 1;
                }
        }
    }
    return 0;
}
