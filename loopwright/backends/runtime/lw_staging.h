/* Moves a call's arrays between the caller's memory and a device, for both OpenCL and CUDA.
 *
 * A device reads and writes only pinned memory at full speed, and one thread cannot copy into that as fast as
 * the device drains it. So arrays are cut into chunks, and several threads each pass chunks through two pinned
 * buffers of their own: one is being copied by the thread while the other is on the bus.
 *
 * A launch may be cut into slices of blocks. A slice then starts once its part of each array has arrived, and
 * its results return while later slices' inputs go the other way.
 *
 * The file that includes this first defines the types lw_buffer and lw_event, and then the functions that are
 * only declared here.
 */
#ifndef LW_STAGING_H
#define LW_STAGING_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>

#include "lw_launch.h"

#ifndef LOOPWRIGHT_CHECK
#define LW_NOTE(name, value) ((void)(value))
#else
#ifdef __cplusplus
extern "C"
#endif
    void loopwright_note(const char *name, double value);
#define LW_NOTE loopwright_note
#endif

#ifndef LW_CHUNK
#define LW_CHUNK ((size_t)1 << 20)
#endif
enum { LW_MOST_LANES = 16, LW_MOST_SLICES = 16 };
enum { LW_TO_HOST, LW_TO_DEVICE };

/* It only grows, and is kept for the next call. */
typedef struct {
    char *start;
    size_t bytes;
    lw_buffer owner; /* where pinned memory belongs to a buffer */
} lw_pinned;

typedef struct {
    int use; /* 0 where the call in progress has no array in this slot */
    char *start;
    size_t bytes, element; /* of all of it, and of one element */
    lw_buffer buffer;
    size_t skew;                  /* where the array starts in its buffer */
    size_t pitch, width;          /* only the first `width` of every `pitch` bytes are results; 0 where all are */
    long stride, first, end;      /* block b touches only bytes `first` up to `end`, b strides on; 0 if unknown */
    size_t taken[2];              /* by direction: the bytes that lanes have taken */
    int direct;                   /* the device copies it by itself, since the caller has pinned it */
    struct lw_resident *resident; /* that it is part of; it then does not move with the call */
    lw_pinned saved;              /* the old values of an array that is both sent and written */
} lw_transfer;

/* What one thread moves chunks with. */
typedef struct {
    struct lw_move *move;
    lw_pinned ring;
    lw_event events[2];
} lw_lane;

typedef struct {
    lw_transfer *transfers; /* by slot */
    int count;
    double seconds[2]; /* by direction, in the call in progress */
    lw_lane lanes[LW_MOST_LANES];
} lw_stage;

typedef struct {
    int count;
    long blocks; /* of each but the last */
    int (*launch)(void *closure, int slice);
    void *closure;
} lw_slices;

typedef struct {
    lw_transfer *of; /* NULL once all are taken */
    size_t offset, bytes;
    int direction, slice;
} lw_chunk;

/* The work that the lanes share. Without a launch it is one slice, in one direction. */
typedef struct lw_move {
    lw_transfer *transfers, *end;
    lw_slices slices;
    size_t chunk;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int slice[2];               /* by direction: the first that may have chunks left */
    int unsent[LW_MOST_SLICES]; /* chunks that are taken, and not yet queued for the device */
    int launched, direction, status;
} lw_move;

/* These return the device's own status, which is 0 for success. Only lw_pin is left to the calling thread. */
static int lw_pin(lw_pinned *memory, size_t bytes);
static int lw_enter_thread(void);
/* A copy to the host waits for the kernel of the slice `after`, unless that is negative. */
static int lw_start_copy(lw_event *event, lw_chunk chunk, char *pinned, int after);
static int lw_await(lw_event *event); /* at once where no copy was started */

static int lw_is_pinned(const char *start, size_t bytes); /* by the caller */

static inline double lw_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline size_t lw_least(size_t a, size_t b) { return a < b ? a : b; }

