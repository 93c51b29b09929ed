/* Runs kernels through CUDA. Calls from several threads take turns, from lw_begin to lw_end.
 *
 * Compiled by anything but nvcc, it runs them on the processor instead, for checking.
 */
#ifndef LW_CUDA_H
#define LW_CUDA_H

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "lw_launch.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#define LW_EXACT_BUFFERS 0
#else
#include "lw_emulation.h"
#define LW_EXACT_BUFFERS 1 /* so that an access beyond one is caught */
#endif

#ifdef LOOPWRIGHT_CHECK
extern "C" void loopwright_note(const char *name, double value);
#endif

/* The most blocks along any side of a grid. A larger grid is launched in pieces. */
#ifndef LW_MOST_BLOCKS
#define LW_MOST_BLOCKS(dimension) ((dimension) ? 65535l : 2147483647l)
#endif

/* Every kernel's first argument: the blocks that come before its piece of the grid. */
struct lw_corner {
    long blocks[3];
};
#define LW_SKIPPED const lw_corner lw_skipped __attribute__((unused))
#define LW_LAUNCH lw_launch

template <typename Index> static __device__ inline Index lw_block(const lw_corner &skipped, int dimension)
{
    return (Index)skipped.blocks[dimension]
           + (Index)(dimension == 0 ? blockIdx.x : dimension == 1 ? blockIdx.y : blockIdx.z);
}

struct lw_slot {
    /* These only grow, and are kept for the next call. */
    void *buffer, *landing; /* on the device; and pinned on the host, for results */
    size_t buffer_bytes, landing_bytes;
    /* These are of the call in progress. */
    void *result;
    size_t bytes;
};

struct lw_state {
    pthread_mutex_t lock;
    lw_slot *slots;
    int slot_count, device;
    bool failed;
    const char *caller;
    double started;
};

/* One for the whole process, however many ported loops it links or loads. */
inline lw_state &lw_cuda_state()
{
    static lw_state state = {PTHREAD_MUTEX_INITIALIZER, NULL, 0, -1, false, "", 0};
    return state;
}

/* Only a call's first failure is reported. */
static inline bool lw_good(cudaError_t status, const char *call)
{
    lw_state &all = lw_cuda_state();
    if (status != cudaSuccess && !all.failed)
        fprintf(stderr, "%s: CUDA: %s failed: %s\n", all.caller, call, cudaGetErrorString(status));
    all.failed |= status != cudaSuccess;
    return status == cudaSuccess;
}

static inline bool lw_going() { return !lw_cuda_state().failed; }

#define LW_CALL(function, ...) (lw_going() && lw_good(function(__VA_ARGS__), #function))

static inline double lw_now()
{
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline void lw_begin(const char *caller)
{
    lw_state &all = lw_cuda_state();
    int device = 0;
    pthread_mutex_lock(&all.lock);
    all.caller = caller, all.failed = false;
    cudaGetLastError(); /* forgets one from before this call */
    if (!LW_CALL(cudaGetDevice, &device) || device == all.device)
        return;
    /* The caller has chosen another device, which needs buffers of its own. */
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++) {
        lw_good(cudaFree(own->buffer), "cudaFree");
        own->buffer = NULL, own->buffer_bytes = 0;
    }
    all.device = device;
}

static inline void *lw_scratch(int number, size_t bytes)
{
    lw_state &all = lw_cuda_state();
    if (lw_going() && number >= all.slot_count) {
        lw_slot *more = (lw_slot *)realloc(all.slots, (size_t)(number + 1) * sizeof *more);
        if (lw_good(more ? cudaSuccess : cudaErrorMemoryAllocation, "realloc")) {
            memset(more + all.slot_count, 0, (size_t)(number + 1 - all.slot_count) * sizeof *more);
            all.slots = more, all.slot_count = number + 1;
        }
    }
    if (!lw_going())
        return NULL;
    lw_slot &own = all.slots[number];
    if (own.buffer_bytes < bytes || LW_EXACT_BUFFERS) {
        void *old = own.buffer;
        own.buffer = NULL;
        own.buffer_bytes = LW_CALL(cudaFree, old) && LW_CALL(cudaMalloc, &own.buffer, bytes) ? bytes : 0;
    }
    return own.buffer;
}

