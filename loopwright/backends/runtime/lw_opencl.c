/* The device, and the buffers that all of a program's ported loops share.
 *
 * LOOPWRIGHT_OPENCL_DEVICE=TEXT takes only a device whose name, or whose platform's name, holds the text.
 * LOOPWRIGHT_OPENCL_COPY=1 copies arrays even where the device could work on them in place.
 */
#define _GNU_SOURCE
#include "lw_opencl.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

typedef cl_mem lw_buffer;
typedef cl_event lw_event;
#include "lw_staging.h"

#ifdef LOOPWRIGHT_CHECK
extern void loopwright_note(const char *name, double value);
#define NOTE loopwright_note
#else
#define NOTE(name, value) ((void)(value))
#endif

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 16, MOST_QUEUED = 1024, TEXT = 256 };

typedef struct {
    /* These only grow, and are kept for the next call. */
    cl_mem kept;
    void *saved; /* the old values of an array that is changed in place */
    size_t kept_bytes, saved_bytes;
    /* These are of an array that the call in progress works on in place. */
    cl_mem in_place;
    void *start, *mapped;
    size_t bytes;
    int use;
} slot;

typedef struct {
    pthread_mutex_t lock;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    int is_processor, slot_count, failed, queued;
    slot *slots;
    const char *caller;
    const lw_program *program;
    double started;
    lw_stage stage;
} state;

#if defined LOOPWRIGHT_CHECK && defined __GLIBC__
/* A check loads many ports into one process. A unique symbol gives them one device and one set of buffers. */
__asm__(".pushsection .bss\n.balign 64\n.globl lw_opencl_state\n.type lw_opencl_state, %gnu_unique_object\n"
        ".size lw_opencl_state, 2048\nlw_opencl_state: .zero 2048\n.popsection");
extern state lw_opencl_state;
typedef char state_fits[sizeof(state) <= 2048 ? 1 : -1];
#else
static state lw_opencl_state = {.lock = PTHREAD_MUTEX_INITIALIZER};
#endif
static state *const all = &lw_opencl_state;

/* Only a call's first failure is reported. */
static int fail(const char *what, const char *detail)
{
    if (!all->failed)
        fprintf(stderr, "%s: OpenCL: %s%s\n", all->caller, what, detail);
    all->failed = 1;
    return 0;
}

static int good(cl_int status, const char *call)
{
    char detail[64];
    if (status == CL_SUCCESS)
        return 1;
    int full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY
               || status == CL_INVALID_BUFFER_SIZE;
    snprintf(detail, sizeof detail, " failed with status %d%s", (int)status, full ? " (out of memory)" : "");
    return fail(call, detail);
}

#define CALL(function, ...) good(function(__VA_ARGS__), #function)
#define ASK(device, what, answer) CALL(clGetDeviceInfo, device, what, sizeof answer, &answer, NULL)

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* 0 for a device that will not do. A GPU is best, and one with memory of its own is likely the faster. */
static int merit(cl_platform_id platform, cl_device_id device)
{
    const char *wanted = getenv("LOOPWRIGHT_OPENCL_DEVICE");
    char name[TEXT], family[TEXT];
    cl_device_type type;
    cl_bool available, compiles, unified;
    if (!(ASK(device, CL_DEVICE_TYPE, type) && ASK(device, CL_DEVICE_AVAILABLE, available)
          && ASK(device, CL_DEVICE_COMPILER_AVAILABLE, compiles) && ASK(device, CL_DEVICE_NAME, name)
          && ASK(device, CL_DEVICE_HOST_UNIFIED_MEMORY, unified)
          && CALL(clGetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof family, family, NULL)))
        return 0;
    if (!available || !compiles || (wanted && !strstr(name, wanted) && !strstr(family, wanted)))
        return 0;
    return type & CL_DEVICE_TYPE_GPU ? 4 - !!unified : type & CL_DEVICE_TYPE_CPU ? 2 : 1;
}

