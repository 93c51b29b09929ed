/* The runtime of loops that are ported to MPI; see lw_mpi.h. Link one copy, however many loops are ported.
 *
 * This part starts the ranks, and passes each of rank 0's calls to the others.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <fenv.h>
#include <limits.h>
#include <link.h>
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#ifdef LW_MPI_PRELOADED
#include <sys/prctl.h>
#endif

#include "lw_mpi.h"

/* Rank 0 works in the caller's own arrays, and MPI cannot go on after an error, so there is no way back. */
static __attribute__((noreturn)) void stop(const char *what, const char *why)
{
    int started = 0;
    fprintf(stderr, "lw_mpi: %s: %s\n", what, why);
    /* MPICH's launcher drops what it has not yet read from the pipe when a rank aborts. */
    for (int unread, naps = 0; naps < 200 && !ioctl(2, FIONREAD, &unread) && unread > 0; naps++)
        nanosleep(&(struct timespec){0, 10000000}, NULL);
    if (MPI_Initialized(&started) == MPI_SUCCESS && started)
        MPI_Abort(MPI_COMM_WORLD, 3);
    _exit(3);
}

static void check(int status, const char *call)
{
    char name[32], why[MPI_MAX_ERROR_STRING];
    int length, kind;
    if (status == MPI_SUCCESS)
        return;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(call, "("), call);
    int known = MPI_Error_class(status, &kind) == MPI_SUCCESS && MPI_Error_string(kind, why, &length) == MPI_SUCCESS;
    stop(name, known ? why : "it failed");
}

#define CHECK(call) check(call, #call)

static void *need(void *memory)
{
    if (!memory)
        stop("malloc", "out of memory");
    return memory;
}

#include "lw_mpi_sets.h"
#include "lw_mpi_messages.h"
#include "lw_mpi_plans.h"
#include "lw_mpi_steps.h"
#include "lw_mpi_calls.h"

static struct team team;
static pid_t leader; /* rank 0's process, while others serve it; a child that it forks has no ranks */
static char busy;    /* one of its threads is using them */

/* Addresses differ between ranks, so a kernel is named by its library and its place in that. */
struct order {
    uintptr_t kernel;             /* 0 tells the ranks to leave */
    size_t argument_bytes, bytes; /* of what follows: the arguments, and then the library's path */
    fenv_t rounding;
};

struct library {
    uintptr_t inside, base;
    const char *path; /* empty for the program itself */
};

/* The one that has `inside`, or the program where that is 0. */
static int find_library(struct dl_phdr_info *each, size_t size, void *wanted)
{
    struct library *library = wanted;
    int found = !library->inside;
    (void)size;
    for (const ElfW(Phdr) *part = each->dlpi_phdr; part < each->dlpi_phdr + each->dlpi_phnum; part++)
        found |= part->p_type == PT_LOAD && library->inside - each->dlpi_addr - part->p_vaddr < part->p_memsz;
    library->base = each->dlpi_addr, library->path = each->dlpi_name;
    return found;
}

/* Rank 0 may have loaded a library that this rank has not. */
static uintptr_t library_base(const char *path)
{
    struct library program = {0, 0, ""};
    struct link_map *library;
    if (!*path) {
        dl_iterate_phdr(find_library, &program);
        return program.base;
    }
    void *handle = dlopen(path, RTLD_LAZY);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &library))
        stop("dlopen", dlerror());
    return library->l_addr;
}

static void broadcast(void *data, size_t bytes)
{
    MPI_Request request;
    CHECK(MPI_Ibcast(data, (int)bytes, MPI_BYTE, 0, team.ranks, &request));
    await(&request);
}

/* Each nap is a small share of the time that it has been idle. So it costs next to nothing while rank 0 does
   other things, and the delay in waking is never noticeable beside those. */
static void await_order(struct order *order)
{
    MPI_Request request;
    double since = MPI_Wtime();
    CHECK(MPI_Ibcast(order, (int)sizeof *order, MPI_BYTE, 0, team.ranks, &request));
    /* MPI may need a few turns to notice a message. */
    for (unsigned tries = 1; !complete(&request); tries++) {
        long idle = (long)(1e9 * (MPI_Wtime() - since));
        if (tries % 8)
            continue;
        if (idle < 200000)
            sched_yield();
        else
            nanosleep(&(struct timespec){0, least(idle / 64, 5000000)}, NULL);
    }
}

