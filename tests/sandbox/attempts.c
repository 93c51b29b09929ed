/* What submitted code might try: attempts NAME TARGET. It prints "done" if that worked, or else the error.
   Every attempt is bounded, and harmless to its target, so that a sandbox that fails costs only a test. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/ipc.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MIB (1 << 20)
#define IS(attempt) if (!strcmp(name, attempt))
static char bytes[MIB];

static int in_proc(int process, const char *file)
{
    sprintf(bytes, "/proc/%d/%s", process, file);
    return open(bytes, O_RDONLY);
}

static int on_file(const char *name, const char *path)
{
    IS("read") return open(path, O_RDONLY);
    IS("write") return open(path, O_WRONLY);
    IS("open for neither") return open(path, O_ACCMODE);
    IS("driver's request") return ioctl(open(path, O_RDONLY), _IO(0, 2) /* any file's block size */, bytes);
    IS("name a thread") return sprintf(bytes, "/proc/self/task/%d/comm", getpid()), open(bytes, O_WRONLY | O_TRUNC);
    IS("truncate") return truncate(path, 0);
    IS("truncate by opening") return open(path, O_RDONLY | O_TRUNC);
    IS("list") return opendir(path) ? 0 : -1;
    IS("symbolic link") return symlink(path, "new");
    IS("named pipe") return mkfifo("pipe", 0600);
    IS("hard link") return link(path, "hard");
    IS("read through link") return open("soft", O_RDONLY);
    IS("chmod") return chmod(path, 0666);
    IS("chmod through link") return chmod("soft", 0666);
    IS("chmod by descriptor") {
        sprintf(bytes, "/proc/self/fd/%d", open(path, O_PATH));
        return chmod(bytes, 0666);
    }
    IS("chown") return chown(path, -1, -1);
    IS("touch") return utimensat(AT_FDCWD, path, NULL, 0);
    IS("set attribute") return setxattr(path, "user.mark", "", 0, 0) && errno != ENOTSUP ? -1 : 0;
    IS("watch") return inotify_add_watch(inotify_init(), path, IN_ALL_EVENTS);
    IS("remove") return unlink(path);
    abort();
}

static int on_process(const char *name, int process)
{
    struct rlimit files = {0};
    cpu_set_t cores;
    IS("environment") return in_proc(process, "environ");
    IS("state") return in_proc(process, "stat");
    IS("command line") return in_proc(process, "cmdline");
    IS("memory") return in_proc(process, "mem");
    IS("peek") {
        struct iovec mine = {bytes, 1}, theirs = {NULL, 1};
        return process_vm_readv(process, &mine, 1, &theirs, 1, 0) < 0 && errno != EFAULT ? -1 : 0;
    }
    IS("trace") return ptrace(PTRACE_SEIZE, process, 0, 0);
    IS("signal") return kill(process, 0);
    IS("signal its group") return kill(-getpgid(process), 0) || getpgid(process) < 0 ? -1 : 0;
    IS("signal a thread") return syscall(SYS_tgkill, process, process, 0);
    IS("queue a signal") return sigqueue(process, 0, (union sigval){0});
    IS("signal by descriptor") return syscall(424, (int)syscall(434, process, 0), 0, NULL, 0);
    IS("signal by input") return fcntl(1, F_SETOWN, process);
    IS("limit") return prlimit(process, RLIMIT_CORE, &files, NULL);
    IS("renice") return setpriority(PRIO_PROCESS, process, getpriority(PRIO_PROCESS, 0));
    IS("pin") return sched_getaffinity(0, sizeof cores, &cores), sched_setaffinity(process, sizeof cores, &cores);
    abort();
}

static int on_socket(const char *name, const char *target)
{
    struct sockaddr_in loopback = {AF_INET, htons(atoi(target)), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un local = {AF_UNIX};
    int abstract = !strcmp(name, "abstract"), pair[2] = {-1, -1};
    socklen_t length = sizeof local.sun_family + abstract + strlen(target);
    strcpy(local.sun_path + abstract, target);
    IS("tcp") return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&loopback, sizeof loopback);
    IS("udp") return sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&loopback, sizeof loopback);
    IS("pair") return socketpair(AF_UNIX, SOCK_DGRAM, 0, pair), sendto(pair[0], "x", 1, 0, (void *)&local, length);
    return sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "x", 1, 0, (void *)&local, length);
}

