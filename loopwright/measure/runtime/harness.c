/* Holds one input at the addresses where it was made, and runs variants of a nest on it.
 *
 * harness serve CPU SEED [SNAPSHOT]   answers one line for each line on stdin; see serve()
 * harness record ...                  started by the probe in the user's program; see record()
 *
 * A snapshot, version 1, is MAGIC, the number of objects and their addresses, and then
 * pieces of memory as address, length and bytes. All numbers are 64-bit and native.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <link.h>
#include <malloc.h>
#include <math.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "addresses.h"

#define MAGIC "LWSNAP1\n"
#define BLOCK 4096ul      /* the unit of comparing and restoring */
#define READ_AHEAD 65536ul
#define STACK_REACH (64ul << 20)
#define LONGEST_WAIT 3.0 /* seconds; whoever asked for a check waits longer than this for its answer */

/* Where the arguments and generated inputs lie: far from anything that the kernel places. */
#define ARGUMENTS (16ul << 32)
#define OBJECTS (ARGUMENTS + (1ul << 32))
#define OBJECT_ROOM ((1ul << 30) + 8384)
#define HEAP (48ul << 32)

/* ARGUMENT_BYTES, OBJECT_PREFIX and SNAPSHOT_LIMIT come from the command line that builds this. */

typedef void entry_point(char *arguments);
typedef void setup_point(char *arguments, const long *numbers, const double *reals);
typedef void erase_point(uintptr_t address, char *copy, size_t bytes);

struct block {
    char *live;
    const char *before;
    char *after[2]; /* what the exact and the timed original leave; null where that is `before` */
};

static struct block *blocks;
static size_t block_count, block_room, *dirty, dirty_count, page, mapped_bytes;
static const uint64_t *objects;
static uint64_t object_count, random_state;
static sigjmp_buf stopped;
static FILE *answers;

static void fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    _exit(3);
}

static void *need(void *memory)
{
    if (!memory)
        fail("out of memory");
    return memory;
}

static int map_at(uintptr_t address, size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    void *mapped = mmap((void *)address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return mapped != MAP_FAILED && mapped == (void *)address;
}

static void track(char *live, const char *before, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += BLOCK) {
        if (block_count == block_room)
            blocks = need(realloc(blocks, (block_room = 2 * block_room + 1024) * sizeof *blocks));
        blocks[block_count++] = (struct block){live + at, before ? before + at : NULL, {NULL, NULL}};
    }
}

/* A library declares its globals `extern`, as OBJECT_PREFIX and a number, so that the compiler treats them
   as the separate objects that they are. Here its table of their addresses is pointed into the input. */
static void bind_objects(void *handle)
{
    struct link_map *library;
    uintptr_t tables[DT_NUM] = {0};
    dlinfo(handle, RTLD_DI_LINKMAP, &library);
    for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM)
            tables[entry->d_tag] = entry->d_un.d_ptr;
    /* Some loaders leave these as offsets. */
    uintptr_t shift = tables[DT_SYMTAB] < library->l_addr ? library->l_addr : 0;
    const Elf64_Rela *relocations = (const Elf64_Rela *)(tables[DT_RELA] + shift);
    for (size_t at = 0; at < tables[DT_RELASZ] / sizeof *relocations; at++) {
        const Elf64_Sym *target = (const Elf64_Sym *)(tables[DT_SYMTAB] + shift) + ELF64_R_SYM(relocations[at].r_info);
        const char *name = (const char *)(tables[DT_STRTAB] + shift) + target->st_name;
        if (strncmp(name, OBJECT_PREFIX, strlen(OBJECT_PREFIX)))
            continue;
        size_t number = strtoul(name + strlen(OBJECT_PREFIX), NULL, 10);
        uintptr_t address = number < object_count ? objects[number] : OBJECTS + number * OBJECT_ROOM;
        *(uintptr_t *)(library->l_addr + relocations[at].r_offset) = address + (uintptr_t)relocations[at].r_addend;
    }
}

/* In a library of several variants, FILE#NUMBER means the function whose name ends in that number. */
static void *symbol(const char *library, const char *stem)
{
    char file[4096], name[64];
    const char *mark = strstr(library, ".so#");
    int length = mark && !strchr(mark, '/') ? (int)(mark - library) + 3 : (int)strlen(library);
    snprintf(file, sizeof file, "%.*s", length, library);
    snprintf(name, sizeof name, "%s%s", stem, library + length + !!library[length]);
    void *handle = dlopen(file, RTLD_LAZY), *found = handle ? dlsym(handle, name) : NULL;
    if (!found)
        fail(dlerror());
    bind_objects(handle);
    return found;
}

