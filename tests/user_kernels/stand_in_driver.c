/* Stands in for NVIDIA's driver, so that the runner's calls are tested without a GPU. It runs no GPU code:
 * it acts out faults.cu, whose FAULT it reads from the source beside each binary, and scales by a constant. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct CUmod_st { int fault; size_t shared; float factor; };
struct CUevent_st { float milliseconds; };
static CUresult sticky;
static int hung;
static float now;

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int at) { return *device = at, 0; }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return strcpy(name, "Stand-in"), 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuGetErrorName(CUresult error, const char **name) { return *name = "CUDA_ERROR_ILLEGAL_ADDRESS", 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = "an illegal access", 0; }
CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) { return *at = (CUdeviceptr)malloc(bytes), sticky; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return memcpy((void *)to, from, bytes), sticky; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return memcpy(to, (void *)from, bytes), sticky; }
CUresult cuStreamSynchronize(CUstream stream) { return sticky; }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = malloc(sizeof **event), 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return event->milliseconds = now, 0; }
CUresult cuEventSynchronize(CUevent event) { return hung ? pause() : sticky; }
CUresult cuEventElapsedTime(float *time, CUevent a, CUevent b) { return *time = b->milliseconds - a->milliseconds, 0; }
CUresult cuModuleUnload(CUmodule module) { return free(module), sticky; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute what, CUdevice device)
{
    *value = what == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : what == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : 0;
    return 0;
}

CUresult cuModuleLoad(CUmodule *module, const char *binary)
{
    FILE *source = fopen(strndup(binary, strlen(binary) - strlen("bin")), "r");
    *module = calloc(1, sizeof **module);
    return fscanf(source, "#define FAULT %d", &(*module)->fault) == 1 && !fclose(source) ? sticky : 1;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return *function = (CUfunction)module, strcmp(name, "_Z5twicePfPKf") ? CUDA_ERROR_NOT_FOUND : 0;
}

CUresult cuModuleGetGlobal(CUdeviceptr *at, size_t *bytes, CUmodule module, const char *name)
{
    *at = (CUdeviceptr)&module->factor, *bytes = sizeof module->factor;
    return strcmp(name, "factor") ? CUDA_ERROR_NOT_FOUND : 0;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t at, size_t *offset, size_t *bytes)
{
    return *bytes = sizeof(float *), at < 2 ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute what, int bytes)
{
    return ((CUmodule)function)->shared = bytes, bytes > 200000 ? CUDA_ERROR_INVALID_VALUE : 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                        unsigned high, unsigned deep, unsigned shared, CUstream stream, void **given, void **extra)
{
    CUmodule module = (CUmodule)function;
    float *out = *(float **)given[0], *in = *(float **)given[1];
    if (sticky || shared != module->shared || shared != threads * sizeof(float) || rows * layers * high * deep != 1)
        return sticky ? sticky : CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < blocks * threads; i++)
        out[i] = module->factor * in[i] + (module->fault == 1 && i == 77);
    hung = module->fault == 3;
    sticky = module->fault == 4 ? CUDA_ERROR_ILLEGAL_ADDRESS : 0;
    now += blocks / 256.f;
    return 0;
}
