/* Copies to and from a CUDA device, for the adapters of its libraries. */
#ifndef LW_CUDA_MEMORY_H
#define LW_CUDA_MEMORY_H
#include <cuda_runtime_api.h>

#include "lw_adapter.h"

static inline void *lw_cuda_copy(const void *data, size_t bytes) {
    void *copy;
    LW_MUST(cudaMalloc(&copy, bytes + 1));
    if (data) LW_MUST(cudaMemcpy(copy, data, bytes, cudaMemcpyHostToDevice));
    return copy;
}

/* Reads the output back, and frees all three. */
static inline void lw_cuda_end(void *output, void *data, size_t bytes, void *first, void *second) {
    LW_MUST(cudaMemcpy(data, output, bytes, cudaMemcpyDeviceToHost));
    LW_MUST(cudaFree(output));
    LW_MUST(cudaFree(first));
    LW_MUST(cudaFree(second));
}
#endif
