/* Runs kernels through CUDA. Calls from several threads take turns, from lw_begin to lw_end.
 *
 * Compiled by anything but nvcc, it runs them on the processor instead, for checking.
 */
#ifndef LW_CUDA_H
#define LW_CUDA_H

#include <pthread.h>
#include <stdio.h>
#include <string.h>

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
#define LW_PUBLIC(name) lw_cuda_##name
#include "lw_resident.h"

/* The chunks that each slice of a launch must move for slicing to pay, and the most slices. */
#ifndef LW_SLICE_CHUNKS
#define LW_SLICE_CHUNKS 4
#endif
#ifndef LW_SLICES
#define LW_SLICES 8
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

struct lw_state : lw_common {
    lw_slot *slots;
    int slot_count, device;
    bool opened;
    cudaStream_t stream;    /* of the call's kernels */
    cudaStream_t copies[2]; /* by direction */
    bool scratched;         /* the call has taken a buffer of ours */
    lw_event freed;         /* the end of the last call that took one, and was not waited for */
    int sliced_side;        /* of the next launch's grid, whose arrays are still to be sent; -1 for none */
    int slices;             /* that the call's launch was cut into; 0 if it was not */
    lw_event sent, ran[LW_MOST_SLICES], clocks[LW_MOST_SLICES][2];

    lw_state() : lw_common(), slots(), slot_count(), device(), opened(), copies(), freed(), sent(), ran(), clocks()
    {
        pthread_mutex_init(&lock, NULL);
    }
};

/* One for the whole process, however many ported loops it links or loads. The linker joins them by this name,
 * so it must change whenever the layout of lw_state does. */
inline lw_state &lw_whole_state()
{
    static lw_state state;
    return state;
}

static inline lw_common *lw_common_state() { return &lw_whole_state(); }

/* Only a call's first failure is reported. */
static inline bool lw_good(cudaError_t status, const char *call)
{
    lw_state &all = lw_whole_state();
    if (status != cudaSuccess && !all.failed)
        fprintf(stderr, "%s: CUDA: %s failed: %s\n", all.caller, call, cudaGetErrorString(status));
    all.failed |= status != cudaSuccess;
    return status == cudaSuccess;
}

static inline bool lw_going() { return !lw_whole_state().failed; }

#define LW_CALL(function, ...) (lw_going() && lw_good(function(__VA_ARGS__), #function))

static inline int lw_pin(lw_pinned *memory, size_t bytes)
{
    void *start = NULL;
    cudaError_t status = memory->start ? cudaFreeHost(memory->start) : cudaSuccess;
    status = status ? status : cudaMallocHost(&start, bytes);
    memory->start = (char *)start, memory->bytes = status ? 0 : bytes;
    return status;
}

static inline int lw_enter_thread() { return cudaSetDevice(lw_whole_state().device); }

static inline int lw_is_pinned(const char *start, size_t bytes)
{
    cudaPointerAttributes first, last;
    return !cudaPointerGetAttributes(&first, start) && first.type == cudaMemoryTypeHost
           && !cudaPointerGetAttributes(&last, start + bytes - 1) && last.type == cudaMemoryTypeHost;
}

static inline cudaError_t lw_record(lw_event &event, cudaStream_t stream)
{
    const cudaError_t status = event ? cudaSuccess : cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    return status ? status : cudaEventRecord(event, stream);
}

/* CUDA refuses a copy that spans two pieces of memory that were pinned apart, so that is cut at a page. */
static inline cudaError_t lw_copy(char *host, char *remote, size_t bytes, int direction, cudaStream_t stream)
{
    const cudaError_t status = direction == LW_TO_DEVICE
                                   ? cudaMemcpyAsync(remote, host, bytes, cudaMemcpyHostToDevice, stream)
                                   : cudaMemcpyAsync(host, remote, bytes, cudaMemcpyDeviceToHost, stream);
    const size_t page = 4096, head = page - (size_t)host % page;
    if (status != cudaErrorInvalidValue || head >= bytes)
        return status;
    cudaGetLastError(); /* forgets it */
    const size_t cut = head + (bytes - head) / 2 / page * page;
    const cudaError_t first = lw_copy(host, remote, cut, direction, stream);
    return first ? first : lw_copy(host + cut, remote + cut, bytes - cut, direction, stream);
}

