/* Runs straightforward.cl with the ports' own buffers and transfers, so that only the kernels differ. */
#include "lw_opencl.c"

/* Each kernel takes one number and then the arrays, and runs in turn. The driver chooses the groups' size. */
int straightforward(const lw_program *program, int steps, size_t across, size_t down, int number, int count,
                    void *const *arrays, const size_t *bytes, const int *uses)
{
    size_t grid[2] = {across, down};
    cl_mem buffers[8];
    lw_begin("straightforward", program);
    for (int at = 0; at < count; at++)
        buffers[at] = lw_array(at, arrays[at], 1, bytes[at], uses[at]);
    lw_upload();
    for (int turn = 0; turn < steps * program->count && !common->failed; turn++) {
        cl_kernel kernel = program->kernels[turn % program->count];
        CALL(clSetKernelArg, kernel, 0, sizeof number, &number);
        for (int at = 0; at < count; at++)
            CALL(clSetKernelArg, kernel, at + 1, sizeof(cl_mem), buffers + at);
        CALL(clEnqueueNDRangeKernel, all->own.queue, kernel, 2, NULL, grid, NULL, 0, NULL, NULL);
    }
    return lw_end();
}
