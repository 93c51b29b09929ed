/* Sparse: each node of a graph, in compressed rows, sums its neighbours' weighted features. */
#include "driver.h"

typedef struct {
    int nodes;
    int *offsets, *neighbours;
    float *weights;
} Graph;

KERNEL kernel(const Graph *g, int width, const float *features, float *gathered) {
    for (int node = 0; node < g->nodes; node++) {
        for (int f = 0; f < width; f++) {
            float sum = 0;
            for (int e = g->offsets[node]; e < g->offsets[node + 1]; e++)
                sum += g->weights[e] * features[g->neighbours[e] * width + f];
            gathered[node * width + f] = sum;
        }
    }
}

int main(void) {
    volatile int nodes = 20011, width = 100;
    Graph g = {nodes, calloc(nodes + 1, sizeof(int)), NULL, NULL};
    for (int node = 0; node < nodes; node++) g.offsets[node + 1] = g.offsets[node] + next_random() % 48;
    g.neighbours = random_ints(g.offsets[nodes], nodes);
    g.weights = random_floats(g.offsets[nodes]);
    float *features = random_floats(nodes * width), *gathered = random_floats(nodes * width);
    double start = now();
    kernel(&g, width, features, gathered);
    return report(start, gathered, sizeof *gathered * nodes * width);
}