static inline int lw_start_copy(lw_event *event, lw_chunk chunk, char *pinned, int after)
{
    const cudaStream_t stream = lw_whole_state().copies[chunk.direction];
    char *remote = (char *)chunk.of->buffer + chunk.of->skew + chunk.offset;
    const bool waits = chunk.direction == LW_TO_HOST && after >= 0;
    cudaError_t status = waits ? cudaStreamWaitEvent(stream, lw_whole_state().ran[after], 0) : cudaSuccess;
    status = status ? status : lw_copy(pinned, remote, chunk.bytes, chunk.direction, stream);
    return status ? status : lw_record(*event, stream);
}

static inline int lw_await(lw_event *event) { return *event ? cudaEventSynchronize(*event) : cudaSuccess; }

static inline lw_buffer lw_allocate(size_t bytes)
{
    void *buffer = NULL;
    return LW_CALL(cudaMalloc, &buffer, bytes) ? buffer : NULL;
}

static inline void lw_release(lw_buffer buffer) { cudaFree(buffer); }
static inline void lw_check_transfer(int status) { lw_good((cudaError_t)status, "a transfer"); }

/* The calling thread keeps its own device. */
static inline int lw_move_one(lw_transfer *transfer, int direction)
{
    int device = 0, status = cudaGetDevice(&device);
    status = status ? status : lw_run_move(lw_whole_state().stage.lanes, transfer, 1, direction, lw_unsliced);
    return status ? status : cudaSetDevice(device);
}

static inline void lw_forget(lw_event &event)
{
    if (event)
        lw_good(cudaEventDestroy(event), "cudaEventDestroy");
    event = NULL;
}

/* A caller that has chosen another device needs buffers, streams and events of that one. */
static inline void lw_leave_device(lw_state &all)
{
    for (lw_resident *own = all.residents; own; own = own->next) {
        lw_give_to_host(own);
        lw_release(own->buffer), own->buffer = NULL;
    }
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++) {
        lw_release(own->buffer);
        own->buffer = NULL, own->bytes = 0;
    }
    for (lw_lane &lane : all.stage.lanes)
        lw_forget(lane.events[0]), lw_forget(lane.events[1]);
    for (int at = 0; at < LW_MOST_SLICES; at++)
        lw_forget(all.ran[at]), lw_forget(all.clocks[at][0]), lw_forget(all.clocks[at][1]);
    lw_forget(all.freed), lw_forget(all.sent);
    for (cudaStream_t &stream : all.copies) {
        if (stream)
            lw_good(cudaStreamDestroy(stream), "cudaStreamDestroy");
        stream = NULL;
    }
}

static inline void lw_begin(const char *caller, cudaStream_t stream = NULL)
{
    lw_state &all = lw_whole_state();
    int device = 0;
    pthread_mutex_lock(&all.lock);
    all.caller = caller, all.stream = stream, all.failed = all.scratched = false;
    all.sliced_side = -1, all.slices = 0;
    const double started = lw_now();
    cudaGetLastError(); /* forgets one from before this call */
    if (!LW_CALL(cudaGetDevice, &device) || (all.opened && device == all.device))
        return;
    lw_leave_device(all);
    all.device = device;
    all.opened = LW_CALL(cudaStreamCreateWithFlags, all.copies, cudaStreamNonBlocking)
                 && LW_CALL(cudaStreamCreateWithFlags, all.copies + 1, cudaStreamNonBlocking);
    LW_NOTE("opening_seconds", lw_now() - started);
}

static inline void *lw_scratch(int number, size_t bytes)
{
    lw_state &all = lw_whole_state();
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
        lw_release(own.buffer);
        own.buffer = lw_allocate(bytes), own.bytes = own.buffer ? bytes : 0;
    }
    return own.buffer;
}

static inline void *lw_staged(int number, const void *start, size_t element, size_t bytes, int use, size_t skew,
                              size_t room)
{
    lw_transfer *own = lw_stage_array(&lw_whole_state().stage, number, start, element, bytes, use);
    if (!own)
        lw_good(cudaErrorMemoryAllocation, "realloc");
    else if (!lw_place_in_resident(own))
        own->buffer = lw_scratch(number, room), own->skew = skew;
    return lw_going() ? (char *)own->buffer + own->skew - skew : NULL;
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
    lw_stage_rows(&lw_whole_state().stage, number, pitch, width);
}

/* Says that the first blocks along the sliced side touch only bytes `first` up to `end` of an array, and that
 * each further block's bytes lie `stride` further on. */
static inline void lw_footprint(int number, long stride, long first, long end)
{
    if (!lw_going())
        return;
    lw_transfer &own = lw_whole_state().stage.transfers[number];
    own.stride = stride, own.first = first, own.end = end;
}

static inline bool lw_wait() { return lw_going() && lw_good(cudaDeviceSynchronize(), "a kernel"); }

