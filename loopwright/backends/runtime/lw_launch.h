/* What an entry point needs, whether its device is reached through OpenCL or CUDA. */
#ifndef LW_LAUNCH_H
#define LW_LAUNCH_H

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

/* What a nest does with an array. LW_KEPT: it may leave some elements as they are. */
enum { LW_READ = 1, LW_WRITTEN = 2, LW_KEPT = 4 };
enum { LW_FAILED = 2 };

static inline double lw_size(double value) { return value < 0 ? -value : value; }
static inline long lw_larger(long a, long b) { return a > b ? a : b; }
/* A buffer that is read as vectors ends on a whole one. */
static inline size_t lw_padded(size_t bytes) { return (bytes + 15) / 16 * 16; }
static inline long lw_blocks(long iterations, long each) { return (iterations + each - 1) / each; }

#endif
