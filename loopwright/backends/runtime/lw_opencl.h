/* Runs kernels through OpenCL 1.2. Calls from several threads take turns, from lw_begin to lw_end. */
#ifndef LW_OPENCL_H
#define LW_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "lw_launch.h"

/* What a program needs of the device in order to compute what C does. */
enum { LW_DOUBLES = 1, LW_DENORMALS = 2, LW_DIVISION = 4 };

/* A program's kernels for a device and context of the caller's. */
typedef struct {
    cl_context context;
    cl_device_id device;
    cl_kernel *kernels;
} lw_guest;
enum { LW_MOST_GUESTS = 8 };

typedef struct {
    const char *source;
    int needs, count;
    const char *const *names;
    cl_kernel *kernels; /* made by the first call */
    lw_guest *guests;   /* the latest first */
} lw_program;

typedef struct {
    size_t size;
    const void *value;
} lw_argument;

#define LW_VALUE(type, value) {sizeof(type), &(type){value}}
#define LW_LAUNCH(kernel, across, down, deep, wide, high, ...) \
    lw_launch(kernel, across, down, deep, wide, high, (const lw_argument[]){__VA_ARGS__, {0, NULL}})

/* The elements of a caller's buffer that a loop uses. */
typedef struct {
    cl_mem buffer;
    size_t origin, element; /* which of the buffer's elements is the array's element 0, and the size of one */
    long low, high;
    int written;
} lw_extent;

/* A program may link several folders' lw_opencl.o, and gets the first. So the number in these symbols must change
 * whenever one of their declarations does. */
#define LW_LINKED(name) __asm__("lw_opencl2_" #name)

/* Whether a queue's device is anything but a CPU. NULL stands for the device that ports choose by themselves. */
int lw_wants_threads(cl_command_queue queue) LW_LINKED(wants_threads);
void lw_begin(const char *caller, const lw_program *program) LW_LINKED(begin);
cl_mem lw_array(int slot, const void *start, size_t element, size_t bytes, int use) LW_LINKED(array);
/* For kernels that move vectors. The array starts `skew` bytes after its offset, so that element 0 is aligned. */
cl_mem lw_aligned_array(int slot, const void *start, size_t element, size_t bytes, int use, size_t skew)
    LW_LINKED(aligned_array);
/* The elements of an array's buffer that its kernels are to skip. */
long lw_offset(int slot) LW_LINKED(offset);
/* Says that only the first `width` of every `pitch` bytes of an array are written. */
void lw_rows(int slot, long pitch, long width) LW_LINKED(rows);
cl_mem lw_scratch(int slot, size_t bytes) LW_LINKED(scratch);
/* Sends the arrays to the device. */
void lw_upload(void) LW_LINKED(upload);
/* A grid of across by down by deep blocks, each of wide by high threads. */
void lw_launch(int kernel, long across, long down, long deep, int wide, int high, const lw_argument *arguments)
    LW_LINKED(launch);
int lw_flag(cl_mem flag) LW_LINKED(flag);
/* Gives the caller its results and returns 0, or returns LW_FAILED. */
int lw_end(void) LW_LINKED(end);

/* Whether each extent lies in a buffer of the queue's context, and none that is written overlaps another. */
int lw_fit(cl_command_queue queue, int count, const lw_extent *extents) LW_LINKED(fit);
void lw_begin_on_device(const char *caller, const lw_program *program, cl_command_queue queue)
    LW_LINKED(begin_on_device);
/* Returns 0 or LW_FAILED, without waiting for the kernels. */
int lw_end_on_device(void) LW_LINKED(end_on_device);

#endif
