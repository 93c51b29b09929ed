/* Part of lw_mpi.c: sets of an array's elements, as sorted runs. */

struct run {
    long from, to; /* `to` is just past it */
};

struct set {
    struct run *runs;
    size_t count, room;
    int untidy; /* its runs may be out of order, until `tidy` */
};

static long least(long a, long b)
{
    return a < b ? a : b;
}

static long most(long a, long b)
{
    return a > b ? a : b;
}

static void empty(struct set *set)
{
    free(set->runs);
    *set = (struct set){NULL, 0, 0, 0};
}

static int by_start(const void *a, const void *b)
{
    long first = ((const struct run *)a)->from, second = ((const struct run *)b)->from;
    return (first > second) - (first < second);
}

static void tidy(struct set *set)
{
    size_t kept = 0;
    if (!set->untidy)
        return;
    qsort(set->runs, set->count, sizeof *set->runs, by_start);
    for (size_t at = 1; at < set->count; at++) {
        if (set->runs[at].from <= set->runs[kept].to)
            set->runs[kept].to = most(set->runs[kept].to, set->runs[at].to);
        else
            set->runs[++kept] = set->runs[at];
    }
    set->count = kept + 1, set->untidy = 0;
}

static void add(struct set *set, long from, long to)
{
    if (from >= to)
        return;
    if (set->count == set->room) {
        tidy(set);
        if (2 * set->count >= set->room)
            set->runs = need(realloc(set->runs, (set->room = 2 * set->room + 4) * sizeof *set->runs));
    }
    struct run *last = set->count ? &set->runs[set->count - 1] : NULL;
    if (last && last->from <= from && from <= last->to) {
        last->to = most(last->to, to);
        return;
    }
    set->untidy |= last && from < last->from;
    set->runs[set->count++] = (struct run){from, to};
}

static int same(const struct set *a, const struct set *b)
{
    return a->count == b->count && (!a->count || !memcmp(a->runs, b->runs, a->count * sizeof *a->runs));
}

static struct set either(const struct set *a, const struct set *b)
{
    struct set found = {NULL, 0, 0, 0};
    for (size_t i = 0, j = 0; i < a->count || j < b->count;) {
        int first = j == b->count || (i < a->count && a->runs[i].from < b->runs[j].from);
        struct run run = first ? a->runs[i++] : b->runs[j++];
        add(&found, run.from, run.to);
    }
    return found;
}

static struct set both(const struct set *a, const struct set *b)
{
    struct set found = {NULL, 0, 0, 0};
    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        add(&found, most(a->runs[i].from, b->runs[j].from), least(a->runs[i].to, b->runs[j].to));
        if (a->runs[i].to < b->runs[j].to)
            i++;
        else
            j++;
    }
    return found;
}

static struct set without(const struct set *a, const struct set *b)
{
    struct set found = {NULL, 0, 0, 0};
    for (size_t i = 0, j = 0; i < a->count; i++) {
        long from = a->runs[i].from, to = a->runs[i].to;
        for (; j < b->count && b->runs[j].from < to; j++) {
            add(&found, from, b->runs[j].from);
            from = most(from, b->runs[j].to);
            if (b->runs[j].to > to)
                break;
        }
        add(&found, from, to);
    }
    return found;
}

static void become(struct set *set, struct set other)
{
    empty(set);
    *set = other;
}

static int meet(const struct set *a, const struct set *b)
{
    struct set common = both(a, b);
    int found = common.count != 0;
    empty(&common);
    return found;
}

/* A run of `length` elements, repeated along each axis. Strides are positive, and the least comes first. */
struct axis {
    long count, stride;
};

struct lattice {
    long start, length, end;
    int depth;
    struct axis *axes;
};

/* `axes` has room for `depth`. Gives 0 where there are no elements. */
static int make_lattice(struct lattice *lattice, struct axis *axes, long start, int depth, const long *shape)
{
    *lattice = (struct lattice){start, 1, start + 1, 0, axes};
    for (int at = 0; at < depth; at++)
        if (shape[2 * at] <= 0)
            return 0;
    for (; depth--; shape += 2) {
        struct axis axis = {shape[0], labs(shape[1])};
        if (axis.count == 1 || !axis.stride)
            continue;
        *(shape[1] < 0 ? &lattice->start : &lattice->end) += (axis.count - 1) * shape[1];
        int at = lattice->depth++;
        for (; at && axes[at - 1].stride > axis.stride; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return 1;
}

/* Joins axes that continue each other. A gap costs more to skip than to send if it is in a stride of at most
   `close` elements, or, with `thin`, beside a run that is far longer. Gives whether any gap was taken in. */
static int simplify(struct lattice *lattice, long close, int thin)
{
    int kept = 0, filled = 0;
    for (int at = 0; at < lattice->depth; at++) {
        struct axis axis = lattice->axes[at], *before = kept ? &lattice->axes[kept - 1] : NULL;
        long gap = axis.stride - lattice->length;
        int slight = (axis.stride <= close && axis.count >= 64) || (thin && gap <= lattice->length / 16);
        if (!before && (gap <= 0 || slight)) {
            lattice->length += (axis.count - 1) * axis.stride;
            filled |= gap > 0;
        } else if (before && axis.stride % before->stride == 0 && axis.stride / before->stride <= before->count) {
            before->count += (axis.count - 1) * (axis.stride / before->stride);
        } else {
            lattice->axes[kept++] = axis;
        }
    }
    lattice->depth = kept;
    return filled;
}

/* Only what lies `within`: an access under a condition is described as if it always happened. */
static void add_lattice(struct set *set, const struct lattice *lattice, int depth, long start, struct run within)
{
    if (!depth) {
        add(set, most(start, within.from), least(start + lattice->length, within.to));
        return;
    }
    struct axis axis = lattice->axes[depth - 1];
    for (long at = 0; at < axis.count && start + at * axis.stride < within.to; at++)
        add_lattice(set, lattice, depth - 1, start + at * axis.stride, within);
}
