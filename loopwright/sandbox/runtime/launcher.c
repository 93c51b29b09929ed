/* Starts one program confined, stays outside as its parent, and ends only when all that it started has ended.
 *
 * launcher ITSELF LEDGER WORKER ABI LEVEL DATA_BYTES FILE_BYTES PROCESSES FOLDER [READABLE...] -- PROGRAM [WORD...]
 *
 * ITSELF is the descriptor that it was run from, and LEDGER an eventfd that is told of shared memory. ABI is
 * the version of Landlock to use; it and WORKER, the parent's id, are 0 inside bubblewrap. LEVEL is one of
 * those below. A READABLE that starts with + is a device, and may be written too. SIGTERM kills the program.
 * The exit status is the program's, or 128 and the signal that killed it.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <grp.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(list) (sizeof list / sizeof *list)
enum { ITSELF = 1, LEDGER, WORKER, ABI, LEVEL, DATA_BYTES, FILE_BYTES, PROCESSES, FOLDER, READABLE };
enum { FOR_COMPILERS, FOR_TOOLCHAINS, FOR_GPUS };
enum { NOBODY = 65534, OPEN_FILES = 256, OPEN_FILES_FOR_GPUS = 1024 };

static long need(long result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "cannot set up the sandbox: %s: %s\n", what, strerror(errno));
        _exit(125);
    }
    return result;
}

#include "files.h"
#include "filter.h"
#include "questions.h"

static int listener = -1;

/* The kernel limits everyone's processes but root's. So root becomes nobody where it can, and keeps only the
   right to pass over files' modes, without which it could not use the job's folder. */
static void drop_privileges(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2];
    uint32_t kept = 0, wanted = 1 << CAP_DAC_OVERRIDE | 1 << CAP_KILL | 1 << CAP_SETUID | 1 << CAP_SETGID;
    need(syscall(SYS_capget, &header, held), "capget");
    if (!getuid() && (held[0].effective & wanted) == wanted && !prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
        && !setgroups(0, NULL) && !setresgid(NOBODY, NOBODY, NOBODY) && !setresuid(NOBODY, NOBODY, NOBODY))
        kept = 1 << CAP_DAC_OVERRIDE;
    need(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){{kept, kept, kept}}), "capset");
    if (kept)
        need(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0), "ambient capability");
    need(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
}

static void limit(int resource, rlim_t most)
{
    struct rlimit now;
    need(getrlimit(resource, &now), "getrlimit");
    now.rlim_cur = now.rlim_max = most < now.rlim_max ? most : now.rlim_max;
    need(setrlimit(resource, &now), "setrlimit");
}

/* Shares the launcher's memory and descriptors until the exec, which is how the listener gets there. */
static int become_program(void *given)
{
    char **words = given, **program = words + READABLE;
    int abi = atoi(words[ABI]), level = atoi(words[LEVEL]);
    struct sysinfo machine;
    sigset_t none;
    while (strcmp(*program++, "--"))
        continue;
    need(setpgid(0, 0), "setpgid");
    need(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    need(sysinfo(&machine), "sysinfo");
    /* This counts the user's other processes too, in other containers even: the machine's total bounds those. */
    limit(RLIMIT_NPROC, 2 * atoll(words[PROCESSES]) + machine.procs);
    limit(RLIMIT_DATA, atoll(words[DATA_BYTES]));
    limit(RLIMIT_FSIZE, atoll(words[FILE_BYTES]));
    limit(RLIMIT_NOFILE, level == FOR_GPUS ? OPEN_FILES_FOR_GPUS : OPEN_FILES);
    limit(RLIMIT_CORE, 0);
    if (abi)
        restrict_files(abi, words[FOLDER], words + READABLE);
    /* A process can have one listener only, and some container runtimes have taken it. */
    if ((listener = install_filter(abi, level, 1)) < 0)
        need(abi ? -1 : install_filter(abi, level, 0), "seccomp");
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(*program, program);
    fprintf(stderr, "cannot run %s: %s\n", *program, strerror(errno));
    _exit(126);
}

/* Collects orphans. The program itself is left a zombie, so that its group's number cannot be reused. */
static int has_ended(pid_t program)
{
    for (;;) {
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) || child.si_pid == program)
            return 1;
        if (!child.si_pid)
            return 0;
        waitpid(child.si_pid, NULL, __WALL);
    }
}

static void serve(pid_t program, int signals, int ledger, const char *folder)
{
    struct pollfd events[] = {{signals, POLLIN, 0}, {listener, POLLIN, 0}};
    struct signalfd_siginfo got;
    while (poll(events, COUNT(events), -1) >= 0 || errno == EINTR) {
        if (read(signals, &got, sizeof got) > 0 && (got.ssi_signo != SIGCHLD || has_ended(program)))
            return;
        if (events[1].revents & POLLIN)
            answer(listener, program, ledger, folder);
        else if (events[1].revents)
            events[1].fd = -1;
    }
}

int main(int count, char **words)
{
    static char stack[1 << 20] __attribute__((aligned(16)));
    sigset_t awaited;
    int status = 0, each;
    if (count < READABLE + 2)
        return 125;
    int ledger = atoi(words[LEDGER]), worker = atoi(words[WORKER]);
    close(atoi(words[ITSELF]));
    need(fcntl(ledger, F_SETFD, FD_CLOEXEC), "the ledger");
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    int signals = need(signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
    drop_privileges();
    need(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
    need(prctl(PR_SET_PDEATHSIG, SIGTERM), "prctl");
    if (worker && getppid() != worker)
        return 125;

    int shared = CLONE_VM | CLONE_FILES | CLONE_VFORK | SIGCHLD;
    pid_t program = need(clone(become_program, stack + sizeof stack, shared, words), "clone"), ended;
    serve(program, signals, ledger, words[FOLDER]);
    kill(-program, SIGKILL);
    while ((ended = waitpid(-1, &each, __WALL)) > 0)
        if (ended == program)
            status = each;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