/* Generated inputs. The setup library calls these. */

uint32_t loopwright_random(void)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(random_state >> 32);
}

void loopwright_map(const void *start, unsigned long bytes)
{
    uintptr_t first = (uintptr_t)start / page * page;
    size_t length = ((uintptr_t)start + bytes + page) / page * page - first;
    if ((mapped_bytes += length) > SNAPSHOT_LIMIT)
        fail("the inputs would pass the limit on their size");
    if (!map_at(first, length))
        fail("the inputs' addresses are taken");
    track((char *)first, NULL, length);
}

/* Aligned as malloc aligns, staggered across cache sets, and with nothing mapped on either side. */
void *loopwright_allocate(unsigned long bytes)
{
    static uintptr_t next = HEAP, count;
    char *start = (char *)(next + 16 + count++ % 8 * 320);
    loopwright_map(start, bytes);
    next += (bytes + (2u << 20)) & ~((1ul << 20) - 1);
    return start;
}

static void generate(const char *library, char *words)
{
    static long numbers[4096];
    static double reals[4096];
    size_t count = 0;
    for (char *word = strtok(words, " \n"); word && count < 4096; word = strtok(NULL, " \n"))
        numbers[count] = strtol(word, NULL, 10), reals[count] = strtod(word, NULL), count++;
    loopwright_map((void *)ARGUMENTS, ARGUMENT_BYTES - 1);
    ((setup_point *)symbol(library, "loopwright_setup"))((char *)ARGUMENTS, numbers, reals);
    char *copy = need(malloc(block_count * BLOCK));
    for (size_t at = 0; at < block_count; at++)
        blocks[at].before = memcpy(copy + at * BLOCK, blocks[at].live, BLOCK);
}

/* Gives integers among the arguments other values. */
static void cut(char *arguments, const char *words)
{
    size_t offset, bytes;
    int64_t value;
    for (int used; sscanf(words, "%zu %zu %ld%n", &offset, &bytes, &value, &used) == 3; words += used) {
        if (bytes > 8 || offset > ARGUMENT_BYTES - 8)
            fail("there is no such argument");
        memcpy(arguments + offset, (char *)&value + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 8 - bytes : 0), bytes);
    }
}

static void load(const char *path, const char *words)
{
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status) || status.st_size < 16)
        fail("the snapshot cannot be read");
    size_t size = (size_t)status.st_size;
    const char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED || memcmp(data, MAGIC, 8) || ((const uint64_t *)data)[1] > size / 8 - 2)
        fail("this is not a version 1 snapshot");
    objects = (const uint64_t *)data + 2, object_count = ((const uint64_t *)data)[1];
    release_addresses();
    for (size_t at = 16 + 8 * object_count; at < size;) {
        const uint64_t *piece = (const uint64_t *)(data + at);
        if (size - at < 16 || piece[1] > size - at - 16 || piece[1] % BLOCK)
            fail("the snapshot is cut short");
        if (!map_at(piece[0], piece[1]))
            fail("the snapshot's addresses are taken");
        at += 16 + piece[1];
    }
    /* Tracking allocates, which must wait until every piece has its place. */
    for (size_t at = 16 + 8 * object_count; at < size;) {
        const uint64_t *piece = (const uint64_t *)(data + at);
        if (piece[0] == ARGUMENTS && piece[1] == ARGUMENT_BYTES)
            cut((char *)(piece + 2), words);
        track(memcpy((void *)piece[0], piece + 2, piece[1]), (const char *)(piece + 2), piece[1]);
        at += 16 + piece[1];
    }
}

/* What a ported nest says of its last run, such as its time on the device. */

static struct { const char *name; double value; } notes[128];
static size_t note_count;

void loopwright_note(const char *name, double value)
{
    size_t at = 0;
    while (at < note_count && strcmp(notes[at].name, name))
        at++;
    if (at < sizeof notes / sizeof *notes)
        notes[at].name = name, notes[at].value = value, note_count += at == note_count;
}

/* Running and comparing. */

