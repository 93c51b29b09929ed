/* Part of lw_mpi.c: one call of a kernel on one rank, from its memory to its results. */

/* A serving rank keeps its memory for the next call, since fresh pages cost more than filling them does. */
static struct window {
    void *start;
    size_t bytes;
} *windows;
static int window_count;

static void *window(int number, size_t bytes)
{
    if (number >= window_count) {
        windows = need(realloc(windows, ((size_t)number + 1) * sizeof *windows));
        while (window_count <= number)
            windows[window_count++] = (struct window){NULL, 0};
    }
    struct window *kept = &windows[number];
#ifdef __SANITIZE_ADDRESS__
    int fits = kept->bytes == bytes;
#else
    int fits = bytes <= kept->bytes && kept->bytes / 4 <= bytes + (1 << 22);
#endif
    if (!kept->start || !fits) {
        free(kept->start);
        *kept = (struct window){malloc(bytes + !bytes), bytes};
    }
    return kept->start;
}

static void free_windows(void)
{
    while (window_count)
        free(windows[--window_count].start);
}

static struct plan *new_plans(int count, int ranks)
{
    struct plan *plans = need(calloc((size_t)count + 1, sizeof *plans));
    for (int at = 0; at < count; at++) {
        plans[at].needs = need(calloc(2 * ((size_t)ranks + 1), sizeof(struct set)));
        plans[at].writes = plans[at].needs + ranks + 1;
    }
    return plans;
}

static void free_plans(struct plan *plans, int count, int ranks)
{
    for (int at = 0; at < count; at++) {
        forget_plan(&plans[at], ranks);
        free(plans[at].needs);
    }
    free(plans);
}

void lw_mpi_open(struct lw_mpi *lw, int array_count, const struct lw_mpi_array *arrays, int step_count,
                 const struct lw_mpi_step *steps)
{
    lw->array_count = array_count, lw->step_count = step_count;
    lw->arrays = need(calloc((size_t)array_count + 1, sizeof *lw->arrays));
    lw->parts = need(calloc((size_t)array_count + 1, sizeof *lw->parts));
    lw->steps = need(calloc((size_t)step_count, sizeof *lw->steps));
    for (int at = 0; at < array_count; at++) {
        struct array *array = &lw->arrays[at];
        array->whole = (struct run){arrays[at].low, arrays[at].high + 1};
        array->size = arrays[at].size, array->role = arrays[at].role;
        array->holdings = new_holdings(lw->team.size);
        add(&array->holdings->held[0], array->whole.from, array->whole.to);
    }
    for (int at = 0; at < step_count; at++) {
        lw->steps[at].given = &steps[at];
        lw->steps[at].plans = new_plans(array_count, lw->team.size);
        lw->steps[at].values = need(calloc((size_t)steps[at].value_count + 1, sizeof(long)));
    }
}

/* What each rank tells the others at the start of a call. */
struct report {
    unsigned long machine, gapped;
    int core, failed;
};

static int share_core(const struct report *a, const struct report *b)
{
    return a->machine == b->machine && a->core == b->core && a->core >= 0;
}

/* Linux may wake a rank on the core of another, and leave both there for seconds while a core is idle. So the
   later rank moves to a core that it is allowed and no rank has. It is not bound there. */
static void leave_shared_core(const struct report *reports, const struct team *team)
{
    const struct report *own = &reports[team->rank];
    cpu_set_t allowed, spare, one;
    int ahead = 0, crowded = 0; /* the ranks that move before this one, and whether it must */
    for (int rank = 1; rank <= team->rank; rank++) {
        ahead += crowded, crowded = 0;
        for (int other = 0; other < rank && reports[rank].machine == own->machine; other++)
            crowded |= share_core(&reports[rank], &reports[other]);
    }
    if (!crowded || sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    spare = allowed;
    for (int rank = 0; rank < team->size; rank++)
        if (reports[rank].machine == own->machine && reports[rank].core >= 0)
            CPU_CLR(reports[rank].core, &spare);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &spare) && !ahead--) {
            CPU_ZERO(&one);
            CPU_SET(core, &one);
            if (!sched_setaffinity(0, sizeof one, &one))
                sched_setaffinity(0, sizeof allowed, &allowed);
        }
    }
}

/* Afterwards each rank knows whether any has failed, and which results have gaps on any. */
static void compare_reports(struct lw_mpi *lw)
{
    const struct team *team = &lw->team;
    struct report own = {team->machine, lw->gapped, sched_getcpu(), lw->failed};
    struct report *reports = need(malloc((size_t)team->size * sizeof own));
    MPI_Request request;
    CHECK(MPI_Iallgather(&own, (int)sizeof own, MPI_BYTE, reports, (int)sizeof own, MPI_BYTE, team->ranks, &request));
    await(&request);
    for (int rank = 0; rank < team->size; rank++)
        lw->failed |= reports[rank].failed, lw->gapped |= reports[rank].gapped;
    leave_shared_core(reports, team);
    free(reports);
}

