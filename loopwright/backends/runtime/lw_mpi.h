/* The runtime of loops that are ported to MPI.
 *
 * Rank 0 runs the program and owns its data. The other ranks serve its calls: they never enter `main`, and
 * leave when it exits. A program need not include this file unless it uses MPI itself.
 */
#ifndef LW_MPI_H
#define LW_MPI_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef MPI_VERSION
/* For a program that starts MPI itself: include <mpi.h> first, and build lw_mpi.c with -DLW_MPI_MANUAL.
 *
 * All ranks of `ranks` call lw_mpi_attach. On their rank 0 it returns 1 at once, and that rank's ported loops
 * then run on all of them. On the others it returns 0, once rank 0 has called lw_mpi_detach. At any other time
 * a ported loop runs on the rank that calls it. */
int lw_mpi_attach(MPI_Comm ranks);
void lw_mpi_detach(void);
#endif

/* The rest is for generated code. A kernel is a series of steps, through which all ranks go together. */

struct lw_mpi; /* one call of a kernel, on one rank */

enum lw_mpi_role { LW_MPI_INPUT, LW_MPI_RESULT, LW_MPI_LOCAL };

struct lw_mpi_array {
    long low, high; /* its first and last elements */
    size_t size;    /* of one */
    enum lw_mpi_role role;
};

/* A reduction. Each rank updates a part of its own, which starts as `identity`. */
struct lw_mpi_sum {
    int array;
    int single; /* the part is one element, with the index 0; otherwise it is indexed like the array */
    const void *identity;
    void (*join)(void *into, const void *part, long count);
};

enum lw_mpi_where { LW_MPI_BLOCKS, LW_MPI_FIRST_RANK, LW_MPI_EVERY_RANK };

struct lw_mpi_step {
    enum lw_mpi_where where;
    /* Calls lw_mpi_touch for all that the iterations from `first` to `last` may touch. */
    void (*touches)(struct lw_mpi *lw, long first, long last, const long *values);
    int value_count;
    int stride;  /* of its loop's counter */
    int chunks;  /* blocks for each rank, dealt in turn */
    int overlap; /* a rank may work on the middle of its block while messages travel */
    int lead;    /* rank 0, which waits for no inputs, takes this many per cent more than the others */
    int sum_count;
    const struct lw_mpi_sum *sums;
};

/* What a step WRITES or UPDATES it surely assigns; what it UPDATES it reads first. */
enum lw_mpi_use { LW_MPI_READS, LW_MPI_WRITES, LW_MPI_UPDATES, LW_MPI_MAY_WRITE, LW_MPI_SUMS };

/* The elements start + i * stride + ..., for i from 0 to count - 1, with a count and a stride for each axis. */
void lw_mpi_touch(struct lw_mpi *lw, int array, enum lw_mpi_use use, long start, int axes, const long *shape);

/* Runs `kernel` on all ranks, each with a copy of the arguments. Gives 0, or 2 where it has changed nothing. */
int lw_mpi_call(void (*kernel)(struct lw_mpi *, const void *), const void *arguments, size_t bytes,
                void *const *arrays);

/* A kernel opens its call, surveys each step to learn how much memory this rank needs, and allocates that. */
void lw_mpi_open(struct lw_mpi *lw, int array_count, const struct lw_mpi_array *arrays, int step_count,
                 const struct lw_mpi_step *steps);
void lw_mpi_survey(struct lw_mpi *lw, int step, long first, long last, const long *values);
int lw_mpi_allocate(struct lw_mpi *lw); /* 0 on every rank if it fails on any */
void *lw_mpi_array(struct lw_mpi *lw, int array); /* where its element 0 would be */

/* A step starts to fetch what each rank lacks. Then lw_mpi_next gives this rank's iterations, until it gives 0. */
void lw_mpi_begin(struct lw_mpi *lw, int step, long first, long last, const long *values);
int lw_mpi_next(struct lw_mpi *lw, long *first, long *last);
void *lw_mpi_part(struct lw_mpi *lw, int sum);

#ifdef __cplusplus
}
#endif
#endif
