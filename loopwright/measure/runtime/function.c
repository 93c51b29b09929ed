/* Supports a call of a whole function in the harness; see function_entry.py. Every build of the file shares it.
 *
 * Only the nest's accesses were analysed, so how far the rest of the function reaches is not known. A page near
 * one of the function's pointers is therefore mapped when it is first touched, and filled as that pointer's type asks.
 * This is built with the user's flags, so it keeps to C89.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#pragma GCC visibility push(default)

#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif
#define MADE_UP (96ul << 32) /* beyond the harness's own inputs, and below what the kernel places */
#define SPACING (1ul << 32)
#define REACH (1ul << 30)    /* from a pointer, either way */
#define CHUNK (64ul << 10)
#define MOST_BYTES (1ul << 30)
enum { POINTERS = 1024, PIECES = 1 << 16, SIZES = 8, WATCHED = 48 };

void loopwright_note(const char *name, double value);

/* What a pointer points at: numbers, or the addresses of rows that start at `rows` and lie `stride` apart. */
struct region { uintptr_t start, rows, stride; int real, size; };
struct piece { char *start; size_t bytes; struct region region; };

static struct region regions[POINTERS];
static struct piece pieces[PIECES];
static size_t region_count, piece_count, mapped_bytes, page;
static long other_integers, longest_row, own_memory, passes, least[SIZES], most[SIZES];
static struct { const void *value; int seen, differs; } watched[WATCHED];
static int locked;

/* Positive numbers keep clear of NaNs. Integers are small and never 0, since they may be subscripts or divisors. */
static const char *pattern(int real, int size)
{
    static char patterns[2][9][CHUNK];
    static int made[2][9];
    char *start = patterns[real][size];
    size_t at;
    uint64_t state = 1;
    for (at = 0; size && !made[real][size] && at < CHUNK / size; at++) {
        unsigned random = (unsigned)((state = state * 6364136223846793005ul + 1) >> 40);
        if (real && size == 4) ((float *)start)[at] = 0.125f + random % 896 / 1024.0f;
        else if (real && size == 8) ((double *)start)[at] = 0.125 + random % 896 / 1024.0;
        else if (size == 1) ((uint8_t *)start)[at] = (uint8_t)(1 + random % 61);
        else if (size == 2) ((int16_t *)start)[at] = (int16_t)(1 + random % 61);
        else if (size == 4) ((int32_t *)start)[at] = (int32_t)(1 + random % 61);
        else if (size == 8) ((int64_t *)start)[at] = 1 + random % 61;
    }
    made[real][size] = 1;
    return start;
}

static void fill(const struct piece *piece)
{
    const struct region *region = &piece->region;
    uintptr_t *row = (uintptr_t *)piece->start;
    if (!region->rows)
        memcpy(piece->start, pattern(region->real, region->size), piece->bytes);
    else
        for (; (char *)row < piece->start + piece->bytes; row++)
            *row = region->rows + (uintptr_t)((intptr_t)((uintptr_t)row - region->start) / 8) * region->stride;
}

/* An array is far more often overrun at its end than at its start. */
static const struct region *owner(uintptr_t address)
{
    const struct region *found = NULL, *each;
    uintptr_t best = REACH;
    for (each = regions; each < regions + region_count; each++) {
        uintptr_t distance = address >= each->start ? address - each->start : (each->start - address) * 1024;
        if (distance < best)
            best = distance, found = each;
    }
    return found;
}

static int map_piece(uintptr_t address, size_t bytes, const struct region *region)
{
    char *start = (char *)(address / bytes * bytes);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != start)
        return 0;
    pieces[piece_count].start = start, pieces[piece_count].bytes = bytes, pieces[piece_count].region = *region;
    fill(&pieces[piece_count++]);
    mapped_bytes += bytes;
    return 1;
}

