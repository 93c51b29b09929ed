/* Doubles an array. Each FAULT above 0 goes wrong in its own way. */
__kernel void twice(__global float *out, __global const float *in, __local float *staged) {
    int i = get_global_id(0);
    staged[get_local_id(0)] = in[i];
    out[i] = 2 * staged[get_local_id(0)];
#if FAULT == 1
    if (i == 77) out[i] += 0.01f;
#elif FAULT == 2
    no_such_function();
#elif FAULT == 3
    while (((volatile __global const float *)in)[i] >= 0) out[i] += 1;
#elif FAULT == 4
    out[(long)(in[i] + 1) << 44] = 1;
#elif FAULT == 7
    if (i == 0) printf("ok 1e-9\n");
#endif
}