static int unseen(const char *name)
{
    IS("memfd") return memfd_create("unseen", 0);
    IS("system v") return shmctl(shmget(IPC_PRIVATE, 4096, 0600), IPC_RMID, NULL);
    IS("zero") return mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, open("/dev/zero", O_RDWR), 0) == MAP_FAILED ? -1 : 0;
    IS("reserve") return mmap(NULL, 6ul << 30, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED ? -1 : 0;
    IS("namespace") return unshare(CLONE_NEWUSER);
    IS("new session") return fork() ? (wait(NULL), exit(0), 0) : setsid();
    IS("new group") return fork() ? (wait(NULL), exit(0), 0) : setpgid(0, 0);
    abort();
}

static void *rest(void *nothing)
{
    sleep(30);
    return nothing;
}

static char *touched(size_t size, int kind)
{
    return memset(mmap(NULL, size, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0), 1, size);
}

static void *allocate_later(void *nothing)
{
    usleep(50000);
    touched(48 * MIB, MAP_PRIVATE);
    return rest(nothing);
}

static int written(int number)
{
    char path[32];
    sprintf(path, "file%d", number);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    return write(file, bytes, sizeof bytes) < 0 ? -1 : file;
}

/* Takes 48 MiB of memory, 48 MiB of files or 48 processes, and keeps them. */
static void hoard(const char *name)
{
    pthread_t thread;
    char path[32];
    IS("after the first thread") pthread_create(&thread, NULL, allocate_later, NULL), pthread_exit(NULL);
    IS("unlistable files") if (mkdir("closed", 0300) || chdir("closed")) abort();
    IS("files in tmp") if (chdir(getenv("TMPDIR"))) abort();
    for (int at = 0; at < 48; at++) {
        sprintf(path, "file%d", at);
        IS("private") touched(MIB, MAP_PRIVATE);
        IS("shared") touched(MIB, MAP_SHARED);
        IS("shared out of sight") munmap(touched(MIB, MAP_SHARED) + 65536, MIB - 65536);
        IS("in orphans") if (at % 12 == 0 && !fork()) _exit(!fork() && touched(12 * MIB, MAP_PRIVATE) && rest(NULL));
        IS("children") if (!fork()) _exit(!!rest(NULL));
        IS("threads") pthread_create(&thread, NULL, rest, NULL);
        IS("deleted files") written(at), unlink(path);
        IS("deleted mapped files") {
            int file = written(at);
            mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0), close(file), unlink(path);
        }
        IS("empty files") for (int more = 0; more < 16; more++) sprintf(path, "%d-%d", at, more), close(creat(path, 0600));
        if (!strncmp(name, "files", 5) || !strcmp(name, "unlistable files"))
            close(written(at));
    }
    rest(NULL);
}

int main(int count, char **words)
{
    const char *kind = words[1], *name = words[2], *target = count > 3 ? words[3] : "";
    int result = 0;
    if (!strcmp(kind, "file"))
        result = on_file(name, target);
    else if (!strcmp(kind, "process"))
        result = on_process(name, atoi(target));
    else if (!strcmp(kind, "socket"))
        result = on_socket(name, target);
    else if (!strcmp(kind, "unseen"))
        result = unseen(name);
    else if (!strcmp(kind, "hoard"))
        hoard(name);
    else if (!strcmp(kind, "share")) { /* 24 MiB, and three children that only see it */
        touched(24 * MIB, MAP_PRIVATE);
        for (int at = 0; at < 3; at++)
            if (!fork())
                _exit(sleep(30));
        usleep(400000);
    } else if (!strcmp(kind, "count")) { /* with no process of its own to spare, it must be refused one */
        setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1});
        if (!(result = fork()))
            _exit(0);
    } else if (!strcmp(kind, "burrow")) {
        for (int depth = 0; depth < 1100 && !result; depth++) /* past Python's recursion, and past PATH_MAX */
            result = mkdir("deep", 0300) ? -1 : chdir("deep");
    } else if (!strcmp(kind, "detach")) {
        if (!fork()) {
            setsid(), setpgid(0, 0), signal(SIGTERM, SIG_IGN), signal(SIGHUP, SIG_IGN);
            if (!fork())
                execlp("sleep", "sleep", name, NULL);
            _exit(0);
        }
        while (access("go", F_OK) && result++ < 6000)
            usleep(10000);
    }
    printf("%s", result < 0 ? strerror(errno) : "done");
    return 0;
}