/* Marks the start or the end of a slice's kernels on the device's own clock, where they are being timed. */
static inline cudaError_t lw_mark(int slice, int end)
{
#if defined LOOPWRIGHT_CHECK && defined __CUDACC__
    lw_event &event = lw_whole_state().clocks[slice][end];
    const cudaError_t status = event ? cudaSuccess : cudaEventCreate(&event);
    return status ? status : cudaEventRecord(event, lw_whole_state().stream);
#else
    return (void)slice, (void)end, cudaSuccess;
#endif
}

static inline void lw_note_kernels(lw_state &all)
{
#if defined LOOPWRIGHT_CHECK && defined __CUDACC__
    float total = 0, milliseconds = 0;
    for (int at = 0; at < lw_larger(1, all.slices); at++)
        total += LW_CALL(cudaEventElapsedTime, &milliseconds, all.clocks[at][0], all.clocks[at][1]) * milliseconds;
    LW_NOTE("kernel_seconds", 1e-3 * total);
#else
    LW_NOTE("emulated", 1);
#endif
    LW_NOTE("slices", all.slices);
}

static inline void lw_send(lw_slices slices)
{
    lw_state &all = lw_whole_state();
    lw_ready_residents(&all);
    if (all.freed && all.scratched) /* a call on another stream may still be using the buffers */
        (void)LW_CALL(cudaStreamWaitEvent, all.copies[LW_TO_DEVICE], all.freed, 0);
    if (lw_going())
        lw_good((cudaError_t)lw_move_arrays(&all.stage, LW_TO_DEVICE, slices),
                slices.launch ? "a transfer or a launch" : "a transfer");
}

/* Sends the arrays to the device. */
static inline void lw_upload()
{
    lw_send(lw_unsliced);
    (void)LW_CALL(lw_mark, 0, 0);
}

/* In place of lw_upload: the next launch sends the arrays, and may be cut into slices along this side. */
static inline void lw_upload_in_slices(int side) { lw_whole_state().sliced_side = side; }

/* As many slices as each move enough to pay for their launch, and leave the device no idler than one grid would.
 * The device runs `wave` blocks at once. `length` is the sliced side's blocks, and `layer` the others'. */
static inline long lw_slice_length(const lw_stage &stage, long length, long layer, long wave)
{
    const char *allowed = getenv("LOOPWRIGHT_CUDA_OVERLAP");
    size_t bytes = 0;
    for (const lw_transfer *own = stage.transfers; own < stage.transfers + stage.count; own++)
        bytes += own->stride > 0 ? lw_moving(own, LW_TO_DEVICE) + lw_moving(own, LW_TO_HOST) : 0;
    if ((allowed && !strcmp(allowed, "0")) || !length || !layer)
        return length;
    for (long slices = (long)lw_least(bytes / (LW_SLICE_CHUNKS * LW_CHUNK), LW_SLICES); slices > 1; slices--) {
        const long each = lw_blocks(length, slices);
        const long waves = length / each * lw_blocks(each * layer, wave) + lw_blocks(length % each * layer, wave);
        if (10 * waves <= 11 * lw_blocks(length * layer, wave))
            return each;
    }
    return length;
}

template <typename Kernel> static long lw_wave(Kernel kernel, int threads)
{
    int blocks = 1, multiprocessors = 1;
#if defined __CUDACC__ && !defined LW_ANY_WAVE /* which lets a test slice small grids */
    (void)(LW_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, kernel, threads, 0)
           && LW_CALL(cudaDeviceGetAttribute, &multiprocessors, cudaDevAttrMultiProcessorCount,
                      lw_whole_state().device));
#else
    (void)kernel, (void)threads;
#endif
    return lw_larger(1, (long)blocks * multiprocessors);
}

/* Starts the blocks from one corner up to another, in as many pieces as CUDA's limits need. */
template <typename Start> static cudaError_t lw_launch_between(lw_corner from, lw_corner to, Start &start)
{
    cudaError_t status = cudaSuccess;
    for (long z = from.blocks[2]; z < to.blocks[2]; z += LW_MOST_BLOCKS(2))
        for (long y = from.blocks[1]; y < to.blocks[1]; y += LW_MOST_BLOCKS(1))
            for (long x = from.blocks[0]; x < to.blocks[0] && !status; x += LW_MOST_BLOCKS(0)) {
                const lw_corner corner = {{x, y, z}};
                unsigned piece[3];
                for (int side = 0; side < 3; side++) {
                    long left = to.blocks[side] - corner.blocks[side];
                    piece[side] = (unsigned)(left < LW_MOST_BLOCKS(side) ? left : LW_MOST_BLOCKS(side));
                }
                start(corner, dim3(piece[0], piece[1], piece[2]));
                status = cudaGetLastError();
            }
    return status;
}

