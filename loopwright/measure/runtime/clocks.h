/* Goes into a copy of the user's file, and adds up the time that each clocked nest takes.
 *
 * It follows stopwatch.h, and unseen.h, with which the nest compiles as it would without a clock. It includes
 * no header, since it must build under any flags and beside any names. LOOPWRIGHT_TOTALS is the path of the
 * file that holds the totals, and LOOPWRIGHT_CLOCKS is their number.
 */
#pragma GCC system_header

/* A build that has the linker wrap the file's own calls of these defines this as "__real_". */
#ifndef LOOPWRIGHT_UNWRAPPED
#define LOOPWRIGHT_UNWRAPPED ""
#endif
extern int loopwright_open(const char *, int, ...) __asm__(LOOPWRIGHT_UNWRAPPED "open");
extern int loopwright_close(int) __asm__(LOOPWRIGHT_UNWRAPPED "close");
extern void *loopwright_mmap(void *, unsigned long, int, int, int, long) __asm__(LOOPWRIGHT_UNWRAPPED "mmap");
extern void loopwright_exit(int) __asm__("_exit");

struct loopwright_totals {
    unsigned long stop_after; /* the program is ended after this many passes through its nests, */
    unsigned long window;     /* or this long after the first began, once each nest has had a pass */
    unsigned long began, passes, stopped, openmp;
    struct { unsigned long passes, nanoseconds, waited, fallbacks; } clocks[LOOPWRIGHT_CLOCKS];
};
struct loopwright_pass {
    unsigned long start;
    int clock;
};

static struct loopwright_totals *loopwright_totals;
static unsigned long loopwright_overhead; /* what reading the clock adds to a pass */

static __attribute__((unused)) int loopwright_all_reached(void)
{
    int loopwright_at = 0;
    while (loopwright_at < LOOPWRIGHT_CLOCKS && loopwright_totals->clocks[loopwright_at].passes)
        loopwright_at++;
    return loopwright_at == LOOPWRIGHT_CLOCKS;
}

LOOPWRIGHT_UNSEEN unsigned long loopwright_start_clock(int loopwright_turn)
{
    unsigned long loopwright_time;
    if (!loopwright_totals) {
        int loopwright_file = loopwright_open(LOOPWRIGHT_TOTALS, 2), loopwright_tries;
        void *loopwright_map = loopwright_mmap(0, sizeof *loopwright_totals, 3, 1, loopwright_file, 0);
        unsigned long loopwright_least = -1ul;
        loopwright_close(loopwright_file);
        for (loopwright_tries = 0; loopwright_tries < 16; loopwright_tries++) {
            loopwright_time = loopwright_now();
            loopwright_time = loopwright_now() - loopwright_time;
            loopwright_least = loopwright_time < loopwright_least ? loopwright_time : loopwright_least;
        }
        loopwright_overhead = loopwright_least;
        loopwright_totals = loopwright_map;
    }
    if (loopwright_totals->stopped)
        loopwright_exit(0);
    if (!loopwright_totals->began) {
        loopwright_totals->began = loopwright_now();
#ifdef _OPENMP
        loopwright_totals->openmp = 1;
#endif
    }
    return loopwright_start();
}

LOOPWRIGHT_UNSEEN int loopwright_stop_clock(int loopwright_which, unsigned long loopwright_from, int loopwright_turn)
{
    unsigned long loopwright_end = loopwright_now(), loopwright_taken = loopwright_end - loopwright_from;
    struct loopwright_totals *loopwright_all = loopwright_totals;
    unsigned long loopwright_off = loopwright_waited(loopwright_from, loopwright_end);
    loopwright_taken -= loopwright_taken > loopwright_overhead ? loopwright_overhead : loopwright_taken;
    if (loopwright_off)
        __sync_fetch_and_add(&loopwright_all->clocks[loopwright_which].waited, loopwright_off);
    __sync_fetch_and_add(&loopwright_all->clocks[loopwright_which].nanoseconds, loopwright_taken);
    __sync_fetch_and_add(&loopwright_all->clocks[loopwright_which].passes, 1);
    if (__sync_add_and_fetch(&loopwright_all->passes, 1) == loopwright_all->stop_after
        || (loopwright_all->window && loopwright_end - loopwright_all->began > loopwright_all->window
            && loopwright_all_reached())) {
        loopwright_all->stopped = 1;
        loopwright_exit(0);
    }
    return loopwright_turn;
}

static __inline__ __attribute__((unused, always_inline)) void loopwright_end_pass(
    struct loopwright_pass *loopwright_it)
{
    LOOPWRIGHT_KEEP(loopwright_stop_clock(loopwright_it->clock, loopwright_it->start, LOOPWRIGHT_TURN));
}

/* A patch's guard has failed, and the original runs. */
static __attribute__((unused, noinline)) void loopwright_fall_back(int loopwright_which)
{
    __sync_fetch_and_add(&loopwright_totals->clocks[loopwright_which].fallbacks, 1);
}