static int open_device(void)
{
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_device_id devices[MOST_DEVICES];
    cl_uint platform_count = 0, device_count;
    cl_int status;
    int best = 0;
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return fail("no driver is installed", "");
    for (cl_uint p = 0; p < platform_count && p < MOST_PLATFORMS; p++) {
        /* A driver whose hardware is absent does not keep the others from being used. */
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &device_count) != CL_SUCCESS)
            continue;
        for (cl_uint d = 0; d < device_count && d < MOST_DEVICES; d++) {
            int own = merit(platforms[p], devices[d]);
            if (own > best)
                best = own, all->device = devices[d];
        }
    }
    if (!best || all->failed)
        return fail("no device was found", getenv("LOOPWRIGHT_OPENCL_DEVICE") ? " for LOOPWRIGHT_OPENCL_DEVICE" : "");
    all->is_processor = best == 2;
    all->context = clCreateContext(NULL, 1, &all->device, NULL, NULL, &status);
    if (!good(status, "clCreateContext"))
        return 0;
    all->queue = clCreateCommandQueue(all->context, all->device, 0, &status);
    if (good(status, "clCreateCommandQueue"))
        return 1;
    CALL(clReleaseContext, all->context);
    all->queue = NULL;
    return 0;
}

static int suits(int needs)
{
    cl_device_fp_config single, wide = 0;
    if (!ASK(all->device, CL_DEVICE_SINGLE_FP_CONFIG, single))
        return 0;
    if (needs & LW_DOUBLES && !(ASK(all->device, CL_DEVICE_DOUBLE_FP_CONFIG, wide) && wide))
        return fail("the device has no double precision", "");
    const char *remedy = ", so results would differ; port with --reassociate to allow that";
    if (needs & LW_DENORMALS && !(single & CL_FP_DENORM))
        return fail("the device flushes tiny numbers to zero", remedy);
    if (needs & LW_DIVISION && !(single & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT))
        return fail("the device does not round division correctly", remedy);
    return 1;
}

static void report_build(cl_program built)
{
    size_t size = 0;
    char *log = NULL;
    if (CALL(clGetProgramBuildInfo, built, all->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size)
        && (log = calloc(size + 1, 1))
        && CALL(clGetProgramBuildInfo, built, all->device, CL_PROGRAM_BUILD_LOG, size, log, NULL)) {
        char *line = strstr(log, "error") ? strstr(log, "error") : log;
        line[strcspn(line, "\n")] = 0;
        fail("the kernels do not compile: ", line);
    }
    free(log);
}

static void build(const lw_program *program)
{
    cl_int status;
    const char *source = program->source;
    cl_program built = clCreateProgramWithSource(all->context, 1, &source, NULL, &status);
    if (!good(status, "clCreateProgramWithSource"))
        return;
    const char *options = program->needs & LW_DIVISION ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    status = clBuildProgram(built, 1, &all->device, options, NULL, NULL);
    if (status == CL_BUILD_PROGRAM_FAILURE)
        report_build(built);
    good(status, "clBuildProgram");
    for (int at = 0; at < program->count && !all->failed; at++) {
        if (!program->kernels[at])
            program->kernels[at] = clCreateKernel(built, program->names[at], &status);
        good(status, "clCreateKernel");
    }
    CALL(clReleaseProgram, built); /* its kernels keep it */
}

void lw_begin(const char *caller, const lw_program *program)
{
    pthread_mutex_lock(&all->lock);
    all->caller = caller, all->program = program, all->failed = all->queued = 0;
    double started = now();
    if (!all->queue && open_device())
        NOTE("opening_seconds", now() - started);
    if (all->queue && !program->kernels[program->count - 1] && suits(program->needs))
        build(program);
}

static slot *slot_at(int number)
{
    slot *slots = lw_grown(all->slots, &all->slot_count, number + 1, sizeof *slots);
    if (slots)
        all->slots = slots;
    else
        fail("the host is out of memory", "");
    return all->failed ? NULL : all->slots + number;
}