static inline int lw_overlap(const void *first, size_t first_bytes, const void *second, size_t second_bytes)
{
    const size_t a = (size_t)first, b = (size_t)second;
    return a <= b ? b - a < first_bytes && second_bytes : a - b < second_bytes && first_bytes;
}

static inline size_t lw_moving(const lw_transfer *own, int direction)
{
    return !own->resident && own->use & (direction ? LW_READ | LW_KEPT : LW_WRITTEN) ? own->bytes : 0;
}

static inline int lw_is_updated(const lw_transfer *own)
{
    return lw_moving(own, LW_TO_HOST) && lw_moving(own, LW_TO_DEVICE);
}

/* The bytes that must be on the device before a slice runs, or that are final once it has. */
static inline size_t lw_reach(const lw_slices *slices, const lw_transfer *own, int direction, int slice)
{
    const size_t bytes = lw_moving(own, direction);
    if (slices->launch && own->stride <= 0)
        return direction == LW_TO_DEVICE ? bytes : 0;
    if (slice == slices->count - 1)
        return bytes;
    const long next = (slice + 1) * slices->blocks;
    const long left = own->first + next * own->stride, needed = own->end + (next - 1) * own->stride;
    return lw_least((size_t)lw_larger(0, direction == LW_TO_DEVICE ? lw_larger(left, needed) : left), bytes);
}

/* A transfer with bytes left to take in one of the first slices. */
static inline lw_transfer *lw_pending(lw_move *move, int direction, int slices)
{
    for (int *slice = move->slice + direction; *slice < slices; ++*slice)
        for (lw_transfer *own = move->transfers; own < move->end; own++)
            if (own->taken[direction] < lw_reach(&move->slices, own, direction, *slice))
                return own;
    return NULL;
}

/* Notes what came of a lane's last chunk, launches the slices that have their inputs, and gives the next. */
static inline lw_chunk lw_take(lw_move *move, lw_chunk last, int status)
{
    lw_chunk found = {NULL, 0, 0, 0, 0};
    pthread_mutex_lock(&move->lock);
    move->status = move->status ? move->status : status;
    move->unsent[last.slice] -= last.of && last.direction == LW_TO_DEVICE;
    while (!move->status) {
        lw_transfer *sending = lw_pending(move, LW_TO_DEVICE, move->slices.count);
        if (move->launched < move->slice[LW_TO_DEVICE] && !move->unsent[move->launched]) {
            move->status = move->slices.launch ? move->slices.launch(move->slices.closure, move->launched) : 0;
            move->launched++;
            pthread_cond_broadcast(&move->changed);
            continue;
        }
        /* While there is anything to send, no lane waits for the latest kernel. */
        lw_transfer *fetching = lw_pending(move, LW_TO_HOST, move->launched - !!sending);
        if (sending || fetching) {
            found.direction = move->direction = sending && fetching ? !move->direction : !!sending;
            found.of = found.direction ? sending : fetching, found.slice = move->slice[found.direction];
            found.offset = found.of->taken[found.direction];
            found.bytes = lw_reach(&move->slices, found.of, found.direction, found.slice) - found.offset;
            found.bytes = lw_least(found.bytes, found.of->direct ? 4 * move->chunk : move->chunk);
            found.of->taken[found.direction] += found.bytes;
            move->unsent[found.slice] += found.direction;
        }
        if (found.of || move->launched == move->slices.count || !move->slices.launch)
            break;
        pthread_cond_wait(&move->changed, &move->lock);
    }
    if (move->status)
        pthread_cond_broadcast(&move->changed);
    pthread_mutex_unlock(&move->lock);
    return found;
}

/* With a constant size, each call is one instruction. */
#define LW_STORE_CHANGED(size) \
    for (size_t at = 0; at < bytes; at += size) \
        if (memcmp(fresh + at, old + at, size)) \
    memcpy(to + at, fresh + at, size)

static inline void lw_store_changed(char *to, const char *fresh, const char *old, size_t bytes, size_t element)
{
    if (element == 1) {
        LW_STORE_CHANGED(1);
    } else if (element == 2) {
        LW_STORE_CHANGED(2);
    } else if (element == 4) {
        LW_STORE_CHANGED(4);
    } else {
        LW_STORE_CHANGED(8);
    }
}

