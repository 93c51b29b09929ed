/* Starts MPICH's ranks on this machine: ranks COUNT LIBRARY PROGRAM ARGUMENT...
 *
 * mpiexec takes its ranks out of the process group that a job is killed by, listens on the network, and hides how
 * a rank died. This does none of that. It answers the ranks in version 1 of MPICH's process management interface,
 * over socket pairs. LIBRARY is preloaded into each. Rank 0 has the standard streams, and the first rank to fail
 * ends the others and gives its status.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LINE 2048

static struct rank {
    pid_t process;
    int finalized;
    size_t used;
    char line[LINE];
} *ranks;
static struct pollfd *links;
static int count, at_barrier;
static struct entry {
    struct entry *next;
    char key[LINE], value[LINE];
} *entries;

static __attribute__((noreturn)) void end(int status)
{
    for (int at = 0; at < count; at++)
        if (ranks[at].process > 0)
            kill(ranks[at].process, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    if (WIFSIGNALED(status)) {
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 3);
}

static void need(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        end(W_EXITCODE(3, 0));
    }
}

static void set_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

static void start(int number, char **words)
{
    int ends[2];
    pid_t parent = getpid();
    need(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");
    need((ranks[number].process = fork()) >= 0, "fork");
    if (ranks[number].process) {
        close(ends[1]);
        links[number] = (struct pollfd){ends[0], POLLIN, 0};
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent || (number && (dup2(open("/dev/null", O_RDONLY), 0) < 0 || dup2(2, 1) < 0)))
        _exit(3);
    set_number("PMI_FD", dup(ends[1]));
    set_number("PMI_RANK", number);
    set_number("PMI_SIZE", count);
    setenv("LD_PRELOAD", words[0], 1);
    execvp(words[1], words + 1);
    perror(words[1]);
    _exit(3);
}

/* `name` is like " key=". */
static char *field(const char *line, const char *name, char *value)
{
    const char *found = strstr(line, name);
    found = found ? found + strlen(name) : "";
    snprintf(value, LINE, "%.*s", (int)strcspn(found, " "), found);
    return value;
}

static void answer(int number, const char *line)
{
    char command[LINE], word[LINE];
    int link = links[number].fd;
    struct entry *entry = entries;
    field(line, "cmd=", command);
    if (!strcmp(command, "init")) {
        dprintf(link, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n");
    } else if (!strcmp(command, "get_maxes")) {
        dprintf(link, "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024\n");
    } else if (!strcmp(command, "get_appnum")) {
        dprintf(link, "cmd=appnum appnum=0\n");
    } else if (!strcmp(command, "get_universe_size")) {
        dprintf(link, "cmd=universe_size size=%d\n", count);
    } else if (!strcmp(command, "get_my_kvsname")) {
        dprintf(link, "cmd=my_kvsname kvsname=ranks_%d\n", (int)getpid());
    } else if (!strcmp(command, "put")) {
        need((entry = malloc(sizeof *entry)) != NULL, "malloc");
        field(line, " key=", entry->key), field(line, " value=", entry->value);
        entry->next = entries, entries = entry;
        dprintf(link, "cmd=put_result rc=0 msg=success\n");
    } else if (!strcmp(command, "get")) {
        for (field(line, " key=", word); entry && strcmp(entry->key, word);)
            entry = entry->next;
        if (entry)
            dprintf(link, "cmd=get_result rc=0 msg=success value=%s\n", entry->value);
        else if (!strcmp(word, "PMI_process_mapping"))
            dprintf(link, "cmd=get_result rc=0 msg=success value=(vector,(0,1,%d))\n", count);
        else
            dprintf(link, "cmd=get_result rc=-1 msg=unknown value=unknown\n");
    } else if (!strcmp(command, "barrier_in")) {
        for (int at = 0, last = ++at_barrier % count == 0; last && at < count; at++)
            dprintf(links[at].fd, "cmd=barrier_out\n");
    } else if (!strcmp(command, "finalize")) {
        ranks[number].finalized = 1;
        dprintf(link, "cmd=finalize_ack\n");
    } else {
        if (strcmp(command, "abort"))
            fprintf(stderr, "MPI asked its launcher for `%s`, which this one does not offer\n", command);
        end(W_EXITCODE(3, 0));
    }
}

/* Gives 0 once the rank has ended well. */
static int listen_to(int number)
{
    struct rank *rank = &ranks[number];
    ssize_t got = read(links[number].fd, rank->line + rank->used, LINE - 1 - rank->used);
    int status;
    if (got <= 0) {
        need(waitpid(rank->process, &status, 0) > 0, "waitpid");
        rank->process = 0, links[number].fd = -1;
        if (status || !rank->finalized)
            end(status);
        return 0;
    }
    rank->used += (size_t)got;
    for (char *stop; (stop = memchr(rank->line, '\n', rank->used));) {
        *stop++ = 0;
        answer(number, rank->line);
        memmove(rank->line, stop, rank->used -= (size_t)(stop - rank->line));
    }
    return 1;
}

int main(int word_count, char **words)
{
    int wanted = word_count > 3 ? atoi(words[1]) : 0;
    if (wanted < 1) {
        fprintf(stderr, "usage: ranks COUNT LIBRARY PROGRAM ARGUMENT...\n");
        return 2;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ranks = calloc((size_t)wanted, sizeof *ranks), links = calloc((size_t)wanted, sizeof *links);
    need(ranks && links, "calloc");
    count = wanted;
    for (int at = 0; at < count; at++)
        start(at, words + 2);
    signal(SIGPIPE, SIG_IGN);
    for (int alive = count; alive;) {
        need(poll(links, (nfds_t)count, -1) >= 0, "poll");
        for (int at = 0; at < count; at++)
            if (links[at].revents && !listen_to(at))
                alive--;
    }
    return 0;
}