static void set_alarm(double seconds)
{
    struct itimerval timer = {{0, 0}, {(time_t)seconds, (suseconds_t)(fmod(seconds, 1) * 1e6)}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static double between(const struct timespec *start, const struct timespec *end)
{
    return (double)(end->tv_sec - start->tv_sec) + (double)(end->tv_nsec - start->tv_nsec + 1) * 1e-9;
}

static struct { double seconds; struct timespec start, worked; long sleeps; } allowed;

static long count_sleeps(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) ? -1 : usage.ru_nvcsw;
}

static void allow(double seconds)
{
    allowed.seconds = seconds, allowed.sleeps = count_sleeps();
    clock_gettime(CLOCK_MONOTONIC, &allowed.start);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &allowed.worked);
    set_alarm(seconds);
}

/* A run that has never slept was off its core only for other work, and gets that time back, within reason. */
static void stop(int signal_number)
{
    struct timespec now, worked;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &worked);
    double left = fmin(allowed.seconds - between(&allowed.worked, &worked),
                       2 * allowed.seconds + LONGEST_WAIT - between(&allowed.start, &now));
    if (left < 1e-3 || count_sleeps() != allowed.sleeps)
        siglongjmp(stopped, signal_number);
    set_alarm(left);
}

static double waited; /* the part of the last run's time for which this thread was off its core */

static double run(entry_point *entry)
{
    struct timespec start, end, worked, worked_after;
    for (size_t at = 0; at < dirty_count; at++)
        memcpy(blocks[dirty[at]].live, blocks[dirty[at]].before, BLOCK);
    note_count = 0;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &worked);
    clock_gettime(CLOCK_MONOTONIC, &start);
    entry((char *)ARGUMENTS);
    clock_gettime(CLOCK_MONOTONIC, &end);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &worked_after);
    waited = fmax(between(&start, &end) - between(&worked, &worked_after), 0);
    return between(&start, &end);
}

static void remember(int build)
{
    dirty = need(realloc(dirty, block_count * sizeof *dirty));
    dirty_count = 0;
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        char *other = block->after[!build];
        if (memcmp(block->live, block->before, BLOCK)) {
            int same = other && !memcmp(block->live, other, BLOCK);
            block->after[build] = same ? other : memcpy(need(malloc(BLOCK)), block->live, BLOCK);
        }
        if (block->after[0] || block->after[1])
            dirty[dirty_count++] = (size_t)(block - blocks);
    }
}

static double number_at(const char *memory, char kind)
{
    union { float f; double d; uint8_t b; int16_t h; int32_t i; int64_t l; } value;
    memcpy(&value, memory, kind == 'b' ? 1 : kind == 'h' ? 2 : kind == 'f' || kind == 'i' ? 4 : 8);
    return kind == 'f' ? value.f : kind == 'd' ? value.d : kind == 'b' ? value.b : kind == 'h' ? value.h
        : kind == 'i' ? value.i : (double)value.l;
}

/* The largest difference in a block read as numbers of one kind, over its largest result.
   Two NaNs are alike, since C leaves their sign and payload open; any other difference counts. */
static double difference(const struct block *block, const char *wanted, char kind)
{
    size_t size = kind == 'b' ? 1 : kind == 'h' ? 2 : kind == 'f' || kind == 'i' ? 4 : 8;
    double worst = 0, scale = 1e-300;
    for (size_t at = 0; at < BLOCK; at += size) {
        int differs = memcmp(block->live + at, wanted + at, size) != 0;
        if (!differs && !memcmp(block->before + at, wanted + at, size))
            continue;
        double got = number_at(block->live + at, kind), right = number_at(wanted + at, kind);
        if (isfinite(right))
            scale = fmax(scale, fabs(right));
        if (differs && !(isnan(got) && isnan(right)))
            worst = isfinite(got - right) ? fmax(worst, fmax(fabs(got - right), 1e-305)) : INFINITY;
    }
    return worst ? fmax(worst / scale, 1e-300) : 0;
}

/* Memory has no types, so each block is read as whichever kind that the nest writes fits it best. */
static double compare(int build, const char *kinds)
{
    double worst = 0;
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        const char *wanted = block->after[build] ? block->after[build] : block->before;
        if (!memcmp(block->live, wanted, BLOCK))
            continue;
        double least = INFINITY;
        for (const char *kind = kinds; *kind && least > 0; kind++)
            least = fmin(least, difference(block, wanted, *kind));
        worst = fmax(worst, least);
        memcpy(block->live, block->before, BLOCK);
    }
    return worst;
}