/* Gives the caller the results in a chunk. It stores to no element that the nest leaves alone, since another
 * thread of the program may be working on that. */
static inline void lw_deliver(lw_chunk chunk, const char *pinned)
{
    if (chunk.of->use & LW_KEPT) {
        lw_store_changed(chunk.of->start + chunk.offset, pinned, chunk.of->saved.start + chunk.offset, chunk.bytes,
                         chunk.of->element);
        return;
    }
    const size_t end = chunk.offset + chunk.bytes;
    const size_t pitch = chunk.of->pitch ? chunk.of->pitch : end, width = chunk.of->pitch ? chunk.of->width : end;
    for (size_t row = chunk.offset / pitch * pitch; row < end; row += pitch) {
        size_t first = row < chunk.offset ? chunk.offset : row, last = lw_least(row + width, end);
        if (first < last)
            memcpy(chunk.of->start + first, pinned + (first - chunk.offset), last - first);
    }
}

static inline void *lw_run_lane(void *given)
{
    lw_lane *lane = (lw_lane *)given;
    lw_chunk before = {NULL, 0, 0, 0, 0};
    int status = lw_enter_thread(), half = 0;
    do {
        const lw_chunk next = lw_take(lane->move, before, status);
        if (next.of) {
            char *own = next.of->start + next.offset;
            char *pinned = next.of->direct ? own : lane->ring.start + (size_t)half * LW_CHUNK;
            if (next.direction == LW_TO_DEVICE && lw_is_updated(next.of))
                pinned = next.of->saved.start + next.offset;
            if (next.direction == LW_TO_DEVICE && pinned != own)
                memcpy(pinned, own, next.bytes);
            status = lw_start_copy(lane->events + half, next, pinned, lane->move->slices.launch ? next.slice : -1);
        }
        half = !half;
        if (before.of) {
            const int copied = lw_await(lane->events + half);
            status = status ? status : copied;
            if (!status && before.direction == LW_TO_HOST && !before.of->direct)
                lw_deliver(before, lane->ring.start + (size_t)half * LW_CHUNK);
        }
        before = next;
    } while (before.of);
    if (status)
        lw_take(lane->move, before, status); /* so that the move knows of it */
    return NULL;
}

/* Starting a thread costs about as much as copying a quarter of a chunk, so n threads pay from n * n quarters. */
static inline int lw_lanes_for(size_t bytes)
{
    cpu_set_t cores;
    int lanes = 1;
    while (lanes < LW_MOST_LANES && (size_t)((lanes + 1) * (lanes + 1)) * (LW_CHUNK / 4) <= bytes)
        lanes++;
    if (lanes > 1 && !sched_getaffinity(0, sizeof cores, &cores) && CPU_COUNT(&cores) < lanes)
        lanes = CPU_COUNT(&cores);
    return lanes;
}

