/* seccomp: which system calls a program may make. What is not listed here seems not to exist.
 *
 * So there are no sockets of any kind, no tracing, no namespaces, no io_uring, no keys, and no memory that
 * belongs to no process (memfd, System V), which the caps could not see. Nor can it make a symbolic link
 * or a named pipe, which would lead the worker out of the job's folder, or block it there.
 * `allow_toolchains` and `allow_gpus` have the exceptions.
 */

#if defined __x86_64__
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined __aarch64__ && defined __AARCH64EL__
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "the sandbox knows the system calls of x86-64 and AArch64 only"
#endif

static const int harmless[] = {
    /* Descriptors that are open already. */
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_lseek,
    SYS_close, SYS_dup, SYS_dup3, SYS_pipe2, SYS_fstat, SYS_fstatfs, SYS_ftruncate, SYS_fsync, SYS_fdatasync,
    SYS_fadvise64, SYS_getdents64, SYS_ppoll, SYS_pselect6, SYS_eventfd2,
    /* Paths, which Landlock or the mounts govern. */
    SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir,
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_umask,
    /* Its own memory. */
    SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync, SYS_mlock,
    SYS_munlock, SYS_membarrier, SYS_get_mempolicy,
    /* Its own threads, children and signals. */
    SYS_execve, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_futex, SYS_set_tid_address,
    SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
    SYS_rt_sigsuspend, SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_restart_syscall,
    /* Time. */
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_times,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_delete,
    /* Questions. */
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid, SYS_getgid,
    SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_getrlimit, SYS_setrlimit, SYS_getrusage,
    SYS_getpriority, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler,
    SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_getcpu, SYS_getrandom, SYS_uname, SYS_sysinfo,
#ifdef __x86_64__
    /* Older spellings of the same. */
    SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_getdents, SYS_stat, SYS_lstat, SYS_access, SYS_readlink,
    SYS_creat, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_link, SYS_fork, SYS_vfork,
    SYS_arch_prctl, SYS_pause, SYS_alarm, SYS_time, SYS_getpgrp,
#endif
};
/* A program that cannot leave its process group cannot escape the signal that ends it. */
static const int forbidden[] = {SYS_setsid, SYS_setpgid, SYS_socket, SYS_socketpair, SYS_fchown, SYS_fchownat};
static const int signalling[] = {SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo};
static const int changing_modes[] = {
    SYS_fchmod, SYS_fchmodat,
#ifdef __x86_64__
    SYS_chmod,
#endif
};
/* Not F_SETOWN or F_SETLEASE, which reach other processes, nor F_SETPIPE_SZ. */
static const int fcntl_commands[] = {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL};
static const int ioctl_requests[] = {FIONREAD, FIONBIO, FIOCLEX, FIONCLEX};
static const int prctl_options[] = {PR_SET_PDEATHSIG, PR_SET_NAME, PR_GET_NAME,
                                    50, 51 /* the length of SVE vectors */};

#define ALLOW SECCOMP_RET_ALLOW
#define ASK SECCOMP_RET_USER_NOTIF
#define FAIL(error) (SECCOMP_RET_ERRNO | (error))
#define ANY 0xffffffffu
#define NAMESPACES \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)

static struct sock_filter code[1024];
static unsigned short code_length;

static void emit(int operation, uint32_t operand, int skip_if_false)
{
    code[code_length++] = (struct sock_filter){operation, 0, skip_if_false, operand};
}

static void load(size_t offset)
{
    emit(BPF_LD | BPF_W | BPF_ABS, offset, 0);
}

static void always(int call, uint32_t verdict)
{
    emit(BPF_JMP | BPF_JEQ | BPF_K, call, 1);
    emit(BPF_RET | BPF_K, verdict, 0);
}

/* Looks at the low half of an argument, which is all that the kernel uses of those that are tested here. */
static void when(int call, int argument, uint32_t mask, uint32_t value, uint32_t verdict)
{
    emit(BPF_JMP | BPF_JEQ | BPF_K, call, 5);
    load(offsetof(struct seccomp_data, args) + 8 * argument);
    emit(BPF_ALU | BPF_AND | BPF_K, mask, 0);
    always(value, verdict);
    load(offsetof(struct seccomp_data, nr));
}

#define EACH(list) for (const int *each = list; each < list + COUNT(list); each++)

/* Landlock lets through an open for neither reading nor writing, and before version 3 one that truncates. */
static void opening(int call, int flags)
{
    when(call, flags, O_ACCMODE, O_ACCMODE, FAIL(EACCES));
    when(call, flags, O_ACCMODE | O_TRUNC, O_RDONLY | O_TRUNC, FAIL(EACCES));
    always(call, ALLOW);
}

