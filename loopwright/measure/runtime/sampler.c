/* Preloaded into the user's program: notes where it is, a thousand times in a second of processor time.
 *
 * Each process leaves a file in FOLDER: the number of samples, the samples, and then its modules as lines of
 * text. The file is mapped, so it stays whole however the program ends. FOLDER, SAMPLES and TEXT_BYTES come from
 * the command line that builds this.
 */
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#if defined __x86_64__
#define PROGRAM_COUNTER(registers) (registers).gregs[REG_RIP]
#elif defined __aarch64__
#define PROGRAM_COUNTER(registers) (registers).pc
#else
#error "sampling works on x86-64 and AArch64"
#endif

static struct {
    uint64_t count, samples[SAMPLES];
    char modules[TEXT_BYTES];
} *record;

static void sample(int signal_number, siginfo_t *about, void *context)
{
    uint64_t at = __atomic_fetch_add(&record->count, 1, __ATOMIC_RELAXED);
    (void)signal_number, (void)about;
    record->samples[at % SAMPLES] = (uint64_t)PROGRAM_COUNTER(((ucontext_t *)context)->uc_mcontext);
}

/* Unlike an interval timer, this one ends at an exec, where its signal would kill the new program. */
static void start_timer(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF};
    struct itimerspec period = {{0, 1000000}, {0, 1000000}};
    timer_t timer;
    if (!timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer))
        timer_settime(timer, 0, &period, NULL);
}

static int list_module(struct dl_phdr_info *module, size_t size, void *written)
{
    char own[4096] = "";
    size_t *used = written;
    (void)size;
    if (!*module->dlpi_name && readlink("/proc/self/exe", own, sizeof own - 1) < 0)
        return 0;
    for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && part->p_flags & PF_X && *used < TEXT_BYTES)
            *used += (size_t)snprintf(record->modules + *used, TEXT_BYTES - *used, "%lx %lx %lx %s\n",
                                      (unsigned long)module->dlpi_addr, (unsigned long)part->p_vaddr,
                                      (unsigned long)part->p_memsz, *own ? own : module->dlpi_name);
    return 0;
}

/* Again at the end, for the libraries that the program opened itself. */
__attribute__((destructor)) static void list_modules(void)
{
    size_t used = 0;
    if (record)
        dl_iterate_phdr(list_module, &used);
}

__attribute__((constructor)) static void start(void)
{
    char path[] = FOLDER "/XXXXXX";
    int file = mkstemp(path);
    if (file < 0)
        return;
    void *memory = ftruncate(file, sizeof *record) ? MAP_FAILED
                                                   : mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (memory == MAP_FAILED)
        return;
    record = memory;
    list_modules();
    sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = sample, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
    pthread_atfork(NULL, NULL, start_timer);
    start_timer();
}
