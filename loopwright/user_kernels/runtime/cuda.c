/* The runner's device, through CUDA's driver API. The driver is opened at run time, so it builds without one. */
#include "runner.h"

#include <cuda.h>
#include <dlfcn.h>

static void *driver;
static CUdeviceptr buffers[ARGUMENTS];
static CUmodule modules[SLOTS];
static CUfunction functions[SLOTS];
static CUevent events[LAUNCHES][2];
static void *parameters[ARGUMENTS];
static size_t shared_bytes;

static void *find(const char *name)
{
    void *function = dlsym(driver, name);
    if (!function)
        broken("NVIDIA's driver lacks %s, so it is older than nvcc", name);
    return function;
}

/* cuda.h renames some functions to their current versions, so a name is expanded before it is quoted. */
#define QUOTED(name) #name
#define CALL(name, ...)                        \
    ({                                         \
        static __typeof__(name) *function_;    \
        if (!function_)                        \
            function_ = find(QUOTED(name));    \
        function_(__VA_ARGS__);                \
    })

static void check(CUresult status, void (*otherwise)(const char *, ...))
{
    const char *name = "an unknown error", *meaning = "";
    if (status == CUDA_SUCCESS)
        return;
    CALL(cuGetErrorName, status, &name);
    CALL(cuGetErrorString, status, &meaning);
    otherwise("%s (%s)", meaning, name);
}
#define MUST(...) check(CALL(__VA_ARGS__), broken)
#define TRY(...) check(CALL(__VA_ARGS__), refused)

static void device_open(int platform, int wanted, const char *part, char *description, size_t room)
{
    int count, major, minor, threads;
    char name[TEXT];
    CUdevice device;
    CUcontext context;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW)))
        refused("NVIDIA's driver is not installed");
    TRY(cuInit, 0);
    TRY(cuDeviceGetCount, &count);
    for (int at = 0;; at++) {
        if (at == count)
            refused("no GPU is the spec's Device");
        MUST(cuDeviceGet, &device, at);
        MUST(cuDeviceGetName, name, sizeof name, device);
        if ((wanted < 0 || wanted == at) && strstr(name, part))
            break;
    }
    MUST(cuDevicePrimaryCtxRetain, &context, device);
    MUST(cuCtxSetCurrent, context);
    MUST(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    MUST(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    MUST(cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, device);
    for (int event = 0; event < 2 * LAUNCHES; event++)
        MUST(cuEventCreate, &events[event / 2][event % 2], CU_EVENT_DEFAULT);
    snprintf(description, room, "gpu\t%s\tsm_%d%d\t%d", name, major, minor, threads);
}

static void device_allocate(int at) { MUST(cuMemAlloc, &buffers[at], arguments[at].bytes); }
static void device_upload(int at) { MUST(cuMemcpyHtoD, buffers[at], arguments[at].initial, arguments[at].bytes); }
static void device_download(int at, void *to) { MUST(cuMemcpyDtoH, to, buffers[at], arguments[at].bytes); }
static void device_save(int slot, const char *file) { refused("nvcc writes the binaries"); }
static void device_await_start(void) {}

static void device_drop(int slot)
{
    if (modules[slot])
        MUST(cuModuleUnload, modules[slot]);
    modules[slot] = NULL;
}

static void device_load(int slot, const char *file, const char *entry, const char *options)
{
    device_drop(slot);
    TRY(cuModuleLoad, &modules[slot], file);
    TRY(cuModuleGetFunction, &functions[slot], modules[slot], entry);
}

static void fill_symbol(int slot, const Argument *argument)
{
    CUdeviceptr address;
    size_t bytes;
    if (CALL(cuModuleGetGlobal, &address, &bytes, modules[slot], argument->symbol) != CUDA_SUCCESS) {
        if (argument->kind == SYMBOL)
            refused("the kernel's file has no variable %s", argument->symbol);
        return; /* this setting reads the vector through its pointer */
    }
    if (bytes < argument->bytes)
        refused("%s holds %zu bytes, and the spec gives it %zu", argument->symbol, bytes, argument->bytes);
    MUST(cuMemcpyHtoD, address, argument->initial, argument->bytes);
}

static void device_bind(int slot)
{
    /* Drivers from CUDA 12.4 on tell what the kernel takes. */
    CUresult (*describe)(CUfunction, size_t, size_t *, size_t *) = dlsym(driver, "cuFuncGetParamInfo");
    size_t count = 0, offset, bytes;
    shared_bytes = shapes[slot].shared;
    for (int at = 0; at < argument_count; at++) {
        const Argument *argument = &arguments[at];
        if (argument->symbol)
            fill_symbol(slot, argument);
        if (argument->kind == LOCAL)
            shared_bytes += shapes[slot].local[at];
        if (argument->kind == LOCAL || argument->kind == SYMBOL)
            continue;
        size_t given = argument->kind == VECTOR ? sizeof buffers[at] : argument->bytes;
        if (describe && describe(functions[slot], count, &offset, &bytes) != CUDA_SUCCESS)
            refused("the kernel takes %zu arguments, and the spec gives more", count);
        if (describe && bytes != given)
            refused("Arguments[%d] has %zu bytes, and the kernel takes %zu", at, given, bytes);
        parameters[count++] = argument->kind == VECTOR ? &buffers[at] : argument->initial;
    }
    if (describe && describe(functions[slot], count, &offset, &bytes) == CUDA_SUCCESS)
        refused("the spec gives %zu arguments, and the kernel takes more", count);
    /* More than 48 KiB must be asked for. */
    if (shared_bytes >> 30
        || (shared_bytes
            && CALL(cuFuncSetAttribute, functions[slot], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)))
        refused("the GPU cannot give a block %zu bytes of dynamic shared memory", shared_bytes);
}

static void device_launch(int slot, int event)
{
    const size_t *threads = shapes[slot].threads, *group = shapes[slot].group;
    size_t grid[3];
    for (int axis = 0; axis < 3; axis++)
        if ((grid[axis] = (threads[axis] + group[axis] - 1) / group[axis]) >> 31)
            refused("the grid is too large");
    MUST(cuEventRecord, events[event][0], NULL);
    CUresult status = CALL(cuLaunchKernel, functions[slot], grid[0], grid[1], grid[2], group[0], group[1], group[2],
                           shared_bytes, NULL, parameters, NULL);
    if (status != CUDA_SUCCESS)
        MUST(cuStreamSynchronize, NULL); /* the error may be that of an earlier launch, which broke the context */
    check(status, refused);
    MUST(cuEventRecord, events[event][1], NULL);
}

static double device_seconds(int event)
{
    float milliseconds;
    MUST(cuEventSynchronize, events[event][1]);
    MUST(cuEventElapsedTime, &milliseconds, events[event][0], events[event][1]);
    return milliseconds * 1e-3;
}