static inline void *lw_array(int number, const void *start, size_t bytes, int use)
{
    void *buffer = lw_scratch(number, bytes);
    if (!lw_going())
        return NULL;
    lw_slot &own = lw_cuda_state().slots[number];
    if (use & LW_WRITTEN) {
        own.result = const_cast<void *>(start), own.bytes = bytes;
        if (own.landing_bytes < bytes) {
            void *old = own.landing;
            own.landing = NULL;
            bool freed = !old || LW_CALL(cudaFreeHost, old);
            own.landing_bytes = freed && LW_CALL(cudaMallocHost, &own.landing, bytes) ? bytes : 0;
        }
    }
    if (use & (LW_READ | LW_KEPT))
        (void)LW_CALL(cudaMemcpy, buffer, start, bytes, cudaMemcpyHostToDevice);
    return buffer;
}

static inline bool lw_wait() { return lw_going() && lw_good(cudaDeviceSynchronize(), "a kernel"); }

static inline void lw_start_clock()
{
#ifdef LOOPWRIGHT_CHECK
    lw_wait();
#endif
    lw_cuda_state().started = lw_now();
}

/* A grid of across by down by deep blocks, each of wide by high threads. */
template <typename... Parameters, typename... Arguments>
static void lw_launch(void (*kernel)(lw_corner, Parameters...), long across, long down, long deep, int wide,
                      int high, Arguments... arguments)
{
    const long whole[3] = {across, down, deep};
    for (long z = 0; z < deep; z += LW_MOST_BLOCKS(2))
        for (long y = 0; y < down; y += LW_MOST_BLOCKS(1))
            for (long x = 0; x < across && lw_going(); x += LW_MOST_BLOCKS(0)) {
                const lw_corner corner = {{x, y, z}};
                unsigned piece[3];
                for (int side = 0; side < 3; side++) {
                    long left = whole[side] - corner.blocks[side];
                    piece[side] = (unsigned)(left < LW_MOST_BLOCKS(side) ? left : LW_MOST_BLOCKS(side));
                }
                const dim3 grid(piece[0], piece[1], piece[2]), block((unsigned)wide, (unsigned)high, 1);
#ifdef __CUDACC__
                kernel<<<grid, block>>>(corner, (Parameters)arguments...);
#else
                lw_emulate(grid, block, [&] { kernel(corner, (Parameters)arguments...); });
#endif
                lw_good(cudaGetLastError(), "a launch");
            }
}

static inline bool lw_flag(const int *flag)
{
    int value = 0;
    return LW_CALL(cudaMemcpy, &value, flag, sizeof value, cudaMemcpyDeviceToHost) && value;
}

/* Returns 0 or LW_FAILED. Nothing is copied to the caller until every result has reached the host. */
static inline int lw_end()
{
    lw_state &all = lw_cuda_state();
    lw_wait();
#if defined LOOPWRIGHT_CHECK && defined __CUDACC__
    loopwright_note("kernel_seconds", lw_now() - all.started);
#elif defined LOOPWRIGHT_CHECK
    loopwright_note("emulated", 1);
#endif
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++)
        if (own->result)
            (void)LW_CALL(cudaMemcpy, own->landing, own->buffer, own->bytes, cudaMemcpyDeviceToHost);
    const bool failed = all.failed;
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++) {
        if (own->result && !failed)
            memcpy(own->result, own->landing, own->bytes);
        own->result = NULL;
    }
    pthread_mutex_unlock(&all.lock);
    return failed ? LW_FAILED : 0;
}

#endif
