/* Neural layers: each token attends to those before it, head by head. */
#include "driver.h"
#include <math.h>

struct attention {
    int tokens, heads, head_size;
    float *query, *key, *value, *weights;
};

KERNEL kernel(const struct attention *a, float *out) {
    int width = a->heads * a->head_size;
    float scale = 1 / sqrtf(a->head_size);
    for (int h = 0; h < a->heads; h++) {
        for (int t = 0; t < a->tokens; t++) {
            const float *q = a->query + t * width + h * a->head_size;
            float *w = a->weights + (h * a->tokens + t) * a->tokens;
            float largest = -INFINITY, total = 0;
            for (int s = 0; s <= t; s++) {
                const float *k = a->key + s * width + h * a->head_size;
                float dot = 0;
                for (int d = 0; d < a->head_size; d++)
                    dot += q[d] * k[d];
                w[s] = dot * scale;
                if (w[s] > largest) largest = w[s];
            }
            for (int s = 0; s <= t; s++) {
                w[s] = expf(w[s] - largest);
                total += w[s];
            }
            for (int d = 0; d < a->head_size; d++) {
                float blend = 0;
                for (int s = 0; s <= t; s++)
                    blend += w[s] * a->value[s * width + h * a->head_size + d];
                out[t * width + h * a->head_size + d] = blend / total;
            }
        }
    }
}

int main(void) {
    volatile int tokens = 419, heads = 6, head_size = 72;
    size_t count = tokens * heads * head_size;
    struct attention a = {tokens, heads, head_size, NULL, NULL, NULL, random_floats(heads * tokens * tokens)};
    a.query = random_floats(count);
    a.key = random_floats(count);
    a.value = random_floats(count);
    float *out = random_floats(count);
    double start = now();
    kernel(&a, out);
    return report(start, out, sizeof *out * count);
}
