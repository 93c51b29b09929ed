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
#define LW_ALIGNED(start, count) (start)
#else
#include "lw_emulation.h"
#define LW_EXACT_BUFFERS 1 /* so that an access beyond one is caught */
#endif

#include "lw_vectors.h"

typedef void *lw_buffer;
typedef cudaEvent_t lw_event;
#include "lw_staging.h"

#ifdef LOOPWRIGHT_CHECK
extern "C" void loopwright_note(const char *name, double value);
#define LW_NOTE loopwright_note
#else
#define LW_NOTE(name, value) ((void)(value))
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

/* It only grows, and is kept for the next call. */
struct lw_slot {
    void *buffer;
    size_t bytes;
};

struct lw_state {
    pthread_mutex_t lock;
    lw_slot *slots;
    int slot_count, device;
    bool opened, failed;
    const char *caller;
    lw_stage stage;
    lw_event clock[2];
    cudaStream_t stream; /* of the call in progress */
    bool scratched;      /* that call has taken a buffer of ours */
    lw_event freed;      /* the end of the last call that took one, and was not waited for */
};

/* One for the whole process, however many ported loops it links or loads. The linker joins them by this name,
 * so it must change whenever the layout of lw_state does. */
inline lw_state &lw_all_state()
{
    static lw_state state = {PTHREAD_MUTEX_INITIALIZER, NULL, 0, 0, false, false, "", {}, {}, NULL, false, NULL};
    return state;
}

/* Only a call's first failure is reported. */
static inline bool lw_good(cudaError_t status, const char *call)
{
    lw_state &all = lw_all_state();
    if (status != cudaSuccess && !all.failed)
        fprintf(stderr, "%s: CUDA: %s failed: %s\n", all.caller, call, cudaGetErrorString(status));
    all.failed |= status != cudaSuccess;
    return status == cudaSuccess;
}

static inline bool lw_going() { return !lw_all_state().failed; }

#define LW_CALL(function, ...) (lw_going() && lw_good(function(__VA_ARGS__), #function))

static inline double lw_now()
{
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline int lw_pin(lw_pinned *memory, size_t bytes)
{
    void *start = NULL;
    cudaError_t status = memory->start ? cudaFreeHost(memory->start) : cudaSuccess;
    status = status ? status : cudaMallocHost(&start, bytes);
    memory->start = (char *)start, memory->bytes = status ? 0 : bytes;
    return status;
}

static inline int lw_enter_thread() { return cudaSetDevice(lw_all_state().device); }

static inline int lw_start_copy(lw_event *event, lw_buffer buffer, size_t offset, char *pinned, size_t bytes,
                                int to_device)
{
    char *remote = (char *)buffer + offset;
    cudaError_t status = *event ? cudaSuccess : cudaEventCreateWithFlags(event, cudaEventDisableTiming);
    if (!status && to_device)
        status = cudaMemcpyAsync(remote, pinned, bytes, cudaMemcpyHostToDevice);
    else if (!status)
        status = cudaMemcpyAsync(pinned, remote, bytes, cudaMemcpyDeviceToHost);
    return status ? status : cudaEventRecord(*event);
}

static inline int lw_await(lw_event *event) { return *event ? cudaEventSynchronize(*event) : cudaSuccess; }

static inline void lw_forget(lw_event &event)
{
    if (event)
        lw_good(cudaEventDestroy(event), "cudaEventDestroy");
    event = NULL;
}

static inline void lw_begin(const char *caller, cudaStream_t stream = NULL)
{
    lw_state &all = lw_all_state();
    int device = 0;
    pthread_mutex_lock(&all.lock);
    all.caller = caller, all.stream = stream, all.failed = all.scratched = false;
    const double started = lw_now();
    cudaGetLastError(); /* forgets one from before this call */
    if (!LW_CALL(cudaGetDevice, &device) || (all.opened && device == all.device))
        return;
    /* It is the first call, or the caller has chosen another device, which needs buffers and events of its own. */
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++) {
        lw_good(cudaFree(own->buffer), "cudaFree");
        own->buffer = NULL, own->bytes = 0;
    }
    for (lw_lane &lane : all.stage.lanes)
        lw_forget(lane.events[0]), lw_forget(lane.events[1]);
    lw_forget(all.clock[0]), lw_forget(all.clock[1]), lw_forget(all.freed);
    all.device = device, all.opened = LW_CALL(cudaFree, NULL);
    LW_NOTE("opening_seconds", lw_now() - started);
}

