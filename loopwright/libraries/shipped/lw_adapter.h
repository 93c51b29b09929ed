/* What adapters share. An adapter takes the caller's own memory, and copies it to a device and back in each call.
 * It is for one thread at a time. A device that fails ends the program, with a line on stderr. */
#ifndef LW_ADAPTER_H
#define LW_ADAPTER_H
#include <stdio.h>
#include <stdlib.h>

#ifndef LW_ADAPTER
#define LW_ADAPTER static inline
#endif

/* All these libraries answer 0 for success. */
#define LW_MUST(call) lw_must((int)(call), #call)
static inline void lw_must(int status, const char *call) {
    if (status) {
        fprintf(stderr, "%s failed with status %d\n", call, status);
        abort();
    }
}

/* From the first element of a matrix to its last. */
static inline size_t lw_span(int rows, int columns, int stride) { return (size_t)(rows - 1) * stride + columns; }
#endif
