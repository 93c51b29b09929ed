/* The device, and the buffers that all of a program's ported loops share.
 *
 * LOOPWRIGHT_OPENCL_DEVICE=TEXT takes only a device whose name, or whose platform's name, holds the text.
 * LOOPWRIGHT_OPENCL_COPY=1 copies arrays even where the device could work on them in place.
 * LOOPWRIGHT_OPENCL_SHAPE=gpu or cpu chooses between the two designs of a port that was tuned on a CPU.
 */
#define _GNU_SOURCE
#include "lw_opencl.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef cl_mem lw_buffer;
typedef cl_event lw_event;
#define LW_PUBLIC(name) lw_opencl_##name
#include "lw_resident.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 16, MOST_QUEUED = 1024, TEXT = 256 };

typedef struct {
    cl_mem buffer;
    size_t bytes;
} scratch;

typedef struct {
    /* These only grow, and are kept for the next call. */
    scratch kept;
    void *saved; /* the old values of an array that is changed in place */
    size_t saved_bytes;
    /* These last for the call in progress. */
    scratch lent;    /* in the caller's context */
    long offset;     /* in elements */
    cl_mem in_place; /* where the call works on the array in place, as the next four say */
    void *start, *mapped;
    size_t bytes;
    int use;
} slot;

/* Where a call's kernels run: on the ports' own queue, or on the caller's. */
typedef struct {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_kernel *kernels;
    int is_callers, out_of_order;
} target;

typedef struct {
    lw_common common;
    target own, call;
    int is_processor, slot_count, queued;
    slot *slots;
    double started;
} state;

#if defined LOOPWRIGHT_CHECK && defined __GLIBC__
/* A check loads many ports into one process. A unique symbol gives them one device and one set of buffers. */
__asm__(".pushsection .bss\n.balign 64\n.globl lw_opencl2_state\n.type lw_opencl2_state, %gnu_unique_object\n"
        ".size lw_opencl2_state, 4096\nlw_opencl2_state: .zero 4096\n.popsection");
extern state lw_opencl2_state;
typedef char state_fits[sizeof(state) <= 4096 ? 1 : -1];
#else
static state lw_opencl2_state = {.common.lock = PTHREAD_MUTEX_INITIALIZER};
#endif
static state *const all = &lw_opencl2_state;
static lw_common *const common = &lw_opencl2_state.common;

static lw_common *lw_common_state(void) { return common; }

/* Only a call's first failure is reported. */
static int fail(const char *what, const char *detail)
{
    if (!common->failed && common->caller)
        fprintf(stderr, "%s: OpenCL: %s%s\n", common->caller, what, detail);
    common->failed = 1;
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
    const double started = lw_now();
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return fail("no driver is installed", "");
    for (cl_uint p = 0; p < platform_count && p < MOST_PLATFORMS; p++) {
        /* A driver whose hardware is absent does not keep the others from being used. */
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &device_count) != CL_SUCCESS)
            continue;
        for (cl_uint d = 0; d < device_count && d < MOST_DEVICES; d++) {
            int own = merit(platforms[p], devices[d]);
            if (own > best)
                best = own, all->own.device = devices[d];
        }
    }
    if (!best || common->failed)
        return fail("no device was found", getenv("LOOPWRIGHT_OPENCL_DEVICE") ? " for LOOPWRIGHT_OPENCL_DEVICE" : "");
    all->is_processor = best == 2;
    all->own.context = clCreateContext(NULL, 1, &all->own.device, NULL, NULL, &status);
    if (!good(status, "clCreateContext"))
        return 0;
    all->own.queue = clCreateCommandQueue(all->own.context, all->own.device, 0, &status);
    LW_NOTE("opening_seconds", lw_now() - started);
    if (good(status, "clCreateCommandQueue"))
        return 1;
    CALL(clReleaseContext, all->own.context);
    all->own.queue = NULL;
    return 0;
}