/* Where the fault is a real one, the access is repeated without this handler. */
static void on_fault(int number, siginfo_t *fault, void *context)
{
    uintptr_t address = (uintptr_t)fault->si_addr;
    const struct region *region = owner(address);
    unsigned char resident;
    (void)context;
    while (__sync_lock_test_and_set(&locked, 1))
        continue;
    if (!region || fault->si_code != SEGV_MAPERR || mapped_bytes > MOST_BYTES || piece_count == PIECES)
        signal(number, SIG_DFL);
    else if (!map_piece(address, CHUNK, region) && !map_piece(address, page, region)
             && mincore((void *)(address / page * page), page, &resident)) /* another thread may have come first */
        signal(number, SIG_DFL);
    __sync_lock_release(&locked);
}

static void *add_region(uintptr_t start, int real, int size, uintptr_t rows, uintptr_t stride)
{
    struct region *region = &regions[region_count];
    if (region_count == POINTERS)
        abort();
    region->start = start ? start : MADE_UP + region_count * SPACING + 16 + region_count % 8 * 320;
    region->real = real, region->size = size > 8 ? 0 : size, region->rows = rows, region->stride = stride;
    region_count++;
    return (void *)region->start;
}

/* `given` if it is not null, or else made-up memory, with `depth` tables of pointers before the elements.
   They are `bytes` long, and made of numbers of one `size`, or of zeros where that is 0. */
void *loopwright_memory(const void *given, int real, int size, unsigned long bytes, int depth)
{
    uintptr_t rows = 0, stride = 0, length = (uintptr_t)longest_row + 2;
    if (own_memory && size)
        given = NULL;
    if (depth) {
        rows = (uintptr_t)loopwright_memory(NULL, real, size, bytes, depth - 1);
        stride = (length * (depth > 1 ? 8 : bytes) + 15) / 16 * 16;
    }
    return add_region((uintptr_t)given, real, size, rows, stride);
}

long loopwright_integer(void)
{
    return other_integers;
}

/* These three hide from the compiler what becomes of a pointer. */
void loopwright_copy(const volatile void *to, const void *from, unsigned long bytes)
{
    memcpy((void *)to, from, bytes);
}

void loopwright_keep(const volatile void *pointer)
{
    (void)pointer;
}

void *loopwright_fresh(void *pointer)
{
    return pointer;
}

/* The checking build says what the nest is entered with. */
void loopwright_pass(void)
{
    passes++;
}

void loopwright_size(int number, long value)
{
    least[number] = !passes || value < least[number] ? value : least[number];
    most[number] = !passes || value > most[number] ? value : most[number];
}

void loopwright_expect(int number, const void *value)
{
    watched[number].value = value, watched[number].seen = watched[number].differs = 0;
}

void loopwright_arrive(int number, const void *value, unsigned long bytes)
{
    if (!watched[number].seen++)
        watched[number].differs = memcmp(value, watched[number].value, bytes) != 0;
}

/* LOOPWRIGHT_CALL holds the value of the integers that the nest does not use, the length of a made-up row, and
   whether the nest's arrays are made up here too. */
void loopwright_begin(void)
{
    size_t at;
    if (!page) {
        char *settings = getenv("LOOPWRIGHT_CALL");
        struct sigaction action;
        other_integers = strtol(settings, &settings, 10);
        longest_row = strtol(settings, &settings, 10);
        own_memory = strtol(settings, &settings, 10);
        page = (size_t)sysconf(_SC_PAGESIZE);
        memset(&action, 0, sizeof action);
        action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO;
        sigaction(SIGSEGV, &action, NULL);
    }
    for (at = 0; at < piece_count; at++)
        fill(&pieces[at]);
    region_count = 0, passes = 0;
}

void loopwright_end(void)
{
    static char names[SIZES][2][8];
    struct rusage usage;
    double differing = 0;
    int at;
    for (at = 0; passes && at < SIZES; at++) {
        strcpy(names[at][0], "least0")[5] += (char)at;
        strcpy(names[at][1], "most0")[4] += (char)at;
        loopwright_note(names[at][0], (double)least[at]);
        loopwright_note(names[at][1], (double)most[at]);
    }
    for (at = 0; at < WATCHED; at++)
        differing += (double)((uint64_t)watched[at].differs << at);
    getrusage(RUSAGE_SELF, &usage);
    loopwright_note("passes", (double)passes);
    loopwright_note("differing", differing);
    loopwright_note("kilobytes", (double)usage.ru_maxrss);
}
