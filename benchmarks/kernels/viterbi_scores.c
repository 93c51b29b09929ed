/* Dynamic programming: the score of the likeliest path to each state of a hidden Markov model. */
#include "driver.h"
#include <math.h>

typedef struct {
    unsigned states, symbols;
    float *transition, *emission; /* logarithms */
} Model;

KERNEL kernel(const Model *m, unsigned length, const int *observed, float *score) {
    for (unsigned t = 1; t < length; t++) {
        const float *before = score + (t - 1) * m->states;
        float *after = score + t * m->states;
        for (unsigned to = 0; to < m->states; to++) {
            float best = -INFINITY;
            for (unsigned from = 0; from < m->states; from++) {
                float path = before[from] + m->transition[from * m->states + to];
                if (path > best) best = path;
            }
            after[to] = best + m->emission[to * m->symbols + observed[t]];
        }
    }
}

int main(void) {
    volatile unsigned states = 211, symbols = 40, length = 1800;
    Model m = {states, symbols, random_floats(states * states), random_floats(states * symbols)};
    int *observed = random_ints(length, symbols);
    float *score = random_floats(length * states);
    double start = now();
    kernel(&m, length, observed, score);
    return report(start, score, sizeof *score * length * states);
}
