#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#include "lw_simulator.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROGRAM, INPUT, OUTPUT, FILES, PATH_BYTES = 4096, FAILED = 2 };

extern char **environ;
#ifdef LOOPWRIGHT_CHECK
void loopwright_note(const char *name, double value);
#endif

static int fail(const char *why, const char *detail)
{
    fprintf(stderr, "simulation failed: %s%.*s\n", why, (int)strcspn(detail, "\n"), detail);
    return FAILED;
}

static FILE *temporary(char *path)
{
    const char *folder = getenv("TMPDIR");
    snprintf(path, PATH_BYTES, "%s/lw_simulation_XXXXXX", folder && *folder ? folder : "/tmp");
    int descriptor = mkstemp(path);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w+");
    if (descriptor >= 0 && !file)
        unlink(path), close(descriptor);
    return file;
}

/* Where an element's bytes lie within an unsigned long of the same value. */
static char *low_bytes(unsigned long *word, int size)
{
    return (char *)word + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? (int)sizeof *word - size : 0);
}

static void send_array(FILE *input, const struct lw_array *array)
{
    fprintf(input, "%lx\n", (unsigned long)array->count);
    for (long at = 0; at < array->count; at++) {
        unsigned long word = 0;
        memcpy(low_bytes(&word, array->size), (const char *)array->first + at * array->size, array->size);
        fprintf(input, "%lx\n", word);
    }
}

static int run(char *program, FILE *input, FILE *output)
{
    char name[] = "vvp", option[] = "-n", *words[] = {name, option, program, NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return fail("cannot start vvp: ", strerror(error));
    posix_spawn_file_actions_adddup2(&actions, fileno(input), 0);
    posix_spawn_file_actions_adddup2(&actions, fileno(output), 1);
    error = posix_spawnp(&child, name, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return fail("cannot start vvp: ", strerror(error));
    /* Its output says whether it finished, even where the program has chosen to ignore its children. */
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    return 0;
}

static int receive_word(FILE *output, unsigned long *word)
{
    char line[256], *end;
    if (!fgets(line, sizeof line, output))
        return fail("vvp stopped early", "");
    *word = strtoul(line, &end, 16);
    return end > line && *end == '\n' ? 0 : fail("", line + strspn(line, "! "));
}

/* Stores only the elements that differ from what was sent: another thread may have written the others since.
   Without `keep`, it only checks that all is there. */
static int receive(FILE *input, FILE *output, int scalar_count, const struct lw_array *array, unsigned long *cycles,
                   int keep)
{
    unsigned long sent, word;
    rewind(input), rewind(output);
    for (int at = 0; at <= scalar_count; at++) /* the limit, and the scalars */
        if (receive_word(input, &sent))
            return FAILED;
    if (receive_word(output, cycles))
        return FAILED;
    for (; array->count; array++) {
        if (receive_word(input, &sent)) /* its length */
            return FAILED;
        for (long at = 0; at < array->count; at++) {
            if (receive_word(input, &sent) || (array->written && receive_word(output, &word)))
                return FAILED;
            if (keep && array->written && word != sent)
                memcpy((char *)array->written + at * array->size, low_bytes(&word, array->size), array->size);
        }
    }
    return 0;
}

/* Weak, so that the ports of several files can be linked into one program. */
__attribute__((weak)) int lw_simulate(const char *const *program, double limit, double clock_mhz,
                                      const unsigned long *scalars, int scalar_count,
                                      const struct lw_array *arrays)
{
    char paths[FILES][PATH_BYTES];
    FILE *files[FILES];
    unsigned long cycles = 0;
    int opened = 0, status = 0;
    while (opened < FILES && (files[opened] = temporary(paths[opened])))
        opened++;
    if (opened < FILES)
        status = fail("cannot make a temporary file: ", strerror(errno));
    if (!status) {
        for (; *program; program++)
            fputs(*program, files[PROGRAM]);
        fprintf(files[INPUT], "%lx\n", (unsigned long)(limit < 1e18 ? limit : 1e18));
        for (int at = 0; at < scalar_count; at++)
            fprintf(files[INPUT], "%lx\n", scalars[at]);
        for (const struct lw_array *array = arrays; array->count; array++)
            send_array(files[INPUT], array);
        if (fflush(files[PROGRAM]) || fflush(files[INPUT]) || lseek(fileno(files[INPUT]), 0, SEEK_SET))
            status = fail("cannot write a temporary file: ", strerror(errno));
    }
    if (!status)
        status = run(paths[PROGRAM], files[INPUT], files[OUTPUT]);
    for (int keep = 0; !status && keep < 2; keep++)
        status = receive(files[INPUT], files[OUTPUT], scalar_count, arrays, &cycles, keep);
    while (opened--)
        unlink(paths[opened]), fclose(files[opened]);
#ifdef LOOPWRIGHT_CHECK
    loopwright_note("cycles", (double)cycles);
    loopwright_note("device_seconds", clock_mhz > 0 ? (double)cycles / (1e6 * clock_mhz) : 0);
#else
    (void)clock_mhz;
#endif
    return status;
}