/* load SNAPSHOT [OFFSET BYTES VALUE]...  the one on the command line, whose addresses were kept free
   generate LIBRARY NUMBER...
   expect LIBRARY BUILD                  keeps the outputs; answers the seconds
   check LIBRARY BUILD KINDS SECONDS     answers the seconds and the error, or "stopped"
   tilt LIBRARY BUILD KINDS SECONDS      the same, with every result rounded upward
   time LIBRARY REPEATS                  answers the mean seconds
   notes all                             answers the last run's, as NAME=VALUE... */
static void serve(int cpu, uint64_t seed)
{
    static char line[65536];
    char command[16], path[4096], kinds[16];
    int used, number;
    double limit;
    answers = need(fdopen(dup(1), "w"));
    dup2(2, 1);
    random_state = seed;
    if (cpu >= 0) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof one, &one);
    }
    signal(SIGALRM, stop);
    while (fgets(line, sizeof line, stdin) && sscanf(line, "%15s %4095s%n", command, path, &used) == 2) {
        if (!strcmp(command, "load")) {
            load(path, line + used);
        } else if (!strcmp(command, "generate")) {
            generate(path, line + used);
        } else if (!strcmp(command, "notes")) {
            for (size_t at = 0; at < note_count; at++)
                fprintf(answers, "%s=%.17g ", notes[at].name, notes[at].value);
        } else if (sscanf(line + used, "%d %15s %lf", &number, kinds, &limit) >= 1) {
            entry_point *entry = (entry_point *)symbol(path, "loopwright_entry");
            if (!strcmp(command, "expect")) {
                double seconds = run(entry);
                fprintf(answers, "%.9g %.9g", seconds, waited);
                remember(number);
            } else if (!strcmp(command, "time")) {
                double total = 0, waits = 0;
                for (int repeat = 0; repeat < number; repeat++, waits += waited)
                    total += run(entry);
                fprintf(answers, "%.9g %.9g", total / number, waits / number);
            } else if (sigsetjmp(stopped, 1)) {
                fesetround(FE_TONEAREST);
                for (struct block *block = blocks; block < blocks + block_count; block++)
                    memcpy(block->live, block->before, BLOCK);
                fprintf(answers, "stopped");
            } else {
                allow(limit);
                fesetround(strcmp(command, "tilt") ? FE_TONEAREST : FE_UPWARD);
                double seconds = run(entry);
                fesetround(FE_TONEAREST);
                set_alarm(0);
                fprintf(answers, "%.9g %.9g %.9g", seconds, waited, compare(number, kinds));
            }
        }
        fprintf(answers, "\n");
        fflush(answers);
    }
}

/* Recording. The nest runs here, and each page that it touches is fetched from the user's paused program. */

static int requests, replies, snapshot;
static uintptr_t their_stack;

static int transfer(int file, void *data, size_t bytes, int writing)
{
    for (ssize_t done; bytes; data = (char *)data + done, bytes -= (size_t)done)
        if ((done = writing ? write(file, data, bytes) : read(file, data, bytes)) <= 0)
            return 0;
    return 1;
}

static void save(uint64_t address, uint64_t bytes)
{
    uint64_t piece[2] = {address, bytes};
    if ((mapped_bytes += bytes) > SNAPSHOT_LIMIT)
        _exit(4);
    if (!transfer(snapshot, piece, sizeof piece, 1) || !transfer(snapshot, (void *)address, bytes, 1))
        _exit(5);
}

static int is_mapped(uintptr_t address)
{
    unsigned char resident;
    return !mincore((void *)address, page, &resident);
}

/* As much of it as is readable; answers whether any is. */
static int copy_over(uint64_t address, uint64_t bytes)
{
    uint64_t wanted[2] = {address, bytes}, got;
    if (!transfer(requests, wanted, sizeof wanted, 1) || !transfer(replies, &got, sizeof got, 0))
        _exit(6);
    if (!got)
        return 0;
    if (!map_at(address, got) || !transfer(replies, (void *)address, got, 0))
        _exit(6);
    save(address, got);
    return 1;
}

static void fetch(int signal_number, siginfo_t *fault, void *context)
{
    uint64_t address = (uintptr_t)fault->si_addr / page * page, bytes = page;
    (void)signal_number, (void)context;
    /* Reads ahead in a stream, but not on the stack, where the environment lies. */
    if (is_mapped(address - page) && address + page - their_stack > STACK_REACH)
        while (bytes < READ_AHEAD && !is_mapped(address + bytes))
            bytes += page;
    if (!copy_over(address, bytes))
        _exit(6);
}

/* Copies all of the program's data, for a nest that is too slow to run. It leaves out shared libraries, and the
   top of the stack, where the environment lies. Does nothing, and answers 0, if that is unknown or too much. */
