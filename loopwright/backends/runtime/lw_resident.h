/* The arrays that stay on the device between calls, for both OpenCL and CUDA. lw_data.h says how they are used.
 *
 * The file that includes this first defines LW_PUBLIC, which makes a name such as lw_cuda_data_begin, and then the
 * functions that are only declared here.
 */
#ifndef LW_RESIDENT_H
#define LW_RESIDENT_H

#include <errno.h>
#include <stdio.h>

#include "lw_data.h"
#include "lw_staging.h"

typedef struct lw_resident {
    struct lw_resident *next;
    char *start;
    size_t bytes;
    lw_buffer buffer; /* NULL until a call uses it */
    int current;      /* the buffer has its latest values */
    size_t low, high; /* the host lacks the latest values of these bytes */
} lw_resident;

typedef struct {
    pthread_mutex_t lock; /* held throughout a call */
    const char *caller;
    int failed, launching; /* of the call in progress; it is launching once its kernels may have run */
    int pauses;            /* running functions that use arrays on the host too */
    lw_resident *residents;
    lw_stage stage;
} lw_common;

static lw_common *lw_common_state(void);
/* A failure of these is the call's, and is reported. */
static lw_buffer lw_allocate(size_t bytes);
static void lw_check_transfer(int status);
/* These may be called outside a call, and by any thread. The second is lw_run_move for one array. */
static void lw_release(lw_buffer buffer);
static int lw_move_one(lw_transfer *transfer, int direction);

/* An array starts this far into its buffer, so that it is aligned as it is on the host. */
static inline size_t lw_resident_skew(const lw_resident *own) { return (size_t)own->start % 16; }

static inline int lw_move_resident(const lw_resident *own, size_t low, size_t high, int direction)
{
    lw_transfer transfer;
    memset(&transfer, 0, sizeof transfer);
    transfer.use = direction == LW_TO_DEVICE ? LW_READ : LW_WRITTEN;
    transfer.start = own->start + low, transfer.bytes = high - low;
    transfer.buffer = own->buffer, transfer.skew = lw_resident_skew(own) + low;
    return lw_move_one(&transfer, direction);
}

/* Going on would give wrong results, since the original loop has nothing to start from. */
static inline void lw_lose(const lw_resident *own)
{
    fprintf(stderr, "%s: the device failed while it had the only copy of the array at %p\n",
            lw_common_state()->caller, (void *)own->start);
    abort();
}

static inline void lw_fetch(lw_resident *own, size_t low, size_t high)
{
    low = low > own->low ? low : own->low, high = lw_least(high, own->high);
    if (low < high && lw_move_resident(own, low, high, LW_TO_HOST))
        lw_lose(own);
    if (low == own->low && high == own->high)
        own->low = own->high = 0;
}

static inline void lw_give_to_host(lw_resident *own)
{
    lw_fetch(own, 0, own->bytes);
    own->current = 0;
}

/* Gives a transfer its place in the resident array that holds all of it, if there is one. */
static inline int lw_place_in_resident(lw_transfer *transfer)
{
    lw_common *common = lw_common_state();
    /* A device cannot load an element that is not aligned. */
    if (__atomic_load_n(&common->pauses, __ATOMIC_SEQ_CST) || (size_t)transfer->start % transfer->element)
        return 0;
    for (lw_resident *own = common->residents; own && !transfer->resident; own = own->next) {
        const size_t offset = (size_t)transfer->start - (size_t)own->start;
        if (offset >= own->bytes || transfer->bytes > own->bytes - offset)
            continue;
        if (!own->buffer)
            own->buffer = lw_allocate(lw_padded(lw_resident_skew(own) + own->bytes));
        transfer->resident = own, transfer->buffer = own->buffer, transfer->skew = lw_resident_skew(own) + offset;
    }
    return transfer->resident != NULL;
}

/* Whether a call's array lies partly in a resident one, and so moves through the host. */
static inline int lw_straddles(const lw_transfer *transfer, const lw_resident *own)
{
    return transfer->use && !transfer->resident && lw_overlap(transfer->start, transfer->bytes, own->start, own->bytes);
}

/* Before a call's own transfers. */
static inline void lw_ready_residents(lw_common *common)
{
    for (lw_resident *own = common->residents; own; own = own->next)
        for (int at = 0; at < common->stage.count && !common->failed; at++) {
            const lw_transfer *transfer = common->stage.transfers + at;
            const int overwritten = transfer->use == LW_WRITTEN && !transfer->pitch && transfer->bytes == own->bytes;
            if (lw_straddles(transfer, own))
                lw_fetch(own, 0, own->bytes);
            if (transfer->resident == own && !own->current && !overwritten) {
                lw_check_transfer(lw_move_resident(own, 0, own->bytes, LW_TO_DEVICE));
                own->current = !common->failed;
            }
        }
    common->launching = !common->failed;
}