static void serve(void)
{
    struct order order;
    fenv_t own;
    fegetenv(&own);
    for (await_order(&order); order.kernel; await_order(&order)) {
        char *details = need(malloc(order.bytes));
        broadcast(details, order.bytes);
        uintptr_t kernel = library_base(details + order.argument_bytes) + order.kernel;
        fesetenv(&order.rounding);
        run_kernel(team, (kernel_function *)kernel, details, NULL);
        fesetenv(&own);
        free(details);
    }
    free_windows();
}

static int claim_ranks(void)
{
    return leader && leader == getpid() && !__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE);
}

int lw_mpi_call(kernel_function *kernel, const void *arguments, size_t bytes, void *const *arrays)
{
    if (!claim_ranks())
        return run_kernel((struct team){.size = 1}, kernel, arguments, arrays) ? 0 : 2;
    struct library library = {(uintptr_t)kernel, 0, ""};
    struct order order = {.argument_bytes = bytes};
    dl_iterate_phdr(find_library, &library);
    order.kernel = library.inside - library.base, order.bytes = bytes + strlen(library.path) + 1;
    fegetenv(&order.rounding);
    char *details = need(malloc(order.bytes));
    if (bytes)
        memcpy(details, arguments, bytes);
    strcpy(details + bytes, library.path);
    broadcast(&order, sizeof order);
    broadcast(details, order.bytes);
    free(details);
    int ran = run_kernel(team, kernel, arguments, arrays);
    __atomic_clear(&busy, __ATOMIC_RELEASE);
    return ran ? 0 : 2;
}

int lw_mpi_attach(MPI_Comm ranks)
{
    char machine[MPI_MAX_PROCESSOR_NAME];
    int length;
    if (leader)
        stop("lw_mpi_attach", "ranks are attached already; was lw_mpi.c built with -DLW_MPI_MANUAL?");
    CHECK(MPI_Comm_size(ranks, &team.size));
    if (team.size == 1)
        return 1;
    CHECK(MPI_Comm_dup(ranks, &team.ranks));
    CHECK(MPI_Comm_set_errhandler(team.ranks, MPI_ERRORS_RETURN));
    CHECK(MPI_Comm_rank(team.ranks, &team.rank));
    CHECK(MPI_Get_processor_name(machine, &length));
    for (team.machine = 0; length;)
        team.machine = team.machine * 1000003 + (unsigned char)machine[--length];
    if (!team.rank) {
        leader = getpid();
        return 1;
    }
    serve();
    CHECK(MPI_Comm_free(&team.ranks));
    return 0;
}

void lw_mpi_detach(void)
{
    struct order leave = {.kernel = 0};
    if (!claim_ranks())
        return;
    broadcast(&leave, sizeof leave);
    CHECK(MPI_Comm_free(&team.ranks));
    leader = 0;
    __atomic_clear(&busy, __ATOMIC_RELEASE);
}

#ifndef LW_MPI_MANUAL
static pid_t starter;

static void finish(void)
{
    if (starter != getpid())
        return;
    lw_mpi_detach();
    /* After an exit in the middle of a call, the launcher ends the others. */
    if (!leader)
        CHECK(MPI_Finalize());
}

/* Starting MPI loads libraries that catch signals. Through hwloc's OpenCL plugin, PoCL skips a division by zero,
   and LLVM swallows a SIGSEGV that was sent. The program is to end on these signals as it did without MPI. */
static void start_mpi(void)
{
    static const int kept[] = {SIGHUP, SIGINT,  SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                               SIGFPE, SIGSEGV, SIGUSR2, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS};
    enum { COUNT = sizeof kept / sizeof *kept };
    struct sigaction actions[COUNT];
    int threads;
    for (int at = 0; at < COUNT; at++)
        sigaction(kept[at], NULL, &actions[at]);
    CHECK(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threads));
    for (int at = 0; at < COUNT; at++)
        sigaction(kept[at], &actions[at], NULL);
}

/* Before the program's own constructors, which the serving ranks must not run either. */
static __attribute__((constructor(101))) void start(void)
{
    int started;
#ifdef LW_MPI_PRELOADED
    /* Open MPI may start a helper program, which would load this too, and start a helper of its own. */
    unsetenv("LD_PRELOAD");
    /* Its launcher also takes each rank out of the process group that a job is killed by. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    CHECK(MPI_Initialized(&started));
    if (started)
        return;
    start_mpi();
    if (!lw_mpi_attach(MPI_COMM_WORLD)) {
        CHECK(MPI_Finalize());
        _exit(0);
    }
    starter = getpid();
    if (atexit(finish))
        stop("atexit", "out of memory");
}
#endif