/* Returns 0, or the status of a failure. With a launch, both directions are moved. */
static inline int lw_run_move(lw_lane *lanes, lw_transfer *transfers, int count, int direction, lw_slices slices)
{
    lw_move move;
    pthread_t threads[LW_MOST_LANES];
    sigset_t every, mask;
    size_t total = 0, staged = 0;
    int started = 1;
    memset(&move, 0, sizeof move);
    move.transfers = transfers, move.end = count ? transfers + count : transfers, move.slices = slices;
    if (!slices.launch) /* the other direction is done */
        move.slice[!direction] = 1, move.launched = direction == LW_TO_HOST;
    for (lw_transfer *own = move.transfers; own < move.end && !move.status; own++) {
        size_t bytes = lw_moving(own, direction) - own->taken[direction];
        bytes += slices.launch ? lw_moving(own, !direction) : 0;
        /* Asking takes as long as copying a small array. */
        own->direct = bytes >= LW_CHUNK / 4 && !lw_is_updated(own) && !own->pitch
                      && lw_is_pinned(own->start, own->bytes);
        total += bytes, staged += own->direct ? 0 : bytes;
        if (lw_is_updated(own) && own->saved.bytes < own->bytes)
            move.status = lw_pin(&own->saved, own->bytes);
    }
    const int wanted = total || slices.launch ? lw_lanes_for(staged) : 0;
    move.chunk = total < 8 * LW_CHUNK ? LW_CHUNK / 4 : LW_CHUNK;
    for (lw_lane *lane = lanes; lane < lanes + wanted && !move.status; lane++) {
        lane->move = &move;
        move.status = lane->ring.bytes ? 0 : lw_pin(&lane->ring, 2 * LW_CHUNK);
    }
    if (move.status || !wanted)
        return move.status;
    pthread_mutex_init(&move.lock, NULL), pthread_cond_init(&move.changed, NULL);
    /* The program's signals stay with its own threads. Where one cannot start, the others take its chunks. */
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &mask);
    while (started < wanted && !pthread_create(threads + started, NULL, lw_run_lane, lanes + started))
        started++;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    lw_run_lane(lanes);
    while (--started)
        pthread_join(threads[started], NULL);
    pthread_mutex_destroy(&move.lock), pthread_cond_destroy(&move.changed);
    return move.status;
}

static const lw_slices lw_unsliced = {1, 0, NULL, NULL};

/* Moves what is left of the call's arrays, and times that. */
static inline int lw_move_arrays(lw_stage *stage, int direction, lw_slices slices)
{
    const double started = lw_now();
    const int status = lw_run_move(stage->lanes, stage->transfers, stage->count, direction, slices);
    const double seconds = lw_now() - started;
    stage->seconds[direction] += seconds, stage->seconds[!direction] += slices.launch ? seconds : 0;
    return status;
}

/* Makes room for `count` entries of `size` bytes in a table that has `*held`. New ones are zero. */
static inline void *lw_grown(void *table, int *held, int count, size_t size)
{
    char *more = count > *held ? (char *)realloc(table, (size_t)count * size) : (char *)table;
    if (more && count > *held) {
        memset(more + (size_t)*held * size, 0, (size_t)(count - *held) * size);
        *held = count;
    }
    return more;
}

/* Notes an array of the call, still without a buffer. Returns NULL where the host is out of memory. */
static inline lw_transfer *lw_stage_array(lw_stage *stage, int slot, const void *start, size_t element, size_t bytes,
                                          int use)
{
    lw_transfer *own = (lw_transfer *)lw_grown(stage->transfers, &stage->count, slot + 1, sizeof *own);
    if (!own)
        return NULL;
    stage->transfers = own, own += slot;
    own->use = use, own->start = (char *)(size_t)start, own->bytes = bytes, own->element = element;
    return own;
}

static inline void lw_stage_rows(lw_stage *stage, int slot, long pitch, long width)
{
    if (slot < stage->count && stage->transfers[slot].use && pitch > width)
        stage->transfers[slot].pitch = (size_t)pitch, stage->transfers[slot].width = (size_t)width;
}

/* Ends a call. After a failure, it puts back what the original would read. */
static inline void lw_clear_stage(lw_stage *stage, int failed)
{
    size_t moved[2] = {0, 0};
    for (int at = 0; at < stage->count; at++) {
        lw_transfer *own = stage->transfers + at;
        const lw_pinned saved = own->saved;
        if (failed && own->taken[LW_TO_HOST] && own->use & LW_READ)
            memcpy(own->start, saved.start, own->taken[LW_TO_HOST]);
        moved[0] += own->taken[0], moved[1] += own->taken[1];
        memset(own, 0, sizeof *own);
        own->saved = saved;
    }
    LW_NOTE("upload_bytes", (double)moved[LW_TO_DEVICE]), LW_NOTE("upload_seconds", stage->seconds[LW_TO_DEVICE]);
    LW_NOTE("download_bytes", (double)moved[LW_TO_HOST]), LW_NOTE("download_seconds", stage->seconds[LW_TO_HOST]);
    stage->seconds[0] = stage->seconds[1] = 0;
}

#endif