/* OpenCL has no call for pinned memory, but drivers pin a mapped buffer that they allocated on the host. */
static int lw_pin(lw_pinned *memory, size_t bytes)
{
    cl_int status;
    if (memory->start)
        clEnqueueUnmapMemObject(all->queue, memory->owner, memory->start, 0, NULL, NULL);
    if (memory->owner)
        clReleaseMemObject(memory->owner);
    memory->start = NULL;
    memory->owner = clCreateBuffer(all->context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &status);
    if (!status)
        memory->start = clEnqueueMapBuffer(all->queue, memory->owner, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes,
                                           0, NULL, NULL, &status);
    memory->bytes = status ? 0 : bytes;
    return status;
}

static int lw_enter_thread(void) { return CL_SUCCESS; }

static int lw_start_copy(lw_event *event, lw_buffer buffer, size_t offset, char *pinned, size_t bytes, int to_device)
{
    cl_int status = to_device
                        ? clEnqueueWriteBuffer(all->queue, buffer, CL_FALSE, offset, bytes, pinned, 0, NULL, event)
                        : clEnqueueReadBuffer(all->queue, buffer, CL_FALSE, offset, bytes, pinned, 0, NULL, event);
    return status ? status : clFlush(all->queue);
}

static int lw_await(lw_event *event)
{
    cl_int status = *event ? clWaitForEvents(1, event) : CL_SUCCESS;
    if (*event)
        clReleaseEvent(*event);
    *event = NULL;
    return status;
}

static void transfer_all(int to_device)
{
    double started = now();
    size_t bytes = lw_total(&all->stage, to_device);
    if (!all->failed)
        good(lw_move(&all->stage, to_device), "a transfer");
    NOTE(to_device ? "upload_seconds" : "download_seconds", now() - started);
    NOTE(to_device ? "upload_bytes" : "download_bytes", (double)bytes);
}

cl_mem lw_scratch(int number, size_t bytes)
{
    slot *own = slot_at(number);
    cl_int status;
    if (own && (!own->kept || own->kept_bytes < bytes)) {
        if (own->kept)
            CALL(clReleaseMemObject, own->kept);
        own->kept = clCreateBuffer(all->context, CL_MEM_READ_WRITE, bytes ? bytes : 1, NULL, &status);
        own->kept_bytes = good(status, "clCreateBuffer") ? bytes : 0;
    }
    return all->failed ? NULL : own->kept;
}

/* Arrays that are only read may overlap, which OpenCL does not allow of buffers. */
static int may_stay(const void *start, size_t bytes)
{
    const char *copy = getenv("LOOPWRIGHT_OPENCL_COPY");
    for (slot *other = all->slots; other < all->slots + all->slot_count; other++)
        if (other->in_place && (uintptr_t)start < (uintptr_t)other->start + other->bytes
            && (uintptr_t)other->start < (uintptr_t)start + bytes)
            return 0;
    return all->is_processor && !(copy && !strcmp(copy, "1"));
}

/* What the nest both reads and writes is saved first. The rest the original would write again. */
static cl_mem in_place(slot *own)
{
    cl_int status;
    if (own->use & LW_READ && own->use & LW_WRITTEN) {
        if (own->saved_bytes < own->bytes) {
            free(own->saved);
            own->saved = malloc(own->bytes);
            own->saved_bytes = own->saved ? own->bytes : 0;
        }
        if (!own->saved) {
            fail("the host is out of memory", "");
            return NULL;
        }
        memcpy(own->saved, own->start, own->bytes);
    }
    cl_mem_flags access = own->use & LW_WRITTEN ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY;
    own->in_place = clCreateBuffer(all->context, access | CL_MEM_USE_HOST_PTR, own->bytes, own->start, &status);
    good(status, "clCreateBuffer");
    return own->in_place;
}

cl_mem lw_aligned_array(int number, const void *start, size_t element, size_t bytes, int use, size_t skew)
{
    cl_mem buffer = lw_scratch(number, lw_padded(skew + bytes));
    if (buffer && !lw_stage_array(&all->stage, number, start, element, bytes, use, buffer, skew))
        fail("the host is out of memory", "");
    return buffer;
}

