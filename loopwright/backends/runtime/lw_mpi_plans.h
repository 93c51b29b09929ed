/* Part of lw_mpi.c: who must send what to whom.
 *
 * Every rank knows which elements of an array each rank holds up to date. Before a step, a rank is sent what it
 * needs and does not hold, by a rank that does. After it, only its writer holds an element that was written. That
 * one rule scatters inputs, swaps halos, broadcasts a pivot row, transposes, and gathers results.
 */

struct team {
    MPI_Comm ranks;
    int rank, size;
    unsigned long machine; /* a hash of the name of this rank's */
};

/* A set for each rank. Some rank holds every element. It never changes, so that plans can share it. */
struct holdings {
    int users;
    struct set held[];
};

struct array {
    struct run whole, window; /* the second is what this rank has memory for */
    size_t size;
    enum lw_mpi_role role;
    void *origin, *own;
    struct holdings *holdings;
};

/* What one step does to one array. A time step soon meets the same holdings again, and then reuses its messages. */
struct plan {
    struct set *needs, *writes; /* for each rank, and then for the middle of this rank's block */
    struct set summed;
    struct holdings *before, *after;
    struct messages messages;
    int clear; /* the messages have nothing to do with that middle */
};

static struct holdings *new_holdings(int ranks)
{
    struct holdings *made = need(calloc(1, sizeof *made + (size_t)ranks * sizeof(struct set)));
    made->users = 1;
    return made;
}

static void hold(struct holdings **place, struct holdings *other, int ranks)
{
    struct holdings *old = *place;
    if ((*place = other))
        other->users++;
    if (old && !--old->users) {
        for (int rank = 0; rank < ranks; rank++)
            empty(&old->held[rank]);
        free(old);
    }
}

static int same_holdings(const struct holdings *a, const struct holdings *b, int ranks)
{
    for (int rank = 0; a != b && rank < ranks; rank++)
        if (!a || !same(&a->held[rank], &b->held[rank]))
            return 0;
    return 1;
}

static void forget_plan(struct plan *plan, int ranks)
{
    for (int rank = 0; rank <= ranks; rank++)
        empty(&plan->needs[rank]), empty(&plan->writes[rank]);
    empty(&plan->summed);
    hold(&plan->before, NULL, ranks), hold(&plan->after, NULL, ranks);
    forget_messages(&plan->messages);
}

/* The rank that holds what all the others lack alike, or -1. */
static int broadcaster(const struct set *lacks, const struct holdings *holdings, int ranks)
{
    int root = 0;
    while (root < ranks && lacks[root].count)
        root++;
    if (ranks < 3 || root == ranks || !lacks[!root].count)
        return -1;
    for (int rank = 0; rank < ranks; rank++)
        if (rank != root && !same(&lacks[rank], &lacks[!root]))
            return -1;
    struct set rest = without(&lacks[!root], &holdings->held[root]);
    root = rest.count ? -1 : root;
    empty(&rest);
    return root;
}

static void plan_transfer(struct plan *plan, const struct array *array, const struct team *team,
                          enum direction direction, int peer, const struct set *set)
{
    int arrives = direction == RECEIVE || (direction == BROADCAST && peer != team->rank);
    add_messages(&plan->messages, direction, peer, set, array->origin, array->size);
    if (meet(set, &plan->writes[team->size]) || (arrives && meet(set, &plan->needs[team->size])))
        plan->clear = 0;
}

static void plan_messages(struct plan *plan, const struct array *array, const struct team *team)
{
    const struct set *held = array->holdings->held;
    struct set *lacks = need(calloc((size_t)team->size, sizeof *lacks));
    forget_messages(&plan->messages);
    plan->clear = 1;
    for (int rank = 0; rank < team->size; rank++)
        lacks[rank] = without(&plan->needs[rank], &held[rank]);
    int root = broadcaster(lacks, array->holdings, team->size);
    if (root >= 0)
        plan_transfer(plan, array, team, BROADCAST, root, &lacks[!root]);
    for (int to = 0; to < team->size; to++) {
        /* An element comes from the first rank that holds it. */
        int sources = root >= 0 ? 0 : to == team->rank ? team->size : team->rank + 1;
        for (int from = 0; from < sources && lacks[to].count; from++) {
            struct set part = both(&lacks[to], &held[from]);
            if (to == team->rank)
                plan_transfer(plan, array, team, RECEIVE, from, &part);
            else if (from == team->rank)
                plan_transfer(plan, array, team, SEND, to, &part);
            if (part.count)
                become(&lacks[to], without(&lacks[to], &part));
            empty(&part);
        }
        empty(&lacks[to]);
    }
    free(lacks);
}

static struct holdings *holdings_after(const struct plan *plan, const struct holdings *before, int ranks)
{
    struct holdings *after = new_holdings(ranks);
    struct set written = {NULL, 0, 0, 0};
    for (int rank = 0; rank < ranks; rank++)
        become(&written, either(&written, &plan->writes[rank]));
    for (int rank = 0; rank < ranks; rank++) {
        struct set *held = &after->held[rank];
        *held = either(&before->held[rank], &plan->needs[rank]);
        if (written.count) {
            become(held, without(held, &written));
            become(held, either(held, &plan->writes[rank]));
        }
    }
    empty(&written);
    return after;
}

/* Starts the array's messages, and records what each rank will hold once the step has run. */
static void follow(struct plan *plan, struct array *array, const struct team *team, struct requests *open)
{
    size_t touched = 0;
    for (int rank = 0; rank < team->size; rank++)
        touched += plan->needs[rank].count + plan->writes[rank].count;
    if (!touched) {
        plan->clear = 1;
        return;
    }
    if (!same_holdings(plan->before, array->holdings, team->size)) {
        plan_messages(plan, array, team);
        hold(&plan->after, NULL, team->size);
        plan->after = holdings_after(plan, array->holdings, team->size);
    }
    hold(&plan->before, array->holdings, team->size);
    hold(&array->holdings, plan->after, team->size);
    post(&plan->messages, team->ranks, open);
}

static int writers_meet(const struct plan *plan, int ranks)
{
    struct set written = {NULL, 0, 0, 0};
    int found = 0;
    for (int rank = 0; rank < ranks && !found; rank++) {
        found = meet(&written, &plan->writes[rank]);
        become(&written, either(&written, &plan->writes[rank]));
    }
    empty(&written);
    return found;
}
