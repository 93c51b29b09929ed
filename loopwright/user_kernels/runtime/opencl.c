/* The runner's device, through OpenCL. */
#include "runner.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

enum { MOST = 16 };

static cl_device_id device;
static cl_device_type type;
static cl_context context;
static cl_command_queue queue;
static cl_mem buffers[ARGUMENTS];
static cl_program programs[SLOTS];
static cl_kernel kernels[SLOTS];
static cl_event events[LAUNCHES];

static void check(cl_int status, const char *call, void (*otherwise)(const char *, ...))
{
#define NAMED(error) status == error ? #error:
    if (status != CL_SUCCESS)
        otherwise("%s gave %s (%d)", call,
                  NAMED(CL_INVALID_WORK_GROUP_SIZE) NAMED(CL_INVALID_WORK_ITEM_SIZE) NAMED(CL_OUT_OF_RESOURCES)
                  NAMED(CL_INVALID_KERNEL_NAME) NAMED(CL_INVALID_BUILD_OPTIONS) NAMED(CL_INVALID_BUFFER_SIZE)
                  NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE) NAMED(CL_OUT_OF_HOST_MEMORY) "an error", status);
}
#define MUST(name, ...) check(name(__VA_ARGS__), #name, broken)
#define TRY(name, ...) check(name(__VA_ARGS__), #name, refused)
#define MAKE(otherwise, name, ...)                                                \
    ({                                                                            \
        cl_int status_;                                                           \
        __auto_type made_ = name(__VA_ARGS__, &status_);                          \
        check(status_, #name, otherwise);                                         \
        made_;                                                                    \
    })
#define ASK(device, what, value) MUST(clGetDeviceInfo, device, what, sizeof value, &value, NULL)

static void device_open(int wanted_platform, int wanted, const char *part, char *description, size_t room)
{
    cl_platform_id platforms[MOST];
    cl_device_id devices[MOST];
    cl_uint platform_count = 0, count;
    char name[TEXT], family[TEXT];
    size_t threads;
    clGetPlatformIDs(MOST, platforms, &platform_count);
    for (int p = 0; p < (int)platform_count && p < MOST; p++) {
        if ((wanted_platform >= 0 && p != wanted_platform)
            || clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST, devices, &count) != CL_SUCCESS)
            continue;
        MUST(clGetPlatformInfo, platforms[p], CL_PLATFORM_NAME, sizeof family, family, NULL);
        for (int d = 0; d < (int)count && d < MOST; d++) {
            cl_device_type kind;
            ASK(devices[d], CL_DEVICE_NAME, name);
            ASK(devices[d], CL_DEVICE_TYPE, kind);
            if ((wanted < 0 || d == wanted) && (strstr(name, part) || strstr(family, part))
                && (!device || kind & ~type & CL_DEVICE_TYPE_GPU))
                device = devices[d], type = kind;
        }
    }
    if (!device)
        refused(platform_count ? "no OpenCL device is the one that was asked for" : "no OpenCL driver is installed");
    ASK(device, CL_DEVICE_NAME, name);
    ASK(device, CL_DEVICE_MAX_WORK_GROUP_SIZE, threads);
    context = MAKE(broken, clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = MAKE(broken, clCreateCommandQueue, context, device, CL_QUEUE_PROFILING_ENABLE);
    snprintf(description, room, "%s\t%s\t\t%zu", type & CL_DEVICE_TYPE_CPU ? "cpu" : "gpu", name, threads);
}

static void device_allocate(int at)
{
    buffers[at] = MAKE(broken, clCreateBuffer, context, CL_MEM_READ_WRITE, arguments[at].bytes, NULL);
}

static void device_upload(int at)
{
    MUST(clEnqueueWriteBuffer, queue, buffers[at], CL_TRUE, 0, arguments[at].bytes, arguments[at].initial, 0, NULL, NULL);
}

static void device_download(int at, void *to)
{
    MUST(clEnqueueReadBuffer, queue, buffers[at], CL_TRUE, 0, arguments[at].bytes, to, 0, NULL, NULL);
}

static void device_drop(int slot)
{
    if (kernels[slot])
        clReleaseKernel(kernels[slot]);
    if (programs[slot])
        clReleaseProgram(programs[slot]);
    kernels[slot] = NULL, programs[slot] = NULL;
}

static void refuse_with_log(cl_program program)
{
    static char *log;
    size_t bytes;
    MUST(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    if (!(log = realloc(log, bytes)))
        broken("out of memory");
    MUST(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    const char *line = strstr(log, "error") ?: strstr(log, "fatal");
    while (line && line > log && line[-1] != '\n')
        line--;
    line = line ? line : log;
    refused("%.*s", (int)strcspn(line, "\n"), line);
}

static void device_load(int slot, const char *file, const char *entry, const char *options)
{
    size_t bytes;
    void *content = map_file(file, &bytes);
    device_drop(slot);
    if (!strcmp(strrchr(file, '.'), ".cl"))
        programs[slot] = MAKE(refused, clCreateProgramWithSource, context, 1, (const char **)&content, &bytes);
    else
        programs[slot] = MAKE(refused, clCreateProgramWithBinary, context, 1, &device, &bytes,
                              (const unsigned char **)&content, NULL);
    munmap(content, bytes);
    cl_int status = clBuildProgram(programs[slot], 1, &device, options, NULL, NULL);
    if (status == CL_BUILD_PROGRAM_FAILURE)
        refuse_with_log(programs[slot]);
    check(status, "clBuildProgram", refused);
    kernels[slot] = MAKE(refused, clCreateKernel, programs[slot], entry);
}

static void device_save(int slot, const char *file)
{
    size_t bytes;
    MUST(clGetProgramInfo, programs[slot], CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    void *binary = malloc(bytes);
    MUST(clGetProgramInfo, programs[slot], CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    write_file(file, binary, bytes);
    free(binary);
}

static void device_bind(int slot)
{
    cl_uint count;
    cl_ulong used, room;
    MUST(clGetKernelInfo, kernels[slot], CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    if ((int)count != argument_count)
        refused("the kernel takes %u arguments, and the spec gives %d", count, argument_count);
    for (int at = 0; at < argument_count; at++) {
        Kind kind = arguments[at].kind;
        size_t bytes = kind == VECTOR ? sizeof(cl_mem) : kind == LOCAL ? shapes[slot].local[at] : arguments[at].bytes;
        if (clSetKernelArg(kernels[slot], at, bytes, kind == VECTOR ? &buffers[at] : arguments[at].initial))
            refused("Arguments[%d] is not of the type that the kernel takes", at);
    }
    /* PoCL would abort where other drivers refuse the launch. */
    MUST(clGetKernelWorkGroupInfo, kernels[slot], device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof used, &used, NULL);
    ASK(device, CL_DEVICE_LOCAL_MEM_SIZE, room);
    if (used > room)
        refused("it needs %lu bytes of local memory, and the device has %lu", used, room);
}

static void device_launch(int slot, int event)
{
    const Shape *shape = &shapes[slot];
    int axes = shape->threads[2] * shape->group[2] > 1 ? 3 : shape->threads[1] * shape->group[1] > 1 ? 2 : 1;
    if (events[event])
        clReleaseEvent(events[event]);
    events[event] = NULL;
    TRY(clEnqueueNDRangeKernel, queue, kernels[slot], axes, NULL, shape->threads, shape->group, 0, NULL, &events[event]);
    MUST(clFlush, queue);
}

/* PoCL compiles a kernel for its group's size at the first launch, and that time is not a hang. */
static void device_await_start(void)
{
    for (cl_int state = CL_QUEUED; type & CL_DEVICE_TYPE_CPU && state > CL_RUNNING; usleep(1000))
        MUST(clGetEventInfo, events[0], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
}

static double device_seconds(int event)
{
    cl_ulong start, end;
    MUST(clWaitForEvents, 1, &events[event]);
    MUST(clGetEventProfilingInfo, events[event], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    MUST(clGetEventProfilingInfo, events[event], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    return (end - start) * 1e-9;
}
