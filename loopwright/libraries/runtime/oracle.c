/* Calls functions of shared objects on the inputs in a file, and writes back what they left.
 *
 * A question is a line: OBJECT SYMBOL NUMBER ROWS, two places that are shared, the number of places
 * (parameters, then the result), and the bytes of each.
 * The file `calls` holds each place's rows in turn. The answer is `ok`, `missing`, or `overrun PLACE`.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A tuned function may read a little beyond an array. What it finds there is NaN, in case it uses that. */
enum { PLACES = 40, MARGIN = 4096, FENCE = 1 << 20, UNUSED = 0xff };

void lw_invoke(int number, void *function, void **places);

static int shared[2]; /* the first of these places is given the memory of the second */

static int untouched(const unsigned char *margin) {
    return margin[0] == UNUSED && !memcmp(margin, margin + 1, MARGIN - 1);
}

static int answer(void *function, int number, long rows, const long *bytes, int count) {
    unsigned char *regions[PLACES], *data[PLACES];
    void *places[PLACES] = {0}, *passed[PLACES];
    long total = 0;
    int file = open("calls", O_RDWR), overrun = -1;
    for (int at = 0; at < count; at++) total += rows * bytes[at];
    unsigned char *all = malloc(total + 1);
    if (file < 0 || !all || pread(file, all, total, 0) != total) exit(70);
    for (int at = 0; at < count; at++) {
        data[at] = at ? data[at - 1] + rows * bytes[at - 1] : all;
        regions[at] = mmap(NULL, bytes[at] + 2 * FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        unsigned char *start = regions[at] + FENCE / 2;
        if (regions[at] == MAP_FAILED || mprotect(start, bytes[at] + 2 * MARGIN, PROT_READ | PROT_WRITE)) exit(70);
        memset(start, UNUSED, bytes[at] + 2 * MARGIN);
        places[at] = start + MARGIN;
    }
    for (long row = 0; row < rows && overrun < 0; row++) {
        for (int at = 0; at < count; at++) memcpy(places[at], data[at] + row * bytes[at], bytes[at]);
        memcpy(passed, places, sizeof places);
        passed[shared[0]] = places[shared[1]];
        lw_invoke(number, function, passed);
        for (int at = 0; at < count; at++) {
            unsigned char *place = places[at];
            memcpy(data[at] + row * bytes[at], place, bytes[at]);
            if (!untouched(place - MARGIN) || !untouched(place + bytes[at])) overrun = at;
        }
    }
    if (pwrite(file, all, total, 0) != total) exit(70);
    for (int at = 0; at < count; at++) munmap(regions[at], bytes[at] + 2 * FENCE);
    close(file);
    free(all);
    return overrun;
}

int main(void) {
    FILE *questions = fdopen(dup(0), "r"), *answers = fdopen(dup(1), "w");
    char object[256], symbol[256];
    long rows, bytes[PLACES];
    int number, count, nothing = open("/dev/null", O_RDWR);
    dup2(nothing, 0);
    dup2(nothing, 1); /* a library may complain there of an argument */
    const char *form = "%255s %255s %d %ld %d %d %d";
    while (fscanf(questions, form, object, symbol, &number, &rows, shared, shared + 1, &count) == 7) {
        for (int at = 0; at < count; at++)
            if (at >= PLACES || fscanf(questions, "%ld", bytes + at) != 1) return 70;
        void *handle = dlopen(object, RTLD_NOW | RTLD_LOCAL), *function = handle ? dlsym(handle, symbol) : NULL;
        int overrun = function ? answer(function, number, rows, bytes, count) : -1;
        if (!function) fprintf(answers, "missing %s\n", handle ? "" : dlerror());
        else if (overrun >= 0) fprintf(answers, "overrun %d\n", overrun);
        else fprintf(answers, "ok\n");
        fflush(answers);
    }
    _exit(0);
}
