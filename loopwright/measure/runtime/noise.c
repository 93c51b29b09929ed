/* Prints the seconds that the same work takes, again and again. It uses arithmetic and the caches. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

#define LENGTH (1 << 18)
#define SAMPLES 41

static volatile float data[LENGTH];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(void)
{
    for (int sample = -1; sample < SAMPLES; sample++) {
        double start = now();
        for (int pass = 0; pass < 16; pass++)
            for (int at = 0; at < LENGTH; at++)
                data[at] = data[at] * 0.5f + 1.0f;
        if (sample >= 0) /* the first touches the pages */
            printf("%.9g\n", now() - start);
    }
    return 0;
}