static int suits(int needs)
{
    cl_device_fp_config single, wide = 0;
    if (!ASK(all->call.device, CL_DEVICE_SINGLE_FP_CONFIG, single))
        return 0;
    if (needs & LW_DOUBLES && !(ASK(all->call.device, CL_DEVICE_DOUBLE_FP_CONFIG, wide) && wide))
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
    if (CALL(clGetProgramBuildInfo, built, all->call.device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size)
        && (log = calloc(size + 1, 1))
        && CALL(clGetProgramBuildInfo, built, all->call.device, CL_PROGRAM_BUILD_LOG, size, log, NULL)) {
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
    cl_program built = clCreateProgramWithSource(all->call.context, 1, &source, NULL, &status);
    if (!good(status, "clCreateProgramWithSource"))
        return;
    const char *options = program->needs & LW_DIVISION ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    status = clBuildProgram(built, 1, &all->call.device, options, NULL, NULL);
    if (status == CL_BUILD_PROGRAM_FAILURE)
        report_build(built);
    good(status, "clBuildProgram");
    for (int at = 0; at < program->count && !common->failed; at++) {
        if (!all->call.kernels[at])
            all->call.kernels[at] = clCreateKernel(built, program->names[at], &status);
        good(status, "clCreateKernel");
    }
    CALL(clReleaseProgram, built); /* its kernels keep it */
}

static void take_turn(const char *caller)
{
    pthread_mutex_lock(&common->lock);
    common->caller = caller, common->failed = all->queued = 0;
}

static void prepare(const lw_program *program)
{
    if (!common->failed && !all->call.kernels[program->count - 1] && suits(program->needs))
        build(program);
}

LW_WEAK void lw_begin(const char *caller, const lw_program *program)
{
    take_turn(caller);
    if (!all->own.queue)
        open_device();
    all->call = all->own, all->call.kernels = program->kernels;
    prepare(program);
}

#define ASK_QUEUE(queue, what, answer) CALL(clGetCommandQueueInfo, queue, what, sizeof answer, &answer, NULL)

/* A failure is left for the call that follows to report. */
LW_WEAK int lw_wants_threads(cl_command_queue queue)
{
    const char *shape = getenv("LOOPWRIGHT_OPENCL_SHAPE");
    cl_device_id device;
    cl_device_type type;
    if (shape && (!strcmp(shape, "gpu") || !strcmp(shape, "cpu")))
        return !strcmp(shape, "gpu");
    take_turn(NULL);
    if (!queue && (all->own.queue || open_device()))
        queue = all->own.queue;
    const int wanted = queue && ASK_QUEUE(queue, CL_QUEUE_DEVICE, device) && ASK(device, CL_DEVICE_TYPE, type)
                       && !(type & CL_DEVICE_TYPE_CPU);
    pthread_mutex_unlock(&common->lock);
    return wanted;
}

/* The kernels for the call's context and device. They keep the context, so no other can get its address. */
static cl_kernel *guest_kernels(const lw_program *program)
{
    lw_guest *guests = program->guests, *own = guests;
    while (own < guests + LW_MOST_GUESTS - 1 && (own->context != all->call.context || own->device != all->call.device))
        own++;
    lw_guest found = *own;
    if (found.context != all->call.context || found.device != all->call.device) {
        if (!found.kernels && !(found.kernels = calloc((size_t)program->count, sizeof(cl_kernel))))
            return fail("the host is out of memory", ""), NULL;
        for (int at = 0; at < program->count && found.kernels[at]; at++)
            clReleaseKernel(found.kernels[at]), found.kernels[at] = NULL;
        found.context = all->call.context, found.device = all->call.device;
    }
    memmove(guests + 1, guests, (size_t)(own - guests) * sizeof *guests);
    return (*guests = found).kernels;
}

/* On a queue that is out of order, what follows then waits for all that came before. */
static void keep_order(void)
{
    if (all->call.out_of_order && !common->failed)
        CALL(clEnqueueBarrierWithWaitList, all->call.queue, 0, NULL, NULL);
}

LW_WEAK void lw_begin_on_device(const char *caller, const lw_program *program, cl_command_queue queue)
{
    cl_command_queue_properties properties = 0;
    take_turn(caller);
    all->call.queue = queue, all->call.is_callers = 1;
    if (ASK_QUEUE(queue, CL_QUEUE_DEVICE, all->call.device) && ASK_QUEUE(queue, CL_QUEUE_CONTEXT, all->call.context)
        && ASK_QUEUE(queue, CL_QUEUE_PROPERTIES, properties))
        all->call.kernels = guest_kernels(program);
    all->call.out_of_order = !!(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    prepare(program);
    keep_order();
}

/* The bytes of an extent within the buffer that its own is part of. Returns NULL where it does not fit. */
static cl_mem locate(const lw_extent *extent, cl_context context, size_t *start, size_t *bytes)
{
    cl_mem buffer = extent->buffer, parent;
    cl_context owner;
    size_t size, offset;
#define ASK_BUFFER(what, answer) !clGetMemObjectInfo(buffer, what, sizeof answer, &answer, NULL)
    if (!(buffer && ASK_BUFFER(CL_MEM_CONTEXT, owner) && ASK_BUFFER(CL_MEM_SIZE, size)
          && ASK_BUFFER(CL_MEM_OFFSET, offset) && ASK_BUFFER(CL_MEM_ASSOCIATED_MEMOBJECT, parent)))
        return NULL;
    const size_t low = extent->origin + (size_t)extent->low, high = extent->origin + (size_t)extent->high;
    if (owner != context || low > high || high >= size / extent->element)
        return NULL;
    *start = offset + low * extent->element, *bytes = (high - low + 1) * extent->element;
    return parent ? parent : buffer;
}

LW_WEAK int lw_fit(cl_command_queue queue, int count, const lw_extent *extents)
{
    cl_context context;
    size_t starts[2], bytes[2];
    if (clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL))
        return 1; /* lw_begin_on_device reports it */
    for (const lw_extent *own = extents; own < extents + count; own++) {
        const cl_mem whole = locate(own, context, starts, bytes);
        if (!whole)
            return 0;
        for (const lw_extent *other = extents; other < own; other++)
            if ((own->written || other->written) && locate(other, context, starts + 1, bytes + 1) == whole
                && lw_overlap((void *)starts[0], bytes[0], (void *)starts[1], bytes[1]))
                return 0;
    }
    return 1;
}

static slot *slot_at(int number)
{
    slot *slots = lw_grown(all->slots, &all->slot_count, number + 1, sizeof *slots);
    if (slots)
        all->slots = slots;
    else
        fail("the host is out of memory", "");
    return common->failed ? NULL : all->slots + number;
}

/* OpenCL has no call for pinned memory, but drivers pin a mapped buffer that they allocated on the host. */
static int lw_pin(lw_pinned *memory, size_t bytes)
{
    cl_int status;
    if (memory->start)
        clEnqueueUnmapMemObject(all->own.queue, memory->owner, memory->start, 0, NULL, NULL);
    if (memory->owner)
        clReleaseMemObject(memory->owner);
    memory->start = NULL;
    memory->owner = clCreateBuffer(all->own.context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &status);
    if (!status)
        memory->start = clEnqueueMapBuffer(all->own.queue, memory->owner, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes,
                                           0, NULL, NULL, &status);
    memory->bytes = status ? 0 : bytes;
    return status;
}

static int lw_enter_thread(void) { return CL_SUCCESS; }

static int lw_is_pinned(const char *start, size_t bytes) { return (void)start, (void)bytes, 0; }

/* OpenCL does not define what two queues do to one buffer at once, so no launch is sliced. */
static int lw_start_copy(lw_event *event, lw_chunk chunk, char *pinned, int after)
{
    const cl_command_queue queue = all->own.queue;
    const cl_mem buffer = chunk.of->buffer;
    const size_t offset = chunk.of->skew + chunk.offset;
    cl_int status = chunk.direction == LW_TO_DEVICE
                        ? clEnqueueWriteBuffer(queue, buffer, CL_FALSE, offset, chunk.bytes, pinned, 0, NULL, event)
                        : clEnqueueReadBuffer(queue, buffer, CL_FALSE, offset, chunk.bytes, pinned, 0, NULL, event);
    (void)after;
    return status ? status : clFlush(queue);
}

static int lw_await(lw_event *event)
{
    cl_int status = *event ? clWaitForEvents(1, event) : CL_SUCCESS;
    if (*event)
        clReleaseEvent(*event);
    *event = NULL;
    return status;
}

static void lw_check_transfer(int status) { good(status, "a transfer"); }

static int lw_move_one(lw_transfer *transfer, int direction)
{
    return lw_run_move(common->stage.lanes, transfer, 1, direction, lw_unsliced);
}

static void move_arrays(int direction)
{
    if (!common->failed)
        lw_check_transfer(lw_move_arrays(&common->stage, direction, lw_unsliced));
}

static lw_buffer lw_allocate(size_t bytes)
{
    cl_int status;
    cl_mem buffer = clCreateBuffer(all->call.context, CL_MEM_READ_WRITE, bytes ? bytes : 1, NULL, &status);
    return good(status, "clCreateBuffer") ? buffer : NULL;
}

static void lw_release(lw_buffer buffer) { clReleaseMemObject(buffer); }

LW_WEAK cl_mem lw_scratch(int number, size_t bytes)
{
    slot *place = slot_at(number);
    if (!place)
        return NULL;
    scratch *own = all->call.is_callers ? &place->lent : &place->kept;
    if (!own->buffer || own->bytes < bytes) {
        if (own->buffer)
            lw_release(own->buffer);
        own->buffer = lw_allocate(bytes), own->bytes = bytes;
    }
    return own->buffer;
}

/* The device then works on the host's memory, so no array is ever resident. */
static int shares_memory(void)
{
    const char *copy = getenv("LOOPWRIGHT_OPENCL_COPY");
    return all->is_processor && !(copy && !strcmp(copy, "1"));
}

/* Arrays that are only read may overlap, which OpenCL does not allow of buffers. */
static int may_stay(const void *start, size_t bytes)
{
    for (slot *other = all->slots; other < all->slots + all->slot_count; other++)
        if (other->in_place && lw_overlap(start, bytes, other->start, other->bytes))
            return 0;
    return shares_memory();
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
    own->in_place = clCreateBuffer(all->own.context, access | CL_MEM_USE_HOST_PTR, own->bytes, own->start, &status);
    good(status, "clCreateBuffer");
    return own->in_place;
}

LW_WEAK cl_mem lw_aligned_array(int number, const void *start, size_t element, size_t bytes, int use, size_t skew)
{
    slot *place = slot_at(number);
    lw_transfer *own = place ? lw_stage_array(&common->stage, number, start, element, bytes, use) : NULL;
    if (!own)
        return fail("the host is out of memory", ""), NULL;
    if (shares_memory() || !lw_place_in_resident(own))
        own->buffer = lw_scratch(number, lw_padded(skew + bytes)), own->skew = skew;
    place->offset = ((long)own->skew - (long)skew) / (long)element;
    return own->buffer;
}

LW_WEAK cl_mem lw_array(int number, const void *start, size_t element, size_t bytes, int use)
{
    slot *own = slot_at(number);
    if (!own || !may_stay(start, bytes))
        return lw_aligned_array(number, start, element, bytes, use, 0);
    own->start = (void *)(uintptr_t)start, own->bytes = bytes, own->use = use;
    return in_place(own);
}

LW_WEAK long lw_offset(int number) { return common->failed ? 0 : all->slots[number].offset; }

LW_WEAK void lw_rows(int number, long pitch, long width) { lw_stage_rows(&common->stage, number, pitch, width); }

LW_WEAK void lw_upload(void)
{
    lw_ready_residents(common);
    move_arrays(LW_TO_DEVICE);
    all->started = lw_now();
}

LW_WEAK void lw_launch(int number, long across, long down, long deep, int wide, int high, const lw_argument *arguments)
{
    if (common->failed || !across || !down || !deep)
        return;
    cl_kernel kernel = all->call.kernels[number];
    size_t block[3] = {(size_t)wide, (size_t)high, 1};
    size_t grid[3] = {(size_t)across * block[0], (size_t)down * block[1], (size_t)deep};
    for (cl_uint at = 0; arguments[at].value; at++)
        if (!CALL(clSetKernelArg, kernel, at, arguments[at].size, arguments[at].value))
            return;
    CALL(clEnqueueNDRangeKernel, all->call.queue, kernel, 3, NULL, grid, block, 0, NULL, NULL);
    keep_order();
    /* A queue holds memory for each launch that waits in it. */
    if (!all->call.is_callers && ++all->queued % MOST_QUEUED == 0)
        CALL(clFinish, all->own.queue);
}

LW_WEAK int lw_flag(cl_mem flag)
{
    cl_int value = 0;
    return !common->failed
           && CALL(clEnqueueReadBuffer, all->call.queue, flag, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL) && value;
}

/* Nothing is copied to the caller until every kernel has succeeded. Mapping an array that was changed in place
 * only makes its results visible. */
static void collect(slot *first, slot *end)
{
    cl_int status;
    for (slot *own = first; own < end && !common->failed; own++)
        if (own->use & LW_WRITTEN) {
            own->mapped = clEnqueueMapBuffer(all->own.queue, own->in_place, CL_TRUE, CL_MAP_READ, 0, own->bytes, 0,
                                             NULL, NULL, &status);
            good(status, "clEnqueueMapBuffer");
        }
    move_arrays(LW_TO_HOST);
    lw_finish_call(common, common->failed);
}

LW_WEAK int lw_end(void)
{
    slot *first = all->slots, *end = first ? first + all->slot_count : NULL;
    if (all->own.queue)
        CALL(clFinish, all->own.queue);
    LW_NOTE("kernel_seconds", lw_now() - all->started);
    collect(first, end);
    /* A failure from here on is reported, but the results stand. */
    int failed = common->failed;
    for (slot *own = first; own < end; own++)
        if (own->mapped)
            CALL(clEnqueueUnmapMemObject, all->own.queue, own->in_place, own->mapped, 0, NULL, NULL);
    if (all->own.queue)
        CALL(clFinish, all->own.queue);
    for (slot *own = first; own < end; own++) {
        if (own->in_place)
            CALL(clReleaseMemObject, own->in_place);
        if (own->in_place && failed && own->use & LW_READ && own->use & LW_WRITTEN)
            memcpy(own->start, own->saved, own->bytes);
        own->in_place = NULL, own->mapped = NULL, own->use = 0, own->offset = 0;
    }
    pthread_mutex_unlock(&common->lock);
    return failed ? LW_FAILED : 0;
}

LW_WEAK int lw_end_on_device(void)
{
    const int failed = common->failed;
    for (int at = 0; at < all->slot_count; at++) {
        if (all->slots[at].lent.buffer)
            lw_release(all->slots[at].lent.buffer); /* OpenCL keeps it for the kernels that are queued */
        all->slots[at].lent.buffer = NULL;
    }
    pthread_mutex_unlock(&common->lock);
    return failed ? LW_FAILED : 0;
}

#ifdef LW_DESCRIBE
/* Built with this, it is a program that says which device is used. */
int main(void)
{
    char name[TEXT], family[TEXT], version[TEXT];
    cl_platform_id platform;
    cl_device_type type;
    common->caller = "lw_device";
    if (!(open_device() && ASK(all->own.device, CL_DEVICE_NAME, name) && ASK(all->own.device, CL_DEVICE_TYPE, type)
          && ASK(all->own.device, CL_DEVICE_PLATFORM, platform) && ASK(all->own.device, CL_DRIVER_VERSION, version)
          && CALL(clGetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof family, family, NULL)))
        return 1;
    version[strcspn(version, "+ ")] = 0;
    printf("%s (%s), through %s %s\n",
           all->is_processor ? "CPU" : type & CL_DEVICE_TYPE_GPU ? "GPU" : "accelerator", name,
           strcmp(family, "Portable Computing Language") ? family : "PoCL", version);
    return 0;
}
#endif
