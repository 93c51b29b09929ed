/* Part of lw_mpi.c: dealing a step's iterations to the ranks, and joining their parts of its reductions. */

#define CLOSE_BYTES 64 /* elements that are this close together travel with their gaps */
#define SLICES 64      /* how often MPI is given a turn while a rank works on the middle of its block */

struct step {
    const struct lw_mpi_step *given;
    struct plan *plans; /* one for each array */
    int described;      /* the plans are for the following */
    long first, count, *values;
    int alone; /* rank 0 runs all of it */
    int exact; /* no gap counts as written */
};

struct part {
    void *start;
    struct run range;
};

struct lw_mpi {
    struct team team;
    void *const *given; /* the caller's arrays, on rank 0 */
    int array_count, step_count, failed;
    unsigned long gapped; /* the results of which a rank may send back elements that it has not assigned */
    struct array *arrays;
    struct step *steps, *step;
    int described_rank; /* whose touches are being listed, or -1 in a survey */
    struct requests open;
    struct part *parts;
    int chunk;               /* the next of this rank's blocks */
    struct run middle, rest; /* with overlap, what it has left of the middle, and of what follows that */
    struct run ahead;        /* and what comes before the middle */
    long slice;
};

/* In a set of arrays. Those that share a bit are treated alike. */
static unsigned long array_bit(int number)
{
    return 1UL << (size_t)number % (CHAR_BIT * sizeof(unsigned long));
}

void lw_mpi_touch(struct lw_mpi *lw, int number, enum lw_mpi_use use, long start, int axes, const long *shape)
{
    struct array *array = &lw->arrays[number];
    struct axis room[axes + 1];
    struct lattice lattice;
    if (!make_lattice(&lattice, room, start, axes, shape))
        return;
    int writes = use != LW_MPI_READS && use != LW_MPI_SUMS;
    long close = writes && lw->step->exact ? 0 : CLOSE_BYTES / (long)array->size;
    int filled = simplify(&lattice, close, use == LW_MPI_READS);
    if (lw->described_rank < 0) {
        if (writes && array->role == LW_MPI_RESULT && (filled || use == LW_MPI_MAY_WRITE))
            lw->gapped |= array_bit(number);
        struct run run = {most(lattice.start, array->whole.from), least(lattice.end, array->whole.to)};
        if (use == LW_MPI_SUMS || run.from >= run.to)
            return;
        if (array->window.from < array->window.to)
            run = (struct run){least(run.from, array->window.from), most(run.to, array->window.to)};
        array->window = run;
        return;
    }
    if (lw->team.size == 1 && use != LW_MPI_SUMS)
        return;
    struct plan *plan = &lw->step->plans[number];
    /* What is sent back without surely having been written must be fetched first. */
    int fetched = filled || use != LW_MPI_WRITES;
    if (use == LW_MPI_SUMS)
        add_lattice(&plan->summed, &lattice, lattice.depth, lattice.start, array->whole);
    else if (fetched)
        add_lattice(&plan->needs[lw->described_rank], &lattice, lattice.depth, lattice.start, array->whole);
    if (writes)
        add_lattice(&plan->writes[lw->described_rank], &lattice, lattice.depth, lattice.start, array->whole);
}

static long iterations(const struct step *step, long first, long last)
{
    long span = step->given->stride > 0 ? last - first : first - last;
    return span < 0 ? 0 : span / labs(step->given->stride) + 1;
}

/* Iterations, numbered from 0. */
static struct run block(const struct step *step, int ranks, int rank, int chunk)
{
    if (step->given->where != LW_MPI_BLOCKS || step->alone) {
        int runs = !chunk && (!rank || step->given->where == LW_MPI_EVERY_RANK);
        return (struct run){0, runs ? step->count : 0};
    }
    long lead = step->count * step->given->lead / (100L * ranks + step->given->lead);
    long blocks = (long)ranks * step->given->chunks, each = (step->count - lead) / blocks;
    long extra = (step->count - lead) % blocks;
    /* Every other round is dealt backwards, which evens out work that grows steadily, as in a triangle. */
    long at = (long)chunk * ranks + (chunk % 2 ? ranks - 1 - rank : rank);
    return (struct run){at ? lead + at * each + least(at, extra) : 0, lead + (at + 1) * each + least(at + 1, extra)};
}

