/* Moves a call's arrays between the caller's memory and a device, for both OpenCL and CUDA.
 *
 * A device reads and writes only pinned memory at full speed, and one thread cannot copy into that as fast as
 * the device drains it. So arrays are cut into chunks, and several threads each pass chunks through two pinned
 * buffers of their own: one is being copied by the thread while the other is on the bus.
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

#include "lw_launch.h"

#ifndef LW_CHUNK
#define LW_CHUNK ((size_t)1 << 20)
#endif
enum { LW_MOST_LANES = 16 };

/* It only grows, and is kept for the next call. */
typedef struct {
    char *start;
    size_t bytes;
    lw_buffer owner; /* where pinned memory belongs to a buffer */
} lw_pinned;

typedef struct {
    int use; /* 0 where the call in progress has no array to move in this slot */
    char *start;
    size_t bytes, element; /* of all of it, and of one element */
    lw_buffer buffer;
    size_t skew;         /* where the array starts in its buffer */
    size_t pitch, width; /* only the first `width` of every `pitch` bytes are results; 0 where all are */
    lw_pinned saved;     /* the old values of an array that is both sent and written */
} lw_transfer;

struct lw_stage;

/* One thread's part of the work. */
typedef struct {
    struct lw_stage *stage;
    lw_pinned ring;
    lw_event events[2];
    int status;
} lw_lane;

typedef struct lw_stage {
    lw_transfer *transfers; /* by slot */
    int count, to_device;
    size_t chunk, taken; /* the bytes of a chunk, and how many chunks the lanes have taken */
    lw_lane lanes[LW_MOST_LANES];
} lw_stage;

/* These return the device's own status, which is 0 for success. Only lw_pin is left to the calling thread. */
static int lw_pin(lw_pinned *memory, size_t bytes);
static int lw_enter_thread(void);
static int lw_start_copy(lw_event *event, lw_buffer buffer, size_t offset, char *pinned, size_t bytes,
                         int to_device);
static int lw_await(lw_event *event); /* at once where no copy was started */

static inline size_t lw_least(size_t a, size_t b) { return a < b ? a : b; }
static inline int lw_is_updated(const lw_transfer *own) { return own->use & LW_WRITTEN && own->use != LW_WRITTEN; }

static inline size_t lw_moving(const lw_transfer *own, int to_device)
{
    return own->use & (to_device ? LW_READ | LW_KEPT : LW_WRITTEN) ? own->bytes : 0;
}

static inline size_t lw_total(const lw_stage *stage, int to_device)
{
    size_t total = 0;
    for (int at = 0; at < stage->count; at++)
        total += lw_moving(stage->transfers + at, to_device);
    return total;
}

typedef struct {
    lw_transfer *of; /* NULL once all are taken */
    size_t offset, bytes;
} lw_chunk;

static inline lw_chunk lw_take(lw_stage *stage)
{
    size_t number = __atomic_fetch_add(&stage->taken, 1, __ATOMIC_RELAXED);
    lw_chunk found = {NULL, 0, 0};
    for (int at = 0; at < stage->count && !found.of; at++) {
        size_t bytes = lw_moving(stage->transfers + at, stage->to_device);
        size_t chunks = (bytes + stage->chunk - 1) / stage->chunk;
        if (number < chunks) {
            found.of = stage->transfers + at, found.offset = number * stage->chunk;
            found.bytes = lw_least(stage->chunk, bytes - found.offset);
        }
        number -= chunks;
    }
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
    lw_stage *stage = lane->stage;
    lw_chunk before = {NULL, 0, 0};
    lane->status = lw_enter_thread();
    for (int half = 0; !lane->status; half = !half) {
        const lw_chunk next = lw_take(stage);
        if (next.of) {
            char *pinned = lane->ring.start + (size_t)half * LW_CHUNK;
            if (stage->to_device && lw_is_updated(next.of))
                pinned = next.of->saved.start + next.offset;
            if (stage->to_device)
                memcpy(pinned, next.of->start + next.offset, next.bytes);
            lane->status = lw_start_copy(lane->events + half, next.of->buffer, next.of->skew + next.offset, pinned,
                                         next.bytes, stage->to_device);
        }
        if (before.of) {
            const int status = lw_await(lane->events + !half);
            if (!status && !stage->to_device)
                lw_deliver(before, lane->ring.start + (size_t)!half * LW_CHUNK);
            lane->status = lane->status ? lane->status : status;
        }
        if (!(before = next).of)
            break;
    }
    for (int half = 0; half < 2 && lane->status; half++)
        lw_await(lane->events + half); /* so that no copy outlives the call */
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

/* Returns 0, or the status of a failure. What the original would read is then as it was before the call. */
static inline int lw_move(lw_stage *stage, int to_device)
{
    const size_t total = lw_total(stage, to_device);
    const int lanes = total ? lw_lanes_for(total) : 0;
    pthread_t threads[LW_MOST_LANES];
    sigset_t every, mask;
    int status = 0, started = 1;
    stage->to_device = to_device, stage->taken = 0;
    stage->chunk = total < 8 * LW_CHUNK ? LW_CHUNK / 4 : LW_CHUNK;
    for (lw_transfer *own = stage->transfers; own < stage->transfers + stage->count && !status; own++)
        if (lw_is_updated(own) && own->saved.bytes < own->bytes)
            status = lw_pin(&own->saved, own->bytes);
    for (lw_lane *lane = stage->lanes; lane < stage->lanes + lanes && !status; lane++) {
        lane->stage = stage;
        status = lane->ring.bytes ? 0 : lw_pin(&lane->ring, 2 * LW_CHUNK);
    }
    if (status || !lanes)
        return status;
    /* The program's signals stay with its own threads. Where one cannot start, the others take its chunks. */
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &mask);
    while (started < lanes && !pthread_create(threads + started, NULL, lw_run_lane, stage->lanes + started))
        started++;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    lw_run_lane(stage->lanes);
    for (int at = 0; at < started; at++) {
        if (at)
            pthread_join(threads[at], NULL);
        status = status ? status : stage->lanes[at].status;
    }
    for (lw_transfer *own = stage->transfers; own < stage->transfers + stage->count; own++)
        if (status && !to_device && lw_is_updated(own) && own->use & LW_READ)
            memcpy(own->start, own->saved.start, own->bytes);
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

/* Notes an array for lw_move. Returns 0 where the host is out of memory. */
static inline int lw_stage_array(lw_stage *stage, int slot, const void *start, size_t element, size_t bytes, int use,
                                 lw_buffer buffer, size_t skew)
{
    lw_transfer *all = (lw_transfer *)lw_grown(stage->transfers, &stage->count, slot + 1, sizeof *all);
    if (!all)
        return 0;
    stage->transfers = all;
    all[slot].use = use, all[slot].start = (char *)(size_t)start, all[slot].bytes = bytes;
    all[slot].element = element;
    all[slot].buffer = buffer, all[slot].skew = skew, all[slot].pitch = all[slot].width = 0;
    return 1;
}

static inline void lw_stage_rows(lw_stage *stage, int slot, long pitch, long width)
{
    if (slot < stage->count && pitch > width)
        stage->transfers[slot].pitch = (size_t)pitch, stage->transfers[slot].width = (size_t)width;
}

static inline void lw_clear_stage(lw_stage *stage)
{
    for (int at = 0; at < stage->count; at++)
        stage->transfers[at].use = 0;
}

#endif
