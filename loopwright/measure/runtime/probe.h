/* Goes into a copy of the user's file. It times each nest by shape, and hands chosen calls to the harness.
 *
 * It must compile under any of the user's flags and beside any of their names, so it includes no header.
 * LOOPWRIGHT_FOLDER, LOOPWRIGHT_NESTS, LOOPWRIGHT_SLOTS, LOOPWRIGHT_SIZES and LOOPWRIGHT_ARGUMENT_BYTES
 * are defined before it, and unseen.h and stopwatch.h come before it too.
 */
#pragma GCC system_header

extern int loopwright_open(const char *, int, ...) __asm__("open");
extern int loopwright_close(int) __asm__("close");
extern int loopwright_pipe(int *) __asm__("pipe");
extern int loopwright_fork(void) __asm__("fork");
extern int loopwright_execve(const char *, char **, char **) __asm__("execve");
extern int loopwright_waitpid(int, int *, int) __asm__("waitpid");
extern int loopwright_getpagesize(void) __asm__("getpagesize");
extern int loopwright_snprintf(char *, unsigned long, const char *, ...) __asm__("snprintf");
extern long loopwright_read(int, void *, unsigned long) __asm__("read");
extern long loopwright_write(int, const void *, unsigned long) __asm__("write");
extern void *loopwright_mmap(void *, unsigned long, int, int, int, long) __asm__("mmap");
extern int loopwright_setitimer(int, const long *, long *) __asm__("setitimer");
extern void loopwright_exit(int) __asm__("_exit");

/* The table is a file that stays whole however the program ends. */
#define LOOPWRIGHT_TOUCHED 1 /* what a snapshot is wanted of */
#define LOOPWRIGHT_ALL 2
#define LOOPWRIGHT_READ 3
struct loopwright_slot {
    unsigned long key, calls, nanoseconds, running, wanted, outcome;
    long sizes[LOOPWRIGHT_SIZES];
};
struct loopwright_table {
    unsigned long stop_after; /* this many snapshots */
    unsigned long window;     /* the program is ended this long after it first reaches a nest, */
    unsigned long slow;       /* or once the first call of a shape has taken this long */
    unsigned long late;       /* after this time, a nest's first call is recorded unasked */
    unsigned long ending;     /* when the timer goes off */
    unsigned long closing;    /* when the window ends */
    unsigned long reached[LOOPWRIGHT_NESTS];
    struct loopwright_slot slots[LOOPWRIGHT_NESTS][LOOPWRIGHT_SLOTS];
};
struct loopwright_visit { /* small enough to be returned in registers, as a function that only reads must */
    unsigned long start;
    unsigned nest;
    unsigned short slot;
    unsigned char wanted, first;
};

static struct loopwright_table *loopwright_shared;
static unsigned long loopwright_objects[4096], loopwright_object_count, loopwright_used, loopwright_busy;
static char loopwright_arguments[LOOPWRIGHT_ARGUMENT_BYTES];

static __attribute__((unused)) void loopwright_end_at(unsigned long time)
{
    long timer[4] = {0, 0, 0, 0}, left = (long)(time - loopwright_now());
    left = left < 1000 ? 1000 : left;
    timer[2] = left / 1000000000, timer[3] = left % 1000000000 / 1000;
    loopwright_shared->ending = time;
    loopwright_setitimer(0, timer, 0);
}

static __attribute__((unused)) struct loopwright_slot *loopwright_slot_of(struct loopwright_visit visit)
{
    return &loopwright_shared->slots[visit.nest][visit.slot];
}

static __attribute__((unused)) void loopwright_begin(struct loopwright_visit *visit)
{
    struct loopwright_table *table = loopwright_shared;
    visit->start = loopwright_slot_of(*visit)->running = loopwright_start();
    if (!visit->first || !table->window)
        return;
    if (!table->closing)
        table->closing = visit->start + table->window;
    if (table->slow && visit->start + table->slow < table->closing)
        loopwright_end_at(visit->start + table->slow);
    else
        loopwright_end_at(table->closing);
    visit->start = loopwright_start();
}

LOOPWRIGHT_UNSEEN struct loopwright_visit loopwright_enter(int nest, LOOPWRIGHT_BORROWED const long *sizes, int turn)
{
    struct loopwright_visit visit;
    struct loopwright_slot *slot;
    unsigned long key = 1, at;
    if (!loopwright_shared) {
        int file = loopwright_open(LOOPWRIGHT_FOLDER "/table", 2);
        loopwright_shared = loopwright_mmap(0, sizeof *loopwright_shared, 3, 1, file, 0);
        loopwright_close(file);
    }
    for (at = 0; at < LOOPWRIGHT_SIZES; at++)
        key = (key ^ key >> 29 ^ sizes[at]) * 0x9e3779b97f4a7c15ul;
    key |= 1;
    /* In a full table, a new shape is counted with another. */
    for (at = 0; at < 16; at++) {
        slot = &loopwright_shared->slots[nest][((key >> 32) + at) % LOOPWRIGHT_SLOTS];
        if (!slot->key || slot->key == key)
            break;
    }
    if (!slot->key)
        for (slot->key = key, at = 0; at < LOOPWRIGHT_SIZES; at++)
            slot->sizes[at] = sizes[at];
    visit.start = 0;
    visit.slot = slot - loopwright_shared->slots[nest];
    visit.nest = nest;
    visit.first = !slot->calls++;
    if (visit.first && !loopwright_shared->reached[nest]++ && loopwright_shared->late
        && loopwright_now() > loopwright_shared->late)
        slot->wanted = LOOPWRIGHT_ALL;
    visit.wanted = slot->wanted && slot->key == key && !__sync_lock_test_and_set(&loopwright_busy, 1);
    if (!visit.wanted)
        loopwright_begin(&visit);
    return visit;
}