static struct run middle(const struct step *step, const struct team *team)
{
    struct run own = block(step, team->size, team->rank, 0);
    long margin = (own.to - own.from + 15) / 16;
    if (!step->given->overlap || step->given->chunks > 1 || step->alone)
        return (struct run){0, 0};
    return (struct run){own.from + (own.from > 0) * margin, own.to - (own.to < step->count) * margin};
}

static void list_touches(struct lw_mpi *lw, struct step *step, int as, struct run run, const long *values)
{
    long stride = step->given->stride;
    lw->step = step, lw->described_rank = as;
    if (run.from < run.to)
        step->given->touches(lw, step->first + run.from * stride, step->first + (run.to - 1) * stride, values);
}

void lw_mpi_survey(struct lw_mpi *lw, int number, long first, long last, const long *values)
{
    struct step *step = &lw->steps[number];
    step->first = first, step->count = iterations(step, first, last);
    for (int chunk = 0; lw->team.rank && chunk < step->given->chunks; chunk++)
        list_touches(lw, step, -1, block(step, lw->team.size, lw->team.rank, chunk), values);
}

/* Gives 0 where two ranks may write one element, so that neither could be trusted with it afterwards. */
static int describe(struct lw_mpi *lw, struct step *step)
{
    int ranks = lw->team.size, apart = 1;
    for (int at = 0; at < lw->array_count; at++)
        forget_plan(&step->plans[at], ranks);
    for (int rank = 0; rank < ranks; rank++)
        for (int chunk = 0; chunk < step->given->chunks; chunk++)
            list_touches(lw, step, rank, block(step, ranks, rank, chunk), step->values);
    list_touches(lw, step, ranks, middle(step, &lw->team), step->values);
    for (struct plan *plan = step->plans; plan < step->plans + lw->array_count; plan++) {
        for (int rank = 0; rank <= ranks; rank++)
            tidy(&plan->needs[rank]), tidy(&plan->writes[rank]);
        tidy(&plan->summed);
        if (plan->summed.count) {
            become(&plan->needs[0], either(&plan->needs[0], &plan->summed));
            become(&plan->writes[0], either(&plan->writes[0], &plan->summed));
        }
        apart = apart && !writers_meet(plan, ranks);
    }
    return apart;
}

static void start_parts(struct lw_mpi *lw, const struct step *step)
{
    for (int at = 0; at < step->given->sum_count; at++) {
        const struct lw_mpi_sum *sum = &step->given->sums[at];
        const struct set *summed = &step->plans[sum->array].summed;
        struct part *part = &lw->parts[at];
        part->range = (struct run){0, 1};
        if (summed->count)
            part->range = (struct run){summed->runs[0].from, summed->runs[summed->count - 1].to};
        size_t size = lw->arrays[sum->array].size, bytes = (size_t)(part->range.to - part->range.from) * size;
        char *start = part->start = memcpy(need(malloc(bytes)), sum->identity, size);
        for (size_t done = size; done < bytes; done *= 2)
            memcpy(start + done, start, bytes - done < done ? bytes - done : done);
    }
}

void *lw_mpi_part(struct lw_mpi *lw, int number)
{
    const struct lw_mpi_sum *sum = &lw->step->given->sums[number];
    const struct part *part = &lw->parts[number];
    return address(part->start, sum->single ? 0 : -part->range.from, lw->arrays[sum->array].size);
}

static const struct lw_mpi_sum *joining; /* MPI passes an operation nothing of the caller's */

static void join(void *part, void *into, int *count, MPI_Datatype *type)
{
    (void)type;
    joining->join(into, part, *count);
}

