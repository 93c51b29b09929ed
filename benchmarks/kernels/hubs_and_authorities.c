/* Linear algebra: power iteration with a matrix and its transpose in turn. */
#include "driver.h"
#include <math.h>

struct scores {
    int pages;
    float *hub, *authority;
};

KERNEL kernel(int rounds, const float *links, struct scores *s) {
    const int n = s->pages;
    for (int round = 0; round < rounds; round++) {
        for (int to = 0; to < n; to++) {
            float score = 0;
            for (int from = 0; from < n; from++)
                score += links[from * n + to] * s->hub[from];
            s->authority[to] = score;
        }
        float squares = 0;
        for (int from = 0; from < n; from++) {
            float score = 0;
            for (int to = 0; to < n; to++)
                score += links[from * n + to] * s->authority[to];
            s->hub[from] = score;
            squares += score * score;
        }
        for (int page = 0; page < n; page++)
            s->hub[page] /= sqrtf(squares);
    }
}

int main(void) {
    volatile int pages = 1213;
    float *links = random_floats(pages * pages);
    struct scores s = {pages, random_floats(pages), random_floats(pages)};
    double start = now();
    kernel(12, links, &s);
    return report(start, s.hub, sizeof(float) * pages);
}
