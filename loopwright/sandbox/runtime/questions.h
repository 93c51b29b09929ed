/* The system calls that a filter cannot judge by their numbers alone, and so hands to the launcher. */

#ifndef SECCOMP_USER_NOTIF_FLAG_CONTINUE
#define SECCOMP_USER_NOTIF_FLAG_CONTINUE 1
#endif
#define PROCEED (-1)

struct handing { /* the kernel's seccomp_notif_addfd, whose header may be too old */
    uint64_t id;
    uint32_t flags, source, number, descriptor_flags;
};
#define HAND_OVER _IOW('!', 3, struct handing)

/* Reads the path that is one of a call's arguments, into PATH_MAX + 1 zeros. Gives 0, or an errno. */
static int read_path(const struct seccomp_notif *call, int argument, char *name)
{
    char memory[32];
    sprintf(memory, "/proc/%u/mem", call->pid);
    int file = open(memory, O_RDONLY);
    if (file < 0)
        return EPERM;
    ssize_t got = pread(file, name, PATH_MAX, call->data.args[argument]);
    close(file);
    return got <= 0 || !*name ? ENOENT : 0;
}

/* The file that a call of the chmod family means, or minus an errno. */
static int subject(const struct seccomp_notif *call)
{
    char name[PATH_MAX + 1] = "", path[PATH_MAX + 64];
    int number = call->data.nr, by_descriptor = number == SYS_fchmod || number == SYS_fchmodat;
    int start = by_descriptor ? (int)call->data.args[0] : AT_FDCWD, used = 0, file, error;
    if (number != SYS_fchmod && (error = read_path(call, by_descriptor, name)))
        return -error;
    if (*name != '/' && start == AT_FDCWD)
        used = sprintf(path, "/proc/%u/cwd", call->pid);
    else if (*name != '/')
        used = sprintf(path, "/proc/%u/fd/%d", call->pid, start);
    sprintf(path + used, "%s%s", used && *name ? "/" : "", name);
    return (file = open(path, O_PATH)) < 0 ? -errno : file;
}

/* Landlock does not govern modes, and a linker must set one. The launcher opens the file, sees where it is and
   changes it through that descriptor, so nothing that the program does meanwhile can redirect the change. */
static int change_mode(const struct seccomp_notif *call, const char *folder)
{
    char link[32], place[PATH_MAX] = "";
    size_t length = strlen(folder);
    int file = subject(call), error = EPERM;
    if (file < 0)
        return -file;
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, place, sizeof place - 1) > 0 && !strncmp(place, folder, length) && place[length] == '/')
        error = chmod(link, call->data.args[call->data.nr == SYS_fchmodat ? 2 : 1] & 0777) ? errno : 0;
    close(file);
    return error;
}

/* An errno, 0 for a call that was made on the program's behalf, or PROCEED. */
static int judge(const struct seccomp_notif *call, pid_t group, int ledger, const char *folder)
{
    pid_t target = (pid_t)call->data.args[0];
    /* Shared memory stays allocated where no process shows it, so it is charged as it is asked for. */
    if (call->data.nr == SYS_mmap)
        return call->data.args[1] >> 48 || eventfd_write(ledger, call->data.args[1]) ? ENOMEM : PROCEED;
    if (call->data.nr == SYS_openat)
        return PROCEED;
    if (call->data.nr == SYS_socket)
        return EPERM;
    EACH(changing_modes) if (call->data.nr == *each) return change_mode(call, folder);
    /* The rest name a process in a register, which cannot change once it has been looked at. */
    if (call->data.nr == SYS_kill && (target == 0 || target == -group))
        return PROCEED;
    return target > 0 && getpgid(target) == group ? PROCEED : EPERM;
}

/* The descriptor that a call is answered with, or -1. Rights to these files of /proc would cover far more. */
static int stand_in(const struct seccomp_notif *call, pid_t group)
{
    char name[PATH_MAX + 1] = "";
    int process, length = 0;
    if (call->data.nr == SYS_socket)
        return eventfd(0, EFD_NONBLOCK);
    if (call->data.nr != SYS_openat || read_path(call, 1, name))
        return -1;
    /* NVIDIA's driver gives up unless it can write a thread's name. */
    if (call->data.args[2] & O_ACCMODE)
        return fnmatch("/proc/*/task/*/comm", name, FNM_PATHNAME) ? -1 : open("/dev/null", O_RDWR);
    /* MPI's ranks read when each other started. */
    if (sscanf(name, "/proc/%9d/stat%n", &process, &length) < 1 || !length || name[length] || process <= 0)
        return -1;
    return getpgid(process) == group ? open(name, O_RDONLY) : -1;
}

static void answer(int listener, pid_t group, int ledger, const char *folder)
{
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return; /* the caller was interrupted */
    int given = stand_in(&call, group), verdict = given < 0 ? judge(&call, group, ledger, folder) : 0;
    struct seccomp_notif_resp reply = {.id = call.id};
    if (given >= 0) {
        reply.val = ioctl(listener, HAND_OVER, &(struct handing){call.id, 0, given, 0, O_CLOEXEC});
        verdict = reply.val < 0 ? errno : 0;
        close(given);
    }
    if (verdict == PROCEED)
        reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        reply.error = -verdict;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}
