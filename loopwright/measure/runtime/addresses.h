/* Keeps the addresses of the user's program free in the harness, since its data is full of pointers.
 *
 * The kernel may have put the harness there: now and then by chance, and always where address randomisation is
 * off. The harness then starts again, in a way that moves each of its parts even without randomisation:
 *   - the libraries lie below the room that the stack's limit asks for, so that limit is raised for the start;
 *   - the executable comes to lie among the libraries when the dynamic loader is run with it as an argument;
 *   - the stack begins below the environment, so that is padded, and the padding is unmapped afterwards.
 * All this comes before the first malloc, and uses none.
 */
#include <pthread.h>
#include <sys/resource.h>

#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif
#define MOST_RESTARTS 24
#define RESTARTED "LOOPWRIGHT_RESTARTED="
#define LIBRARY_SHIFT (64ul << 30) /* further down at each restart */
#define PADS 44                    /* Linux takes 6 MiB of environment, */
#define PAD_BYTES (128ul << 10)    /* in strings of this length */
#define USUAL_STACK (8ul << 20)
#define STACK_GUARD (1ul << 20) /* a stack does not grow to within this of other memory */

#pragma weak pthread_attr_setstacksize
#pragma weak pthread_setattr_default_np

static struct range { uintptr_t start, end; } wanted_ranges[SNAPSHOT_LIMIT / 4096];
static size_t wanted_count;
static int addresses_taken; /* even after the last restart */

static void want_addresses(uintptr_t start, size_t bytes)
{
    if (wanted_count && wanted_ranges[wanted_count - 1].end == start)
        wanted_ranges[wanted_count - 1].end += bytes;
    else if (wanted_count < sizeof wanted_ranges / sizeof *wanted_ranges)
        wanted_ranges[wanted_count++] = (struct range){start, start + bytes};
}

/* Answers whether they were all free. It asks for each range, since a sandbox may hide this process's own map. */
static int map_wanted_ranges(void)
{
    int all_free = 1, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    uintptr_t stack = (uintptr_t)__builtin_frame_address(0);
    for (struct range *range = wanted_ranges; range < wanted_ranges + wanted_count; range++) {
        void *got = mmap((void *)range->start, range->end - range->start, PROT_NONE, flags, -1, 0);
        if (range->start < stack && range->end > stack - USUAL_STACK - STACK_GUARD)
            all_free = 0;
        if (got == (void *)range->start)
            continue;
        if (got != MAP_FAILED) /* before Linux 4.17, the address is only a hint */
            munmap(got, range->end - range->start);
        if (got != MAP_FAILED || errno == EEXIST)
            all_free = 0;
        range->end = range->start;
    }
    return all_free;
}

/* Just before the program's memory is put there. */
static void release_addresses(void)
{
    for (; wanted_count; wanted_count--) {
        const struct range *range = &wanted_ranges[wanted_count - 1];
        if (range->end != range->start)
            munmap((void *)range->start, range->end - range->start);
    }
}

static int find_loader(struct dl_phdr_info *executable, size_t size, void *loader)
{
    (void)size;
    for (int at = 0; at < executable->dlpi_phnum; at++)
        if (executable->dlpi_phdr[at].p_type == PT_INTERP)
            *(char **)loader = (char *)(executable->dlpi_addr + executable->dlpi_phdr[at].p_vaddr);
    return 1;
}

/* Returns only if it could not. */
static void restart(int number, int count, char **words, char **environment, size_t variables)
{
    static char pad[PAD_BYTES], note[80];
    char *command[count + 2], *padded[variables + PADS + 2];
    struct rlimit usual, raised;
    command[0] = NULL;
    dl_iterate_phdr(find_loader, command);
    memcpy(command + 1, words, (size_t)(count + 1) * sizeof *words);
    char **started = command + !command[0];
    getrlimit(RLIMIT_STACK, &usual);
    raised = usual;
    raised.rlim_cur = number * LIBRARY_SHIFT < usual.rlim_max ? number * LIBRARY_SHIFT : usual.rlim_max;
    setrlimit(RLIMIT_STACK, &raised);
    snprintf(note, sizeof note, RESTARTED "%d %llu", number, (unsigned long long)usual.rlim_cur);
    memset(pad, '=', sizeof pad - 1);
    pad[0] = '_';
    memcpy(padded, environment, variables * sizeof *environment);
    padded[variables] = note;
    for (size_t pads = PADS; pads; pads /= 2) {
        for (size_t at = 1; at <= pads; at++)
            padded[variables + at] = pad;
        padded[variables + pads + 1] = NULL;
        if (execve(started[0], started, padded) && errno != E2BIG)
            break;
    }
    setrlimit(RLIMIT_STACK, &usual);
}

/* Undoes what restart() did, from its note in the environment on, and answers the restart's number. */
static int finish_restart(char **note)
{
    uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    char *rest, **last = note;
    int number = (int)strtol(*note + strlen(RESTARTED), &rest, 10);
    struct rlimit limit;
    pthread_attr_t threads;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = strtoull(rest, NULL, 10);
    setrlimit(RLIMIT_STACK, &limit);
    /* The C library has already taken the raised limit for the size of threads' stacks. */
    if (pthread_setattr_default_np && !pthread_attr_init(&threads)) {
        pthread_attr_setstacksize(&threads, limit.rlim_cur == RLIM_INFINITY ? USUAL_STACK : limit.rlim_cur);
        pthread_setattr_default_np(&threads);
    }
    while (last[1])
        last++;
    /* Above the padding there is only the name of the file that was run, and a null pointer. */
    const char *name = *last + strlen(*last) + 1;
    uintptr_t start = ((uintptr_t)*note + page_bytes - 1) / page_bytes * page_bytes;
    uintptr_t end = (uintptr_t)name + strlen(name) + 1 + sizeof(void *);
    munmap((void *)start, end - start);
    *note = NULL;
    return number;
}

/* Holds the wanted addresses until they are released. */
static void reserve_addresses(int count, char **words, char **environment)
{
    size_t variables = 0;
    while (environment[variables] && strncmp(environment[variables], RESTARTED, strlen(RESTARTED)))
        variables++;
    int restarts = environment[variables] ? finish_restart(environment + variables) : 0;
    addresses_taken = !map_wanted_ranges();
    if (addresses_taken && restarts < MOST_RESTARTS)
        restart(restarts + 1, count, words, environment, variables);
}
