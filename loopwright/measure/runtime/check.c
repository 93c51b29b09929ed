/* Runs a ported nest and its original on the same random input, compares all their memory, and times both.
 *
 * check NAME timed|simulated|awkward TOLERANCE KINDS SEED SIZES NUMBERS
 */
#define main harness_main
#include "harness.c"
#undef main

static entry_point *entry_of(const char *name, const char *build)
{
    char path[512];
    snprintf(path, sizeof path, "./check/%s_%s.so", name, build);
    return (entry_point *)symbol(path, "loopwright_entry");
}

static double noted(const char *name)
{
    for (size_t at = 0; at < note_count; at++)
        if (!strcmp(notes[at].name, name))
            return notes[at].value;
    return 0;
}

/* The least of up to nine runs each, in turns. */
static void race(entry_point *original, entry_point *ported, double *seconds, double *kernel)
{
    double spent = 0;
    for (int round = 0; round < 9 && spent < 2; round++) {
        double before = run(original), after = ported ? run(ported) : seconds[1];
        if (!round || before < seconds[0])
            seconds[0] = before;
        if (ported && after < seconds[1])
            seconds[1] = after, *kernel = noted("kernel_seconds");
        spent += before + after;
    }
}

int main(int count, char **words)
{
    char inputs[512];
    if (count != 8)
        fail("run it with `make check`");
    const char *name = words[1], *role = words[2];
    double tolerance = atof(words[3]), seconds[2];
    page = (size_t)sysconf(_SC_PAGESIZE);
    random_state = strtoull(words[5], NULL, 10);
    snprintf(inputs, sizeof inputs, "./check/%s_inputs.so", name);
    generate(inputs, words[7]);
    run(entry_of(name, "exact"));
    remember(0);
    seconds[1] = run(entry_of(name, "ported"));
    double error = compare(0, words[4]), kernel = noted("kernel_seconds");
    double cycles = noted("cycles"), modelled = noted("device_seconds");
    int ran = noted("ran") != 0, awkward = !strcmp(role, "awkward");

    printf("%s, %s: ", name, words[6]);
    if (!(error <= tolerance)) {
        printf("DIFFERS from the original by %.3g of the largest result; %g is allowed\n", error, tolerance);
        return 1;
    }
    if (!ran) {
        printf("%s\n", awkward ? "left to the original" : "NOT RUN: the call was left to the original");
        return !awkward;
    }
    if (error)
        printf("agrees within %.2g (%g is allowed)\n", error, tolerance);
    else
        printf("agrees exactly\n");
    if (awkward)
        return 0;
    /* The machine that checks a folder may have a device that the one which wrote it lacked, or the reverse. */
    int timed = !noted("emulated") && (kernel || !strcmp(role, "timed"));
    race(entry_of(name, "original"), timed ? entry_of(name, "ported") : NULL, seconds, &kernel);
    printf("    original %.4g ms, measured\n", 1e3 * seconds[0]);
    if (timed)
        printf("    ported   %.4g ms, measured: %.2fx\n", 1e3 * seconds[1], seconds[0] / seconds[1]);
    else if (modelled)
        printf("    ported   %.4g ms, from %.0f simulated cycles\n", 1e3 * modelled, cycles);
    else if (cycles)
        printf("    ported   %.0f cycles, simulated; no clock is known\n", cycles);
    else
        printf("    ported   %.4g ms, simulated on this processor, which says nothing of the device\n", 1e3 * seconds[1]);
    if (timed && kernel)
        printf("    of which %.4g ms in kernels, without transfers\n", 1e3 * kernel);
    return 0;
}
