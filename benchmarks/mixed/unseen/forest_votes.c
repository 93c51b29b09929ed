/* Machine learning: walks each sample down every tree of a forest. */
#include "driver.h"

typedef struct { int feature, left; float threshold; } Node;

KERNEL kernel(int samples, int features, int trees, const int *root, const Node *node, const float *x, float *vote) {
    for (int s = 0; s < samples; s++) {
        float sum = 0;
        for (int t = 0; t < trees; t++) {
            int at = root[t];
            while (node[at].feature >= 0)
                at = node[at].left + (x[s * features + node[at].feature] > node[at].threshold);
            sum += node[at].threshold;
        }
        vote[s] = sum / trees;
    }
}

int main(void) {
    volatile int samples = 30000, features = 16, trees = 40;
    int *root = malloc(trees * sizeof *root);
    Node *node = malloc(trees * 255 * sizeof *node);
    float *x = random_floats(samples * features), *cut = random_floats(trees * 255), *vote = random_floats(samples);
    for (int t = 0; t < trees; t++) {
        root[t] = t * 255;
        for (int k = 0; k < 255; k++) {
            int leaf = k >= 127 || (k > 14 && next_random() % 6 == 0);
            node[root[t] + k] = (Node){leaf ? -1 : (int)(next_random() % features), root[t] + 2 * k + 1, cut[root[t] + k]};
        }
    }
    double start = now();
    kernel(samples, features, trees, root, node, x, vote);
    return report(start, vote, sizeof *vote * samples);
}