/* MPI's launcher and libraries, and NVIDIA's driver, will not start unless they can listen on a socket, though
   on one machine nothing ever calls it. The launcher hands them a descriptor that is no socket, and setting that
   up seems to work. The only real sockets are connected pairs, which reach no further than a pipe. */
static void allow_toolchains(int abi, int can_ask)
{
    static const int allowed[] = {
        SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_shutdown, SYS_flock,
        SYS_setresuid, SYS_setresgid, /* make sets its own ids again, and it has the right to no others */
#ifdef __x86_64__
        SYS_epoll_create, SYS_epoll_wait,
#endif
    };
    /* A program still cannot leave its process group. */
    static const int pretended[] = {SYS_bind, SYS_listen, SYS_getsockname, SYS_setsockopt, SYS_setsid};
    EACH(allowed) always(*each, ALLOW);
    EACH(pretended) always(*each, FAIL(0));
    when(SYS_socket, 0, ANY, AF_INET, can_ask ? ASK : FAIL(EPERM));
    when(SYS_socket, 0, ANY, AF_UNIX, can_ask ? ASK : FAIL(EPERM));
    always(SYS_connect, FAIL(ENOENT));
    always(SYS_recvfrom, FAIL(EAGAIN));
    when(SYS_socketpair, 1, ~(uint32_t)(SOCK_CLOEXEC | SOCK_NONBLOCK), SOCK_STREAM, ALLOW);
    if (abi) /* it may be looking for another rank */
        when(SYS_openat, 2, ANY, O_RDONLY, ASK);
}

static void allow_gpus(int can_ask)
{
    /* The second byte of a request names its driver: NVIDIA's, its unified memory's, DRM and AMD's KFD. */
    static const int drivers[] = {'F', 0, 'd', 'K'};
    static const int allowed[] = {SYS_memfd_create, SYS_mbind, SYS_set_mempolicy};
    EACH(drivers) when(SYS_ioctl, 1, 0xff00, *each << 8, ALLOW);
    EACH(allowed) always(*each, ALLOW);
    if (can_ask) { /* it may be naming a thread */
        when(SYS_openat, 2, O_ACCMODE, O_WRONLY, ASK);
        when(SYS_openat, 2, O_ACCMODE, O_RDWR, ASK);
    }
}

/* `abi` is Landlock's version, or 0 within namespaces, where no other process or file is in reach. */
static int install_filter(int abi, int level, int can_ask)
{
    /* Older kernels would otherwise turn on defences against speculation, which change timings. */
    unsigned flags = SECCOMP_FILTER_FLAG_SPEC_ALLOW | (can_ask ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0);
    code_length = 0;
    load(offsetof(struct seccomp_data, arch));
    code[code_length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0);
    emit(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS, 0);
    load(offsetof(struct seccomp_data, nr));

    when(SYS_mmap, 3, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS, can_ask ? ASK : FAIL(ENOMEM));
    always(SYS_mmap, ALLOW);
    EACH(harmless) always(*each, ALLOW);
    if (level >= FOR_TOOLCHAINS)
        allow_toolchains(abi, can_ask);
    if (level >= FOR_GPUS)
        allow_gpus(can_ask);
    EACH(forbidden) always(*each, FAIL(EPERM));
    opening(SYS_openat, 2);
#ifdef __x86_64__
    opening(SYS_open, 1);
#endif
    /* A thread with descriptors of its own could hide files from the caps. */
    when(SYS_clone, 0, CLONE_THREAD | CLONE_FILES, CLONE_THREAD, FAIL(EPERM));
    when(SYS_clone, 0, NAMESPACES, 0, ALLOW);
    when(SYS_prlimit64, 0, ANY, 0, ALLOW);
    when(SYS_sched_setaffinity, 0, ANY, 0, ALLOW);
    always(SYS_sched_setaffinity, abi ? ASK : ALLOW);
    EACH(signalling) always(*each, abi && abi < SCOPED_ABI ? ASK : ALLOW);
    EACH(changing_modes) always(*each, abi ? ASK : ALLOW);
    always(SYS_utimensat, abi ? FAIL(EPERM) : ALLOW);
    EACH(fcntl_commands) when(SYS_fcntl, 1, ANY, *each, ALLOW);
    EACH(ioctl_requests) when(SYS_ioctl, 1, ANY, *each, ALLOW);
    EACH(prctl_options) when(SYS_prctl, 0, ANY, *each, ALLOW);
    always(SYS_ioctl, FAIL(ENOTTY));
    always(SYS_fallocate, FAIL(EOPNOTSUPP)); /* it would fill a disk between two looks at the folder */
    emit(BPF_RET | BPF_K, FAIL(ENOSYS), 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){code_length, code});
}
