/* Calls a whole function on made-up arguments, through the `lw_call` that is generated for it.
 *
 *   check SEED...          prints a checksum for each seed, or "fails" where the call crashes or hangs
 *   time NAME=VALUE...     prints the seconds of the fastest call; the name `*` stands for all others
 *   (no arguments)         makes one call, with the sizes in LW_SIZES
 */
#undef _GNU_SOURCE
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef LW_SIZES
#define LW_SIZES "*=8"
#endif
enum { LW_WATCHED = 256, LW_ROWS = 1024 };

void lw_call(void);

static struct { const unsigned char *start; size_t bytes; } lw_watched[LW_WATCHED];
static int lw_count, lw_repeats, lw_checking;
static size_t lw_bytes = 16 << 20;
static uint64_t lw_state = 1, lw_seed;
static char **lw_sizes;
static double lw_began, lw_best = 1e9, lw_spent;

static unsigned lw_random(void) {
    lw_state = lw_state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(lw_state >> 33);
}

/* Some seeds give 0 and 1, where loops do not run, and sizes beyond a chunk. */
long lw_size(const char *name) {
    long others = 8;
    if (lw_checking && lw_seed % 4 == 3) return lw_seed < 8 ? (long)lw_seed / 4 : (long)(lw_random() % 3);
    if (lw_checking) return 2 + lw_random() % (lw_seed % 4 ? 12 : 90);
    for (char **size = lw_sizes; *size; size++) {
        size_t length = strcspn(*size, "=");
        if (length == strlen(name) && !strncmp(*size, name, length)) return atol(*size + length + 1);
        if (**size == '*') others = atol(*size + 2);
    }
    return others;
}

double lw_real(void) { return 0.1 + (lw_random() % 1000) / 1000.0; }

void lw_watch(const void *start, unsigned long bytes) {
    if (lw_count == LW_WATCHED) abort();
    lw_watched[lw_count].start = start;
    lw_watched[lw_count++].bytes = bytes;
}

/* Integers are small and never 0, since they may be subscripts or divisors. */
void lw_fill(void *start, unsigned long bytes, int real, int size) {
    for (size_t at = 0; size && at < bytes / size; at++) {
        if (real && size == 4) ((float *)start)[at] = (float)lw_real();
        else if (real && size == 8) ((double *)start)[at] = lw_real();
        else if (size == 1) ((uint8_t *)start)[at] = (uint8_t)(1 + lw_random() % 255);
        else if (size == 2) ((int16_t *)start)[at] = (int16_t)(1 + lw_random() % 100);
        else if (size == 4) ((int32_t *)start)[at] = (int32_t)(1 + lw_random() % 100);
        else if (size == 8) ((int64_t *)start)[at] = 1 + lw_random() % 100;
    }
}

/* In a check, buffers lie far apart and at the same addresses each time, so that stored pointers compare too. */
void *lw_buffer(int real, int size) {
    void *wanted = lw_checking ? (void *)(uintptr_t)((64ull + lw_count) << 30) : NULL;
    char *start = mmap(wanted, lw_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || (wanted && start != wanted)) abort();
    lw_fill(start, lw_bytes, real, size);
    lw_watch(start, lw_bytes);
    return start + 4096;
}

void *lw_rows(int real, int size) {
    char **rows = lw_buffer(0, 0), *first = lw_buffer(real, size);
    for (int row = 0; row < LW_ROWS - 4; row++) rows[row] = first + row * (lw_bytes / LW_ROWS);
    return rows;
}

/* True for as long as there is another call to make. */
int lw_again(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = clock.tv_sec + 1e-9 * clock.tv_nsec, took = lw_began ? now - lw_began : 0;
    if (took && took < lw_best) lw_best = took;
    lw_spent += took;
    lw_began = now;
    return lw_repeats-- > 0 && lw_spent < 0.1;
}

static void lw_check(const char *seed) {
    uint64_t sum = 0;
    lw_checking = lw_repeats = 1;
    lw_bytes = 1 << 20;
    lw_state = lw_seed = strtoull(seed, NULL, 10);
    alarm(2);
    lw_call();
    for (int each = 0; each < lw_count; each++)
        for (size_t at = 0; at < lw_watched[each].bytes; at++)
            sum = (sum ^ lw_watched[each].start[at]) * 1099511628211u + 1;
    printf("%s %016llx\n", seed, (unsigned long long)sum);
}

int main(int count, char **words) {
    static char *sizes[] = {LW_SIZES, NULL};
    if (count > 1 && !strcmp(words[1], "check")) {
        for (int at = 2, status; at < count; at++) {
            fflush(stdout);
            pid_t child = fork();
            if (!child) return lw_check(words[at]), 0;
            if (child < 0 || waitpid(child, &status, 0) < 0) return 1;
            if (status) printf("%s fails\n", words[at]);
        }
        return 0;
    }
    lw_sizes = count > 1 ? words + 2 : sizes;
    lw_repeats = count > 1 ? 12 : 1;
    lw_call();
    printf("%.9f\n", lw_best);
    return 0;
}