static int fetch_all(void)
{
    static unsigned long ranges[4096][2];
    static char line[4500];
    char path[64], rights[8];
    unsigned long start, end, total = ARGUMENT_BYTES, stack_top = 0;
    size_t count = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", (int)getppid());
    FILE *file = fopen(path, "r");
    char *field = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    for (int number = 3; field && number <= 28; number++)
        field = strchr(field + 1, ' ');
    if (!field || !(stack_top = strtoul(field, NULL, 10)))
        return 0;
    snprintf(path, sizeof path, "/proc/%d/maps", (int)getppid());
    for (file = fopen(path, "r"); file && fgets(line, sizeof line, file);) {
        if (sscanf(line, "%lx-%lx %7s", &start, &end, rights) != 3 || rights[0] != 'r' || strstr(line, "[v")
            || strstr(line, ".so.") || strstr(line, " /dev/"))
            continue;
        if (start <= their_stack && their_stack < end)
            start = their_stack / page * page;
        if (start <= stack_top && stack_top < end)
            end = (stack_top / page + 1) * page;
        if (count == 4096 || (total += end - start) > SNAPSHOT_LIMIT)
            return 0;
        ranges[count][0] = start, ranges[count++][1] = end - start;
    }
    if (!count)
        return 0;
    release_addresses();
    for (size_t at = 0; at < count; at++)
        copy_over(ranges[at][0], ranges[at][1]);
    return 1;
}

/* A traced library takes its struct arguments as further objects, which lie in the arguments' own slots. */
static void add_argument_objects(const char *library, uint64_t *addresses)
{
    const unsigned long *offsets = symbol(library, "loopwright_offsets");
    for (size_t at = 1; at <= offsets[0]; at++)
        addresses[object_count++] = ARGUMENTS + offsets[at];
}

/* A nest may copy the padding of its own variables to its outputs. */
static __attribute__((noinline)) void clear_stack(void)
{
    char below[1 << 16];
    explicit_bzero(below, sizeof below);
}

static void run_traced(entry_point *entry)
{
    clear_stack();
    entry((char *)ARGUMENTS);
}

static void not_replayed(int signal_number)
{
    (void)signal_number;
    _exit(9);
}

/* Adds to the hash those of the bytes that have their bit set. */
static uint64_t hash_of_marked(uint64_t hash, const unsigned char *bytes, const unsigned char *marks, size_t count)
{
    for (size_t at = 0; at < count; at += 8)
        for (unsigned left = marks[at / 8]; left; left &= left - 1)
            hash = (hash ^ hash >> 29 ^ bytes[at + (size_t)__builtin_ctz(left)]) * 0x9e3779b97f4a7c15ul;
    return hash;
}

/* Leaves in the snapshot, whose pieces start at `first`, only the bytes that the traced library has read.
   Compilers leave some loads untraced, such as those of intrinsics. So the nest is run again on what is left,
   and must give every byte that it changed the same value. */
static void erase_unread(erase_point *erase, entry_point *entry, size_t first)
{
    size_t size = (size_t)lseek(snapshot, 0, SEEK_CUR);
    unsigned char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, snapshot, 0);
    unsigned char *changed = need(calloc(size / 8 + 1, 1));
    uint64_t *piece, whole = 1, erased = 1;
    if (data == MAP_FAILED)
        _exit(5);
    for (size_t at = first + 16; at < size; at += piece[1] + 16) {
        piece = (uint64_t *)(data + at) - 2;
        unsigned char *live = (unsigned char *)piece[0];
        for (size_t word = 0; word < piece[1]; word += 8)
            if (memcmp(live + word, data + at + word, 8))
                for (size_t byte = 0; byte < 8; byte++)
                    changed[(at + word) / 8] |= (unsigned char)((live[word + byte] != data[at + word + byte]) << byte);
        whole = hash_of_marked(whole, live, changed + at / 8, piece[1]);
        erase(piece[0], (char *)data + at, piece[1]);
        memcpy(live, data + at, piece[1]);
    }
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = not_replayed, .sa_flags = SA_ONSTACK}, NULL);
    run_traced(entry);
    for (size_t at = first + 16; at < size; at += piece[1] + 16) {
        piece = (uint64_t *)(data + at) - 2;
        erased = hash_of_marked(erased, (unsigned char *)piece[0], changed + at / 8, piece[1]);
    }
    if (erased != whole)
        not_replayed(0);
}