/* MPI's own operations would not do: a signed part must wrap around, and `min` must treat NaN as C did. */
static void reduce(const struct team *team, const struct lw_mpi_sum *sum, const struct part *part, size_t size)
{
    long count = part->range.to - part->range.from, piece = LW_MPI_PIECE / (long)size;
    MPI_Datatype type;
    MPI_Op operation;
    MPI_Request request;
    joining = sum;
    CHECK(MPI_Type_contiguous((int)size, MPI_BYTE, &type));
    CHECK(MPI_Type_commit(&type));
    CHECK(MPI_Op_create(join, 0, &operation));
    for (long at = 0; at < count; at += piece) {
        void *own = address(part->start, at, size);
        CHECK(MPI_Ireduce(team->rank ? own : MPI_IN_PLACE, team->rank ? NULL : own, (int)least(piece, count - at),
                          type, operation, 0, team->ranks, &request));
        await(&request);
    }
    CHECK(MPI_Op_free(&operation));
    CHECK(MPI_Type_free(&type));
}

static void join_parts(struct lw_mpi *lw, const struct step *step)
{
    for (int at = 0; at < step->given->sum_count; at++) {
        const struct lw_mpi_sum *sum = &step->given->sums[at];
        const struct array *array = &lw->arrays[sum->array];
        const struct set *summed = &step->plans[sum->array].summed;
        const struct part *part = &lw->parts[at];
        if (lw->team.size > 1)
            reduce(&lw->team, sum, part, array->size);
        for (size_t run = 0; !lw->team.rank && run < summed->count; run++) {
            for (long element = summed->runs[run].from; element < summed->runs[run].to; element++) {
                /* Even adding zero would change a gap that looks like a signalling NaN. */
                const void *total = address(part->start, element - part->range.from, array->size);
                if (memcmp(total, sum->identity, array->size))
                    sum->join(address(array->origin, element, array->size), total, 1);
            }
        }
        free(part->start);
    }
}

void lw_mpi_begin(struct lw_mpi *lw, int number, long first, long last, const long *values)
{
    struct step *step = &lw->steps[number];
    size_t bytes = (size_t)step->given->value_count * sizeof *values;
    long count = iterations(step, first, last);
    if (!step->described || step->first != first || step->count != count
        || (bytes && memcmp(step->values, values, bytes))) {
        if (bytes)
            memcpy(step->values, values, bytes);
        step->first = first, step->count = count, step->described = 1;
        step->exact = 0, step->alone = lw->team.size == 1;
        while ((lw->team.size > 1 || step->given->sum_count) && !describe(lw, step))
            step->alone = step->exact, step->exact = 1;
    }
    int clear = 1;
    for (int at = 0; lw->team.size > 1 && at < lw->array_count; at++) {
        follow(&step->plans[at], &lw->arrays[at], &lw->team, &lw->open);
        clear &= step->plans[at].clear;
    }
    lw->step = step, lw->chunk = 0;
    lw->middle = lw->ahead = lw->rest = (struct run){0, 0};
    struct run own = block(step, lw->team.size, lw->team.rank, 0), inner = middle(step, &lw->team);
    if (clear && lw->open.count && inner.from < inner.to) {
        lw->middle = inner, lw->slice = (inner.to - inner.from) / SLICES + 1, lw->chunk = 1;
        lw->ahead = (struct run){own.from, inner.from}, lw->rest = (struct run){inner.to, own.to};
    }
    start_parts(lw, step);
}

static struct run take(struct run *from, long count)
{
    struct run taken = {from->from, from->from + least(count, from->to - from->from)};
    from->from = taken.to;
    return taken;
}

int lw_mpi_next(struct lw_mpi *lw, long *first, long *last)
{
    const struct step *step = lw->step;
    struct run run = take(&lw->middle, all_complete(&lw->open) ? LONG_MAX : lw->slice);
    if (run.from == run.to) {
        await_all(&lw->open);
        run = take(lw->ahead.from < lw->ahead.to ? &lw->ahead : &lw->rest, LONG_MAX);
    }
    while (run.from == run.to && lw->chunk < step->given->chunks)
        run = block(step, lw->team.size, lw->team.rank, lw->chunk++);
    if (run.from == run.to) {
        join_parts(lw, step);
        return 0;
    }
    *first = step->first + run.from * step->given->stride;
    *last = step->first + (run.to - 1) * step->given->stride;
    return 1;
}