LOOPWRIGHT_UNSEEN int loopwright_end(struct loopwright_visit visit, int turn)
{
    struct loopwright_slot *slot = loopwright_slot_of(visit);
    unsigned long end = loopwright_now();
    slot->nanoseconds += end - visit.start - loopwright_waited(visit.start, end);
    slot->running = 0;
    if (visit.first && loopwright_shared->slow)
        loopwright_end_at(loopwright_shared->closing);
    return turn;
}

static __inline__ __attribute__((unused)) void loopwright_leave(struct loopwright_visit *visit)
{
    LOOPWRIGHT_KEEP(loopwright_end(*visit, LOOPWRIGHT_TURN));
}

LOOPWRIGHT_UNSEEN int loopwright_value(LOOPWRIGHT_BORROWED const volatile void *value, unsigned long bytes, int turn)
{
    unsigned long at;
    for (at = 0; at < bytes && loopwright_used + at < sizeof loopwright_arguments; at++)
        loopwright_arguments[loopwright_used + at] = value ? ((const volatile char *)value)[at] : 0;
    loopwright_used += (bytes + 63) / 64 * 64;
    return turn;
}

LOOPWRIGHT_UNSEEN int loopwright_object(LOOPWRIGHT_BORROWED const volatile void *address, int turn)
{
    loopwright_objects[loopwright_object_count++ % 4096] = (unsigned long)address;
    return turn;
}

static __attribute__((unused)) void loopwright_send(int file, const void *data, unsigned long bytes)
{
    long done;
    for (; bytes && (done = loopwright_write(file, data, bytes)) > 0; bytes -= done)
        data = (const char *)data + done;
}

/* The kernel reads the memory for us, so an address that is not mapped is an error and not a crash. */
static __attribute__((unused)) void loopwright_serve(int requests, int replies)
{
    unsigned long wanted[2], readable, page = loopwright_getpagesize();
    int test[2];
    char byte;
    loopwright_pipe(test);
    while (loopwright_read(requests, wanted, sizeof wanted) == sizeof wanted) {
        for (readable = 0; readable < wanted[1]; readable += page)
            if (loopwright_write(test[1], (const char *)wanted[0] + readable, 1) != 1
                || loopwright_read(test[0], &byte, 1) != 1)
                break;
        loopwright_send(replies, &readable, sizeof readable);
        loopwright_send(replies, (const char *)wanted[0], readable);
    }
    loopwright_close(test[0]);
    loopwright_close(test[1]);
}

/* Answers when the call starts. */
LOOPWRIGHT_UNSEEN unsigned long loopwright_record(struct loopwright_visit visit, int turn)
{
    struct loopwright_slot *slot = loopwright_slot_of(visit);
    static char words[4][sizeof LOOPWRIGHT_FOLDER + 64];
    char *command[8], *environment[2];
    int requests[2], replies[2], child, status = -1;
    unsigned long stack = (unsigned long)command, wanted = slot->wanted;
    loopwright_pipe(requests);
    loopwright_pipe(replies);
    loopwright_snprintf(words[0], sizeof *words, "%d", requests[1]);
    loopwright_snprintf(words[1], sizeof *words, "%d", replies[0]);
    loopwright_snprintf(words[2], sizeof *words, "%s/%s%d.so", LOOPWRIGHT_FOLDER,
                        wanted == LOOPWRIGHT_READ ? "traced" : "nest", visit.nest);
    loopwright_snprintf(words[3], sizeof *words, "%s/snapshot%d.%ld", LOOPWRIGHT_FOLDER, visit.nest,
                        (long)visit.slot);
    command[0] = (char *)LOOPWRIGHT_FOLDER "/harness", command[1] = (char *)"record", command[7] = 0;
    command[6] = (char *)(wanted == LOOPWRIGHT_ALL ? "all" : wanted == LOOPWRIGHT_READ ? "read" : "touched");
    for (child = 0; child < 4; child++)
        command[2 + child] = words[child];
    environment[0] = (char *)"OMP_THREAD_LIMIT=1", environment[1] = 0;
    if ((child = loopwright_fork()) == 0) {
        loopwright_close(requests[0]);
        loopwright_close(replies[1]);
        loopwright_execve(command[0], command, environment);
        loopwright_exit(127);
    }
    loopwright_close(requests[1]);
    loopwright_close(replies[0]);
    if (child > 0 && loopwright_used <= sizeof loopwright_arguments) {
        loopwright_send(replies[1], &stack, sizeof stack);
        loopwright_send(replies[1], &loopwright_object_count, sizeof loopwright_object_count);
        loopwright_send(replies[1], loopwright_objects, loopwright_object_count * sizeof *loopwright_objects);
        loopwright_send(replies[1], &loopwright_used, sizeof loopwright_used);
        loopwright_send(replies[1], loopwright_arguments, loopwright_used);
        loopwright_serve(requests[0], replies[1]);
    }
    loopwright_close(requests[0]);
    loopwright_close(replies[1]);
    if (child > 0)
        loopwright_waitpid(child, &status, 0);
    slot->outcome = status;
    slot->wanted = loopwright_used = loopwright_object_count = 0;
    if (loopwright_shared->stop_after && !--loopwright_shared->stop_after)
        loopwright_exit(0);
    __sync_lock_release(&loopwright_busy);
    loopwright_begin(&visit);
    return visit.start;
}
