/* The system calls that a filter cannot judge by their numbers alone, and so hands to the launcher. */

#ifndef SECCOMP_USER_NOTIF_FLAG_CONTINUE
#define SECCOMP_USER_NOTIF_FLAG_CONTINUE 1
#endif
#define PROCEED (-1)

/* The file that a call of the chmod family means, or minus an errno. */
static int subject(const struct seccomp_notif *call)
{
    char name[PATH_MAX + 1] = "", path[PATH_MAX + 64];
    int number = call->data.nr, by_descriptor = number == SYS_fchmod || number == SYS_fchmodat;
    int start = by_descriptor ? (int)call->data.args[0] : AT_FDCWD, used = 0, file;
    if (number != SYS_fchmod) {
        snprintf(path, sizeof path, "/proc/%u/mem", call->pid);
        if ((file = open(path, O_RDONLY)) < 0)
            return -EPERM;
        ssize_t got = pread(file, name, PATH_MAX, call->data.args[by_descriptor]);
        close(file);
        if (got <= 0 || !*name)
            return -ENOENT;
    }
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
    EACH(changing_modes) if (call->data.nr == *each) return change_mode(call, folder);
    /* The rest name a process in a register, which cannot change once it has been looked at. */
    if (call->data.nr == SYS_kill && (target == 0 || target == -group))
        return PROCEED;
    return target > 0 && getpgid(target) == group ? PROCEED : EPERM;
}

static void answer(int listener, pid_t group, int ledger, const char *folder)
{
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return; /* the caller was interrupted */
    int verdict = judge(&call, group, ledger, folder);
    struct seccomp_notif_resp reply = {.id = call.id};
    if (verdict == PROCEED)
        reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        reply.error = -verdict;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}