static inline void *lw_scratch(int number, size_t bytes)
{
    lw_state &all = lw_all_state();
    lw_slot *slots = (lw_slot *)lw_grown(all.slots, &all.slot_count, number + 1, sizeof *slots);
    if (lw_good(slots ? cudaSuccess : cudaErrorMemoryAllocation, "realloc"))
        all.slots = slots;
    if (!lw_going())
        return NULL;
    if (all.freed && !all.scratched) /* a call on another stream may still be using the buffers */
        (void)LW_CALL(cudaStreamWaitEvent, all.stream, all.freed, 0);
    all.scratched = true;
    lw_slot &own = all.slots[number];
    if (own.bytes < bytes || LW_EXACT_BUFFERS) {
        void *old = own.buffer;
        own.buffer = NULL;
        own.bytes = LW_CALL(cudaFree, old) && LW_CALL(cudaMalloc, &own.buffer, bytes) ? bytes : 0;
    }
    return own.buffer;
}

static inline void *lw_staged(int number, const void *start, size_t element, size_t bytes, int use, size_t skew,
                              size_t room)
{
    void *buffer = lw_scratch(number, room);
    if (lw_going() && !lw_stage_array(&lw_all_state().stage, number, start, element, bytes, use, buffer, skew))
        lw_good(cudaErrorMemoryAllocation, "realloc");
    return buffer;
}

static inline void *lw_array(int number, const void *start, size_t element, size_t bytes, int use)
{
    return lw_staged(number, start, element, bytes, use, 0, bytes);
}

/* For kernels that move vectors. The array starts `skew` bytes into its buffer, so that element 0 is aligned. */
static inline void *lw_aligned_array(int number, const void *start, size_t element, size_t bytes, int use, size_t skew)
{
    return lw_staged(number, start, element, bytes, use, skew, lw_padded(skew + bytes));
}

/* Says that only the first `width` of every `pitch` bytes of an array are written. */
static inline void lw_rows(int number, long pitch, long width)
{
    lw_stage_rows(&lw_all_state().stage, number, pitch, width);
}

static inline bool lw_wait() { return lw_going() && lw_good(cudaDeviceSynchronize(), "a kernel"); }

static inline void lw_transfer_all(int to_device)
{
    lw_stage &stage = lw_all_state().stage;
    const double started = lw_now();
    if (lw_going())
        lw_good((cudaError_t)lw_move(&stage, to_device), "a transfer");
    LW_NOTE(to_device ? "upload_seconds" : "download_seconds", lw_now() - started);
    LW_NOTE(to_device ? "upload_bytes" : "download_bytes", (double)lw_total(&stage, to_device));
}

/* Marks the start or the end of the kernels on the device's own clock, where they are being timed. */
static inline void lw_mark(int end)
{
#if defined LOOPWRIGHT_CHECK && defined __CUDACC__
    lw_event *clock = lw_all_state().clock;
    float milliseconds = 0;
    if ((clock[end] || LW_CALL(cudaEventCreate, clock + end)) && LW_CALL(cudaEventRecord, clock[end]) && end
        && lw_wait() && LW_CALL(cudaEventElapsedTime, &milliseconds, clock[0], clock[1]))
        LW_NOTE("kernel_seconds", 1e-3 * milliseconds);
#else
    LW_NOTE("emulated", end);
#endif
}

/* Sends the arrays to the device. */
static inline void lw_upload()
{
    lw_transfer_all(1);
    lw_mark(0);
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
                kernel<<<grid, block, 0, lw_all_state().stream>>>(corner, (Parameters)arguments...);
#else
                lw_emulate(grid, block, [&] { kernel(corner, (Parameters)arguments...); });
#endif
                lw_good(cudaGetLastError(), "a launch");
            }
}

static inline bool lw_flag(const int *flag)
{
    int value = 0;
    const cudaStream_t stream = lw_all_state().stream;
    return LW_CALL(cudaMemcpyAsync, &value, flag, sizeof value, cudaMemcpyDeviceToHost, stream)
           && LW_CALL(cudaStreamSynchronize, stream) && value;
}

static inline bool lw_overlap(const void *first, const void *first_end, const void *second, const void *second_end)
{
    return (size_t)first < (size_t)second_end && (size_t)second < (size_t)first_end;
}

static inline int lw_unlock()
{
    const bool failed = lw_all_state().failed;
    pthread_mutex_unlock(&lw_all_state().lock);
    return failed ? LW_FAILED : 0;
}

/* Returns 0 or LW_FAILED, without waiting for the kernels. */
static inline int lw_end_on_device()
{
    lw_state &all = lw_all_state();
    if (all.scratched && (all.freed || LW_CALL(cudaEventCreateWithFlags, &all.freed, cudaEventDisableTiming)))
        lw_good(cudaEventRecord(all.freed, all.stream), "cudaEventRecord");
    return lw_unlock();
}

/* Returns 0 or LW_FAILED. Nothing is copied to the caller until every kernel has succeeded. */
static inline int lw_end()
{
    lw_state &all = lw_all_state();
    lw_mark(1);
    lw_wait();
#ifndef __CUDACC__
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++)
        if (lw_going() && !lw_good(lw_margin_status(own->buffer), "a kernel"))
            cudaFree(own->buffer), own->buffer = NULL;
#endif
    lw_transfer_all(0);
    lw_clear_stage(&all.stage);
    return lw_unlock();
}

#endif
