/* Runs a compiled testbench under vvp, the simulator of Icarus Verilog. */
#ifndef LW_SIMULATOR_H
#define LW_SIMULATOR_H

struct lw_array {
    const void *first;
    void *written; /* the same, or null where the module only reads it */
    long count;    /* 0 ends a list */
    int size;      /* of an element */
};

static inline double lw_magnitude(double value)
{
    return value < 0 ? -value : value;
}

/* Returns 0; or 2, after a line on stderr, with the arrays as they were. `limit` is in cycles. */
int lw_simulate(const char *const *program, double limit, double clock_mhz, const unsigned long *scalars,
                int scalar_count, const struct lw_array *arrays);

#endif
