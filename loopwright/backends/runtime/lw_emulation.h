/* As much of CUDA as a port uses, run on the processor. It checks results, and says nothing of speed.
 *
 * Blocks run in turn. A block's threads are fibres, each of which runs as far as its next barrier. Their order
 * changes from block to block, so that a missing barrier gives wrong results. These are errors of the launch:
 * threads that part ways at a barrier, a grid or block beyond CUDA's limits, a store just before a buffer, a
 * vector that is not aligned and, under -fsanitize=bounds, a subscript outside a shared or local array. An
 * access past a buffer's end faults.
 */
#ifndef LW_EMULATION_H
#define LW_EMULATION_H

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __builtin_assume(truth) ((void)0)
#define __syncthreads() lw_barrier(__LINE__)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

enum cudaError_t {
    cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, lw_misshapen, lw_diverged, lw_outside, lw_misaligned
};
typedef const char *cudaEvent_t;
typedef struct CUstream_st *cudaStream_t;
enum { cudaEventDisableTiming, cudaStreamNonBlocking };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost };
struct cudaPointerAttributes {
    cudaMemoryType type;
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum { LW_MOST_THREADS = 1024, LW_STACK_BYTES = 1 << 20, LW_POISON = 0xa5 };

struct lw_fibre {
    ucontext_t context;
    char *stack;
    int line; /* of the barrier at which it waits; 0 once it has ended */
};

struct lw_machine {
    cudaError_t error;
    ucontext_t scheduler;
    lw_fibre fibres[LW_MOST_THREADS], *running;
    void (*thread)(void *);
    void *closure;
};

/* One for the whole process. lw_begin's lock guards it. */
inline lw_machine &lw_emulator()
{
    static lw_machine machine;
    return machine;
}

static dim3 threadIdx, blockIdx;

/* The compiler calls this for a subscript outside an array whose length it knows. */
extern "C" __attribute__((weak)) void __ubsan_handle_out_of_bounds(void *, void *)
{
    lw_machine &machine = lw_emulator();
    machine.error = lw_outside;
    setcontext(&machine.scheduler);
}

#define LW_ALIGNED(start, count) lw_checked_alignment(start, sizeof *(start) * (count))

template <typename Element> static Element *lw_checked_alignment(Element *start, size_t bytes)
{
    if ((size_t)start % bytes) {
        lw_emulator().error = lw_misaligned;
        setcontext(&lw_emulator().scheduler);
    }
    return start;
}

static inline const char *cudaGetErrorString(cudaError_t error)
{
    return error == lw_misshapen    ? "its grid or block is beyond CUDA's limits"
           : error == lw_diverged   ? "a block's threads did not all reach the same barrier"
           : error == lw_outside    ? "an access was outside its array"
           : error == lw_misaligned ? "a vector was not aligned"
                                    : "out of memory";
}

static inline cudaError_t cudaGetLastError()
{
    cudaError_t error = lw_emulator().error;
    lw_emulator().error = cudaSuccess;
    return error;
}

static inline cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
static inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
static inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, int) { return *event = "", cudaSuccess; }
static inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t = NULL) { return cudaSuccess; }
static inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
static inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, int) { return cudaSuccess; }
static inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
static inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, int) { return *stream = NULL, cudaSuccess; }
static inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
static inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
static inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
static inline cudaError_t cudaFreeHost(void *start) { return free(start), cudaSuccess; }

static inline cudaError_t cudaMallocHost(void **start, size_t bytes)
{
    return (*start = malloc(bytes)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

/* Any memory can be copied as pinned memory is, so LW_ALL_PINNED may say that all of it is. */
static inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *)
{
    attributes->type = getenv("LW_ALL_PINNED") ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

/* A buffer ends at a page that cannot be touched. Before it lie poison, and the size of its mapping. */
static inline size_t lw_page() { return (size_t)sysconf(_SC_PAGESIZE); }
static inline char *lw_mapping(const void *start) { return (char *)(((size_t)start / lw_page() - 1) * lw_page()); }

static inline cudaError_t cudaMalloc(void **start, size_t bytes)
{
    size_t page = lw_page(), open = (bytes + page - 1) / page * page + page;
    char *mapping = (char *)mmap(NULL, open + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping + open, page, PROT_NONE))
        return cudaErrorMemoryAllocation;
    memset(mapping, LW_POISON, open);
    *(size_t *)mapping = open + page;
    *start = mapping + open - bytes;
    return cudaSuccess;
}

static inline cudaError_t cudaFree(void *start)
{
    if (start)
        munmap(lw_mapping(start), *(size_t *)lw_mapping(start));
    return cudaSuccess;
}

static inline cudaError_t lw_margin_status(const void *buffer)
{
    for (const char *at = buffer ? lw_mapping(buffer) + sizeof(size_t) : NULL; at < (const char *)buffer; at++)
        if ((unsigned char)*at != LW_POISON)
            return lw_outside;
    return cudaSuccess;
}

/* Under LW_PINNED_APART each page is taken to be pinned by itself, so a copy may not span two. */
static inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                                          cudaStream_t = NULL)
{
    if (getenv("LW_PINNED_APART") && (size_t)(kind == cudaMemcpyHostToDevice ? from : to) % 4096 + bytes > 4096)
        return lw_emulator().error = cudaErrorInvalidValue;
    return memcpy(to, from, bytes), cudaSuccess;
}