cl_mem lw_array(int number, const void *start, size_t element, size_t bytes, int use)
{
    slot *own = slot_at(number);
    if (!own || !may_stay(start, bytes))
        return lw_aligned_array(number, start, element, bytes, use, 0);
    own->start = (void *)(uintptr_t)start, own->bytes = bytes, own->use = use;
    return in_place(own);
}

void lw_rows(int number, long pitch, long width) { lw_stage_rows(&all->stage, number, pitch, width); }

void lw_upload(void)
{
    transfer_all(1);
    all->started = now();
}

void lw_launch(int number, long across, long down, long deep, int wide, int high, const lw_argument *arguments)
{
    if (all->failed || !across || !down || !deep)
        return;
    cl_kernel kernel = all->program->kernels[number];
    size_t block[3] = {(size_t)wide, (size_t)high, 1};
    size_t grid[3] = {(size_t)across * block[0], (size_t)down * block[1], (size_t)deep};
    for (cl_uint at = 0; arguments[at].value; at++)
        if (!CALL(clSetKernelArg, kernel, at, arguments[at].size, arguments[at].value))
            return;
    CALL(clEnqueueNDRangeKernel, all->queue, kernel, 3, NULL, grid, block, 0, NULL, NULL);
    /* A queue holds memory for each launch that waits in it. */
    if (++all->queued % MOST_QUEUED == 0)
        CALL(clFinish, all->queue);
}

int lw_flag(cl_mem flag)
{
    cl_int value = 0;
    return !all->failed
           && CALL(clEnqueueReadBuffer, all->queue, flag, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL) && value;
}

/* Nothing is copied to the caller until every kernel has succeeded. Mapping an array that was changed in place
 * only makes its results visible. */
static void collect(slot *first, slot *end)
{
    cl_int status;
    for (slot *own = first; own < end && !all->failed; own++)
        if (own->use & LW_WRITTEN) {
            own->mapped = clEnqueueMapBuffer(all->queue, own->in_place, CL_TRUE, CL_MAP_READ, 0, own->bytes, 0, NULL,
                                             NULL, &status);
            good(status, "clEnqueueMapBuffer");
        }
    transfer_all(0);
    lw_clear_stage(&all->stage);
}

int lw_end(void)
{
    slot *first = all->slots, *end = first ? first + all->slot_count : NULL;
    if (all->queue)
        CALL(clFinish, all->queue);
    NOTE("kernel_seconds", now() - all->started);
    collect(first, end);
    /* A failure from here on is reported, but the results stand. */
    int failed = all->failed;
    for (slot *own = first; own < end; own++)
        if (own->mapped)
            CALL(clEnqueueUnmapMemObject, all->queue, own->in_place, own->mapped, 0, NULL, NULL);
    if (all->queue)
        CALL(clFinish, all->queue);
    for (slot *own = first; own < end; own++) {
        if (own->in_place)
            CALL(clReleaseMemObject, own->in_place);
        if (own->in_place && failed && own->use & LW_READ && own->use & LW_WRITTEN)
            memcpy(own->start, own->saved, own->bytes);
        own->in_place = NULL, own->mapped = NULL, own->use = 0;
    }
    pthread_mutex_unlock(&all->lock);
    return failed ? LW_FAILED : 0;
}

#ifdef LW_DESCRIBE
/* Built with this, it is a program that says which device is used. */
int main(void)
{
    char name[TEXT], family[TEXT], version[TEXT];
    cl_platform_id platform;
    cl_device_type type;
    all->caller = "lw_device";
    if (!(open_device() && ASK(all->device, CL_DEVICE_NAME, name) && ASK(all->device, CL_DEVICE_TYPE, type)
          && ASK(all->device, CL_DEVICE_PLATFORM, platform) && ASK(all->device, CL_DRIVER_VERSION, version)
          && CALL(clGetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof family, family, NULL)))
        return 1;
    version[strcspn(version, "+ ")] = 0;
    printf("%s (%s), through %s %s\n",
           all->is_processor ? "CPU" : type & CL_DEVICE_TYPE_GPU ? "GPU" : "accelerator", name,
           strcmp(family, "Portable Computing Language") ? family : "PoCL", version);
    return 0;
}
#endif
