/* Keeps what a port's run-time library says of its last call, for the benchmarks to read. */
#include <string.h>

enum { MOST = 16 };
static char names[MOST][32];
static double values[MOST];

static int place(const char *name)
{
    int at = 0;
    while (at < MOST - 1 && names[at][0] && strcmp(names[at], name))
        at++;
    strncpy(names[at], name, sizeof *names - 1);
    return at;
}

void loopwright_note(const char *name, double value) { values[place(name)] = value; }
double noted(const char *name) { return values[place(name)]; }
