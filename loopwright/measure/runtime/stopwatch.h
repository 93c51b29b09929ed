/* Times a stretch of the user's program, and tells how much of it the thread spent waiting for its core. */
#pragma GCC system_header

extern int loopwright_clock_gettime(int, long *) __asm__("clock_gettime");

/* When the thread last read its processor time, and what that was. Reading it is a system call. */
static __thread unsigned long loopwright_read_at, loopwright_worked;

static __attribute__((unused)) unsigned long loopwright_clock(int loopwright_which)
{
    long loopwright_time[2];
    loopwright_clock_gettime(loopwright_which, loopwright_time);
    return loopwright_time[0] * 1000000000ul + loopwright_time[1];
}

static __attribute__((unused)) unsigned long loopwright_now(void)
{
    return loopwright_clock(1); /* CLOCK_MONOTONIC */
}

static __attribute__((unused)) unsigned long loopwright_start(void)
{
    unsigned long loopwright_time = loopwright_now();
    if (loopwright_time - loopwright_read_at > 100000) {
        loopwright_worked = loopwright_clock(3); /* CLOCK_THREAD_CPUTIME_ID */
        loopwright_read_at = loopwright_time = loopwright_now();
    }
    return loopwright_time;
}

static __attribute__((unused)) unsigned long loopwright_waited(unsigned long loopwright_from,
                                                               unsigned long loopwright_to)
{
    unsigned long loopwright_off;
    if (loopwright_to - loopwright_from < 200000) /* too short for another process to have had the core */
        return 0;
    loopwright_off = loopwright_to - loopwright_read_at - (loopwright_clock(3) - loopwright_worked);
    return loopwright_off < loopwright_to - loopwright_from ? loopwright_off : 0;
}
