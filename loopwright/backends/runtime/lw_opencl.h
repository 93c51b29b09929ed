/* Runs kernels through OpenCL 1.2. Calls from several threads take turns, from lw_begin to lw_end. */
#ifndef LW_OPENCL_H
#define LW_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "lw_launch.h"

/* What a program needs of the device in order to compute what C does. */
enum { LW_DOUBLES = 1, LW_DENORMALS = 2, LW_DIVISION = 4 };

typedef struct {
    const char *source;
    int needs, count;
    const char *const *names;
    cl_kernel *kernels; /* made by the first call */
} lw_program;

typedef struct {
    size_t size;
    const void *value;
} lw_argument;

#define LW_VALUE(type, value) {sizeof(type), &(type){value}}
#define LW_LAUNCH(kernel, across, down, deep, wide, high, ...) \
    lw_launch(kernel, across, down, deep, wide, high, (const lw_argument[]){__VA_ARGS__, {0, NULL}})

void lw_begin(const char *caller, const lw_program *program);
cl_mem lw_array(int slot, const void *start, size_t element, size_t bytes, int use);
/* For kernels that move vectors. The array starts `skew` bytes into its buffer, so that element 0 is aligned. */
cl_mem lw_aligned_array(int slot, const void *start, size_t element, size_t bytes, int use, size_t skew);
/* Says that only the first `width` of every `pitch` bytes of an array are written. */
void lw_rows(int slot, long pitch, long width);
cl_mem lw_scratch(int slot, size_t bytes);
/* Sends the arrays to the device. */
void lw_upload(void);
/* A grid of across by down by deep blocks, each of wide by high threads. */
void lw_launch(int kernel, long across, long down, long deep, int wide, int high, const lw_argument *arguments);
int lw_flag(cl_mem flag);
/* Gives the caller its results and returns 0, or returns LW_FAILED. */
int lw_end(void);

#endif
