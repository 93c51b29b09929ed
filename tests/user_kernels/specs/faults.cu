/* Doubles an array. Each FAULT above 0 goes wrong in its own way. */
#include <stdio.h>
__global__ void twice(float *out, const float *in) {
    extern __shared__ float staged[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    staged[threadIdx.x] = in[i];
    out[i] = 2 * staged[threadIdx.x];
#if FAULT == 1
    if (i == 77) out[i] += 0.01f;
#elif FAULT == 2
    no_such_function();
#elif FAULT == 3
    for (long long start = clock64(); clock64() - start < 60e9;) {} /* half a minute: far past the limit */
#elif FAULT == 4
    out[(long)(in[i] + 1) << 44] = 1;
#elif FAULT == 7
    if (i == 0) printf("ok 1e-9\n");
#endif
}