/* record REQUESTS REPLIES LIBRARY SNAPSHOT touched|all|read; the first two are file descriptors.
   The snapshot holds the pages that the nest touches, all of the program's data, or only the bytes that it reads. */
static void record(char **words)
{
    static uint64_t header[2 + 4096 + ARGUMENT_BYTES / 64];
    static char path[4200], spare_stack[1 << 16];
    uint64_t argument_bytes;
    requests = atoi(words[0]), replies = atoi(words[1]);
    /* Where this process has memory too, a read would not fault. */
    if (addresses_taken || !map_at(ARGUMENTS, ARGUMENT_BYTES))
        _exit(8);
#ifdef M_MMAP_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 0); /* the heap may lie next to the program's data, and must not grow over it */
#endif
    if (!transfer(replies, &their_stack, 8, 0) || !transfer(replies, &header[1], 8, 0) || header[1] > 4096
        || !transfer(replies, header + 2, 8 * header[1], 0) || !transfer(replies, &argument_bytes, 8, 0)
        || argument_bytes > ARGUMENT_BYTES || !transfer(replies, (void *)ARGUMENTS, argument_bytes, 0))
        _exit(7);
    snprintf(path, sizeof path, "%s.part", words[3]);
    snapshot = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    memcpy(header, MAGIC, 8);
    transfer(snapshot, header, 16 + 8 * header[1], 1);
    save(ARGUMENTS, ARGUMENT_BYTES);
    objects = header + 2, object_count = header[1];
    if (!strcmp(words[4], "all") && fetch_all())
        _exit(rename(path, words[3]) != 0);
    erase_point *erase = NULL;
    if (!strcmp(words[4], "read")) {
        erase = (erase_point *)symbol(words[2], "loopwright_erase_unread");
        add_argument_objects(words[2], header + 2);
    }
    entry_point *entry = (entry_point *)symbol(words[2], "loopwright_entry");
    release_addresses();
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = fetch, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    run_traced(entry);
    if (erase)
        erase_unread(erase, entry, 16 + 8 * header[1]);
    _exit(rename(path, words[3]) != 0);
}

/* Before the start: making room for the program's memory. */

static void want_parents_addresses(void)
{
    char path[64], text[4096], range[40];
    size_t used = 0;
    unsigned long start, end;
    snprintf(path, sizeof path, "/proc/%d/maps", (int)getppid());
    int maps = open(path, O_RDONLY), kernels = 0, before = 0;
    for (ssize_t got; (got = read(maps, text, sizeof text)) > 0;)
        for (const char *at = text; at < text + got; before = *at++) {
            kernels |= before == '[' && *at == 'v'; /* such as [vdso] */
            if (*at != '\n') {
                if (used < sizeof range - 1)
                    range[used++] = *at;
                continue;
            }
            range[used] = 0;
            if (!kernels && sscanf(range, "%lx-%lx", &start, &end) == 2)
                want_addresses(start, end - start);
            used = 0, kernels = 0;
        }
    close(maps);
}

/* It is load() that says what is wrong with a snapshot. */
static void want_snapshots_addresses(const char *path)
{
    uint64_t pair[2];
    int file = open(path, O_RDONLY);
    if (read(file, pair, 16) == 16 && pair[1] < SNAPSHOT_LIMIT)
        for (off_t at = (off_t)(16 + 8 * pair[1]); pread(file, pair, 16, at) == 16 && pair[1] <= SNAPSHOT_LIMIT;
             at += (off_t)(16 + pair[1]))
            want_addresses(pair[0], pair[1]);
    close(file);
}

static void make_room(int count, char **words, char **environment)
{
    if (count == 7 && !strcmp(words[1], "record"))
        want_parents_addresses();
    else if (count == 5 && !strcmp(words[1], "serve"))
        want_snapshots_addresses(words[4]);
    else
        return;
    reserve_addresses(count, words, environment);
}

/* This runs before the constructors of libraries: a process that has started MPI could not start again. */
static void (*const before_libraries)(int, char **, char **) __attribute__((section(".preinit_array"), used)) = make_room;

int main(int count, char **words)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    page = (size_t)sysconf(_SC_PAGESIZE);
    if (count == 7 && !strcmp(words[1], "record"))
        record(words + 2);
    if (count < 4 || count > 5 || strcmp(words[1], "serve"))
        fail("usage: harness serve CPU SEED [SNAPSHOT]");
    serve(atoi(words[2]), strtoull(words[3], NULL, 10));
    return 0;
}
