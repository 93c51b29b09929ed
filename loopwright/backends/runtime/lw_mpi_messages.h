/* Part of lw_mpi.c: moving a set of elements between ranks. */

/* MPI counts in `int`, so a longer transfer is cut into messages of this many bytes. */
#ifndef LW_MPI_PIECE
#define LW_MPI_PIECE (1L << 28)
#endif
#define PIECE_RUNS (1 << 16)

enum direction { SEND, RECEIVE, BROADCAST };

struct message {
    enum direction direction;
    int peer; /* the root of a broadcast */
    void *start;
    int count;
    MPI_Datatype type;
};

struct messages {
    struct message *each;
    size_t count, room;
};

struct requests {
    MPI_Request *each;
    size_t done, count, room;
};

/* An element may lie before the memory that this rank has, so this is not pointer arithmetic. */
static void *address(const void *origin, long element, size_t size)
{
    return (void *)((uintptr_t)origin + (uintptr_t)element * size);
}

/* Strided where the runs are regular, as the rows of a block of columns are. */
static MPI_Datatype layout(int count, const int *lengths, const MPI_Aint *offsets)
{
    MPI_Datatype type;
    int regular = 1;
    for (int at = 1; at < count; at++)
        regular &= lengths[at] == lengths[0] && offsets[at] - offsets[at - 1] == offsets[1];
    if (regular)
        CHECK(MPI_Type_create_hvector(count, lengths[0], offsets[1], MPI_BYTE, &type));
    else
        CHECK(MPI_Type_create_hindexed(count, lengths, offsets, MPI_BYTE, &type));
    CHECK(MPI_Type_commit(&type));
    return type;
}

/* Both ends cut the same set in the same way, and post its messages in the same order. */
static void add_messages(struct messages *list, enum direction direction, int peer, const struct set *set,
                         const void *origin, size_t size)
{
    if (!set->count)
        return;
    size_t room = set->count < PIECE_RUNS ? set->count : PIECE_RUNS;
    int *lengths = need(malloc(room * sizeof *lengths));
    MPI_Aint *offsets = need(malloc(room * sizeof *offsets));
    long from = set->runs[0].from;
    for (size_t at = 0; at < set->count;) {
        long start = from, left = LW_MPI_PIECE / (long)size;
        int count = 0;
        for (; at < set->count && left && count < PIECE_RUNS; count++) {
            long taken = least(left, set->runs[at].to - from);
            lengths[count] = (int)(taken * (long)size), offsets[count] = (from - start) * (long)size;
            left -= taken, from += taken;
            if (from == set->runs[at].to && ++at < set->count)
                from = set->runs[at].from;
        }
        if (list->count == list->room)
            list->each = need(realloc(list->each, (list->room = 2 * list->room + 4) * sizeof *list->each));
        struct message message = {direction, peer, address(origin, start, size), lengths[0], MPI_BYTE};
        if (count > 1)
            message.count = 1, message.type = layout(count, lengths, offsets);
        list->each[list->count++] = message;
    }
    free(lengths);
    free(offsets);
}

static void forget_messages(struct messages *list)
{
    for (size_t at = 0; at < list->count; at++)
        if (list->each[at].type != MPI_BYTE)
            CHECK(MPI_Type_free(&list->each[at].type));
    free(list->each);
    *list = (struct messages){NULL, 0, 0};
}

static void post(const struct messages *list, MPI_Comm ranks, struct requests *open)
{
    for (size_t at = 0; at < list->count; at++) {
        const struct message *m = &list->each[at];
        if (open->count == open->room)
            open->each = need(realloc(open->each, (open->room = 2 * open->room + 8) * sizeof *open->each));
        MPI_Request *request = &open->each[open->count++];
        if (m->direction == SEND)
            CHECK(MPI_Isend(m->start, m->count, m->type, m->peer, 0, ranks, request));
        else if (m->direction == RECEIVE)
            CHECK(MPI_Irecv(m->start, m->count, m->type, m->peer, 0, ranks, request));
        else
            CHECK(MPI_Ibcast(m->start, m->count, m->type, m->peer, ranks, request));
    }
}

static int complete(MPI_Request *request)
{
    int done;
    CHECK(MPI_Test(request, &done, MPI_STATUS_IGNORE));
    return done;
}

/* MPI_Wait would keep the core from the very rank that it waits for, where ranks outnumber cores. */
static void await(MPI_Request *request)
{
    for (unsigned tries = 1; !complete(request); tries++)
        if (tries % 32 == 0)
            sched_yield();
}

static int all_complete(struct requests *open)
{
    while (open->done < open->count && complete(&open->each[open->done]))
        open->done++;
    return open->done == open->count;
}

static void await_all(struct requests *open)
{
    while (open->done < open->count)
        await(&open->each[open->done++]);
    open->done = open->count = 0;
}