static int has_gaps(const struct lw_mpi *lw, int number)
{
    return lw->arrays[number].role == LW_MPI_RESULT && (lw->gapped & array_bit(number));
}

/* Other threads may own the gaps in a result, so no message may land on the caller's array. Rank 0 works in a
   copy instead, which is followed by the old values. Gives 0 where there is no memory for those. */
static int work_in_copy(struct array *array)
{
    size_t bytes = (size_t)(array->whole.to - array->whole.from) * array->size;
    if (!(array->own = malloc(2 * bytes)))
        return 0;
    memcpy(array->own, address(array->origin, array->whole.from, array->size), bytes);
    memcpy((char *)array->own + bytes, array->own, bytes);
    array->origin = address(array->own, -array->whole.from, array->size);
    return 1;
}

static inline void store_differing(char *to, const char *values, size_t bytes, size_t size)
{
    for (size_t at = 0; at < bytes; at += size)
        if (memcmp(values + at, values + bytes + at, size))
            memcpy(to + at, values + at, size);
}

/* From rank 0's copy to the caller's array. With a constant size, compilers compare without a call. */
static void store_changes(const struct array *array, void *given)
{
    size_t bytes = (size_t)(array->whole.to - array->whole.from) * array->size;
    char *to = address(given, array->whole.from, array->size);
    switch (array->size) {
    case 1: store_differing(to, array->own, bytes, 1); break;
    case 2: store_differing(to, array->own, bytes, 2); break;
    case 4: store_differing(to, array->own, bytes, 4); break;
    default: store_differing(to, array->own, bytes, 8);
    }
}

int lw_mpi_allocate(struct lw_mpi *lw)
{
    for (int at = 0; at < lw->array_count; at++) {
        struct array *array = &lw->arrays[at];
        if (lw->team.rank) {
            void *start = window(at, (size_t)(array->window.to - array->window.from) * array->size);
            array->origin = address(start, -array->window.from, array->size);
            lw->failed |= !start;
        } else if (array->role == LW_MPI_LOCAL) {
            lw->failed |= !(array->origin = array->own = calloc((size_t)array->whole.to, array->size));
        } else {
            array->origin = lw->given[at];
        }
    }
    if (lw->team.size > 1)
        compare_reports(lw);
    if (lw->gapped && !lw->failed) {
        for (int at = 0; !lw->team.rank && at < lw->array_count; at++)
            lw->failed |= has_gaps(lw, at) && !work_in_copy(&lw->arrays[at]);
        compare_reports(lw);
    }
    if (lw->failed && !lw->team.rank)
        fprintf(stderr, "lw_mpi: a rank has no memory for its share of a loop's arrays\n");
    return !lw->failed;
}

void *lw_mpi_array(struct lw_mpi *lw, int array)
{
    return lw->arrays[array].origin;
}

/* In the end rank 0 needs all of every result. It lacks just what another rank was the last to write. */
static void gather(struct lw_mpi *lw)
{
    struct plan *plans = new_plans(lw->array_count, lw->team.size);
    for (int at = 0; at < lw->array_count; at++) {
        if (lw->arrays[at].role == LW_MPI_RESULT) {
            add(&plans[at].needs[0], lw->arrays[at].whole.from, lw->arrays[at].whole.to);
            plan_messages(&plans[at], &lw->arrays[at], &lw->team);
            post(&plans[at].messages, lw->team.ranks, &lw->open);
        }
    }
    await_all(&lw->open);
    free_plans(plans, lw->array_count, lw->team.size);
}

typedef void kernel_function(struct lw_mpi *, const void *);

/* Gives whether it ran. */
static int run_kernel(struct team team, kernel_function *kernel, const void *arguments, void *const *arrays)
{
    struct lw_mpi lw = {.team = team, .given = arrays};
    kernel(&lw, arguments);
    if (!lw.failed && team.size > 1)
        gather(&lw);
    for (int at = 0; at < lw.step_count; at++) {
        free_plans(lw.steps[at].plans, lw.array_count, team.size);
        free(lw.steps[at].values);
    }
    for (int at = 0; at < lw.array_count; at++) {
        if (!team.rank && !lw.failed && has_gaps(&lw, at))
            store_changes(&lw.arrays[at], arrays[at]);
        hold(&lw.arrays[at].holdings, NULL, team.size);
        free(lw.arrays[at].own);
    }
    free(lw.steps), free(lw.arrays), free(lw.parts), free(lw.open.each);
    return !lw.failed;
}