static inline void lw_note_written(lw_resident *own, const lw_transfer *transfer)
{
    const size_t low = (size_t)(transfer->start - own->start), high = low + transfer->bytes;
    own->low = own->high ? lw_least(own->low, low) : low, own->high = high > own->high ? high : own->high;
    own->current = 1;
}

/* After a call's own transfers. Where the call failed, the host is left with all that the original reads. */
static inline void lw_finish_call(lw_common *common, int failed)
{
    for (lw_resident *own = common->residents; own; own = own->next) {
        int written_on_host = 0;
        for (int at = 0; at < common->stage.count; at++) {
            const lw_transfer *transfer = common->stage.transfers + at;
            if (!(transfer->use & LW_WRITTEN))
                continue;
            if (transfer->resident == own && !failed)
                lw_note_written(own, transfer);
            else if (transfer->resident == own && common->launching && own->high)
                lw_lose(own);
            written_on_host |= lw_straddles(transfer, own);
        }
        if (failed || written_on_host)
            lw_give_to_host(own);
    }
    common->launching = 0;
    lw_clear_stage(&common->stage, failed);
}

typedef enum { LW_HOST_READ, LW_HOST_WRITE, LW_END, LW_DISCARD } lw_request;

static inline void lw_serve(const char *caller, lw_request request, const void *start, size_t bytes)
{
    lw_common *common = lw_common_state();
    if (!__atomic_load_n(&common->residents, __ATOMIC_RELAXED))
        return; /* without waiting for another thread's call */
    const int old_errno = errno;
    pthread_mutex_lock(&common->lock);
    common->caller = caller;
    for (lw_resident **link = &common->residents, *own; (own = *link);) {
        const int named = lw_overlap(start, bytes, own->start, own->bytes);
        const size_t before = (size_t)start < (size_t)own->start ? (size_t)own->start - (size_t)start : 0;
        const size_t low = before ? 0 : (size_t)start - (size_t)own->start;
        const size_t high = named ? low + lw_least(bytes - before, own->bytes - low) : low;
        if (named && request == LW_HOST_READ)
            lw_fetch(own, low, high);
        else if (named && (request != LW_DISCARD || high - low < own->bytes))
            lw_give_to_host(own);
        if (named && (request == LW_END || request == LW_DISCARD)) {
            __atomic_store_n(link, own->next, __ATOMIC_RELAXED);
            if (own->buffer)
                lw_release(own->buffer);
            free(own);
        } else {
            link = &own->next;
        }
    }
    pthread_mutex_unlock(&common->lock);
    errno = old_errno;
}

/* Every port has these. They are weak, so that a program may link any number of ports. */
#ifdef __cplusplus
#define LW_WEAK extern "C" __attribute__((weak))
#else
#define LW_WEAK __attribute__((weak))
#endif

LW_WEAK int LW_PUBLIC(data_begin)(const void *array, size_t bytes)
{
    lw_common *common = lw_common_state();
    int refused = !array || !bytes || bytes > (size_t)-1 / 2;
    pthread_mutex_lock(&common->lock);
    for (lw_resident *other = common->residents; other; other = other->next)
        refused |= lw_overlap(array, bytes, other->start, other->bytes);
    lw_resident *own = refused ? NULL : (lw_resident *)calloc(1, sizeof *own);
    if (own) {
        own->start = (char *)(size_t)array, own->bytes = bytes, own->next = common->residents;
        __atomic_store_n(&common->residents, own, __ATOMIC_RELAXED);
    }
    pthread_mutex_unlock(&common->lock);
    return !own;
}

LW_WEAK void LW_PUBLIC(host_read)(const void *start, size_t bytes) { lw_serve(__func__, LW_HOST_READ, start, bytes); }
LW_WEAK void LW_PUBLIC(host_write)(const void *start, size_t bytes) { lw_serve(__func__, LW_HOST_WRITE, start, bytes); }
LW_WEAK void LW_PUBLIC(data_end)(const void *array, size_t bytes) { lw_serve(__func__, LW_END, array, bytes); }
LW_WEAK void LW_PUBLIC(data_discard)(const void *array, size_t bytes) { lw_serve(__func__, LW_DISCARD, array, bytes); }

/* A ported function calls this before it runs the original of a loop. */
LW_WEAK void LW_PUBLIC(data_to_host)(void) { lw_serve(__func__, LW_HOST_WRITE, NULL, (size_t)-1); }

/* One that uses arrays outside its kernels runs between these. Meanwhile every call moves its own arrays,
 * whichever thread makes it, since the function may have started that thread. */
LW_WEAK int LW_PUBLIC(data_pause)(void)
{
    __atomic_fetch_add(&lw_common_state()->pauses, 1, __ATOMIC_SEQ_CST);
    LW_PUBLIC(data_to_host)();
    return 1;
}

LW_WEAK void LW_PUBLIC(data_resume)(const int *pauses)
{
    __atomic_fetch_sub(&lw_common_state()->pauses, *pauses, __ATOMIC_SEQ_CST);
}

#endif