static inline unsigned __sad(int a, int b, unsigned sum)
{
    return sum + (a > b ? (unsigned)a - (unsigned)b : (unsigned)b - (unsigned)a);
}

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice)
{
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned found = 0;
    for (int at = 0; at < 4; at++)
        found |= (unsigned)(bytes >> 8 * (choice >> 4 * at & 7) & 255) << 8 * at;
    return found;
}

/* No thread is interrupted, so any update is atomic. */
template <typename T> static void atomicAdd(T *at, T value) { *at = (T)((unsigned long long)*at + value); }
template <typename T> static void atomicAnd(T *at, T value) { *at &= value; }
template <typename T> static void atomicOr(T *at, T value) { *at |= value; }
template <typename T> static void atomicXor(T *at, T value) { *at ^= value; }
template <typename T> static void atomicMin(T *at, T value) { *at = value < *at ? value : *at; }
template <typename T> static void atomicMax(T *at, T value) { *at = value > *at ? value : *at; }

static inline void lw_barrier(int line)
{
    lw_machine &machine = lw_emulator();
    if (!machine.running) { /* the block's first thread ended without one */
        machine.error = lw_diverged;
        setcontext(&machine.scheduler);
    }
    machine.running->line = line;
    swapcontext(&machine.running->context, &machine.scheduler);
}

static dim3 lw_shape;
static bool lw_backward;

static inline unsigned lw_become(unsigned turn)
{
    unsigned number = lw_backward ? lw_shape.x * lw_shape.y - 1 - turn : turn;
    threadIdx = dim3(number % lw_shape.x, number / lw_shape.x, 0);
    return turn;
}

/* Where a block's first thread meets no barrier, its fibre runs the others too, which is far quicker. */
static inline void lw_fibre_main()
{
    lw_machine &machine = lw_emulator();
    lw_fibre &own = *machine.running;
    machine.thread(machine.closure);
    if (&own == machine.fibres && !own.line) {
        machine.running = NULL;
        for (unsigned turn = 1; turn < lw_shape.x * lw_shape.y; turn++)
            lw_become(turn), machine.thread(machine.closure);
    }
    own.line = 0;
}

static __attribute__((noinline, unused)) bool lw_prepare(lw_fibre &fibre)
{
    if (!fibre.stack && !(fibre.stack = (char *)malloc(LW_STACK_BYTES)))
        return lw_emulator().error = cudaErrorMemoryAllocation, false;
    getcontext(&fibre.context);
    fibre.context.uc_stack.ss_sp = fibre.stack, fibre.context.uc_stack.ss_size = LW_STACK_BYTES;
    fibre.context.uc_link = &lw_emulator().scheduler;
    fibre.line = 0;
    makecontext(&fibre.context, lw_fibre_main, 0);
    return true;
}

static __attribute__((noinline, unused)) void lw_resume(lw_fibre &fibre)
{
    lw_emulator().running = &fibre;
    swapcontext(&lw_emulator().scheduler, &fibre.context);
}

static inline void lw_run_block()
{
    lw_machine &machine = lw_emulator();
    for (bool fresh = true; fresh || machine.fibres[0].line; fresh = false)
        for (unsigned turn = 0; turn < lw_shape.x * lw_shape.y; turn++) {
            lw_fibre &fibre = machine.fibres[lw_become(turn)];
            if (fresh && !lw_prepare(fibre))
                return;
            lw_resume(fibre);
            if (!machine.error && fibre.line != machine.fibres[0].line)
                machine.error = lw_diverged;
            if (machine.error || !machine.running)
                return;
        }
}

template <typename Thread> static void lw_emulate(dim3 grid, dim3 block, Thread thread)
{
    lw_machine &machine = lw_emulator();
    if (block.x * block.y > LW_MOST_THREADS || grid.x > 2147483647u || grid.y > 65535 || grid.z > 65535)
        machine.error = lw_misshapen;
    machine.closure = &thread, machine.thread = [](void *closure) { (*(Thread *)closure)(); };
    lw_shape = block;
    /* The last block runs first, since nothing may rely on their order. */
    for (unsigned long at = (unsigned long)grid.x * grid.y * grid.z; at-- && !machine.error;) {
        blockIdx = dim3((unsigned)(at % grid.x), (unsigned)(at / grid.x % grid.y), (unsigned)(at / grid.x / grid.y));
        lw_backward = !lw_backward;
        lw_run_block();
    }
}

#endif