template <typename Start> static void lw_launch_in_slices(lw_corner whole, int side, long each, Start &start)
{
    lw_state &all = lw_whole_state();
    /* A lane calls this, once the slice's last input is queued. */
    auto launch = [&](int slice) {
        lw_corner from = {{0, 0, 0}}, to = whole;
        from.blocks[side] = slice * each;
        to.blocks[side] = slice + 1 < all.slices ? from.blocks[side] + each : whole.blocks[side];
        cudaError_t status = lw_record(all.sent, all.copies[LW_TO_DEVICE]);
        status = status ? status : cudaStreamWaitEvent(all.stream, all.sent, 0);
        status = status ? status : lw_mark(slice, 0);
        status = status ? status : lw_launch_between(from, to, start);
        status = status ? status : lw_mark(slice, 1);
        return (int)(status ? status : lw_record(all.ran[slice], all.stream));
    };
    typedef decltype(launch) Launch;
    all.slices = (int)lw_blocks(whole.blocks[side], each);
    lw_send({all.slices, each, [](void *closure, int slice) { return (*(Launch *)closure)(slice); }, &launch});
    for (int slice = 0; slice < all.slices; slice++) /* where each thread has a default stream of its own */
        (void)LW_CALL(cudaStreamWaitEvent, all.stream, all.ran[slice], 0);
}

/* A grid of across by down by deep blocks, each of wide by high threads. */
template <typename... Parameters, typename... Arguments>
static void lw_launch(void (*kernel)(lw_corner, Parameters...), long across, long down, long deep, int wide,
                      int high, Arguments... arguments)
{
    lw_state &all = lw_whole_state();
    const lw_corner origin = {{0, 0, 0}}, whole = {{across, down, deep}};
    const dim3 block((unsigned)wide, (unsigned)high, 1);
    auto start = [&](lw_corner corner, dim3 grid) {
#ifdef __CUDACC__
        kernel<<<grid, block, 0, all.stream>>>(corner, (Parameters)arguments...);
#else
        lw_emulate(grid, block, [&] { kernel(corner, (Parameters)arguments...); });
#endif
    };
    const int side = all.sliced_side;
    if (side >= 0) {
        const long length = whole.blocks[side], layer = whole.blocks[(side + 1) % 3] * whole.blocks[(side + 2) % 3];
        const long each = lw_slice_length(all.stage, length, layer, lw_wave(kernel, wide * high));
        all.sliced_side = -1;
        if (each < length)
            return lw_launch_in_slices(whole, side, each, start);
        lw_upload();
    }
    if (lw_going())
        lw_good(lw_launch_between(origin, whole, start), "a launch");
}

static inline bool lw_flag(const int *flag)
{
    int value = 0;
    const cudaStream_t stream = lw_whole_state().stream;
    return LW_CALL(cudaMemcpyAsync, &value, flag, sizeof value, cudaMemcpyDeviceToHost, stream)
           && LW_CALL(cudaStreamSynchronize, stream) && value;
}

static inline int lw_unlock()
{
    const bool failed = lw_whole_state().failed;
    pthread_mutex_unlock(&lw_whole_state().lock);
    return failed ? LW_FAILED : 0;
}

/* Returns 0 or LW_FAILED, without waiting for the kernels. */
static inline int lw_end_on_device()
{
    lw_state &all = lw_whole_state();
    if (all.scratched)
        lw_good(lw_record(all.freed, all.stream), "cudaEventRecord");
    return lw_unlock();
}

/* Gives the caller its results and returns 0, or returns LW_FAILED. */
static inline int lw_end()
{
    lw_state &all = lw_whole_state();
    if (!all.slices)
        (void)LW_CALL(lw_mark, 0, 1);
    lw_wait();
    lw_note_kernels(all);
#ifndef __CUDACC__
    for (lw_slot *own = all.slots; own < all.slots + all.slot_count; own++)
        if (lw_going() && !lw_good(lw_margin_status(own->buffer), "a kernel"))
            cudaFree(own->buffer), own->buffer = NULL;
#endif
    if (lw_going())
        lw_check_transfer(lw_move_arrays(&all.stage, LW_TO_HOST, lw_unsliced));
    if (!lw_going() && all.opened)
        cudaDeviceSynchronize(); /* so that no kernel or copy outlives the call */
    lw_finish_call(&all, all.failed);
    return lw_unlock();
}

#endif
