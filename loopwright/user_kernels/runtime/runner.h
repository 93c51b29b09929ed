/* Launches the settings of one kernel. It reads a request a line, with tabs between its fields, and answers each
 * with `ok ...`, `refused WHY` (the device is still usable) or `broken WHY` (it is not, and this program ends).
 *
 *   open PLATFORM DEVICE NAME         -1 or an empty name for any. Answers: cpu or gpu, name, architecture,
 *                                     most threads in a group
 *   argument KIND FILE SYMBOL ACCESS  the next argument. KIND: Scalar, Vector, Local or Symbol
 *   load SLOT FILE ENTRY OPTIONS      a binary, or OpenCL source if FILE ends in .cl
 *   save SLOT FILE                    its binary (OpenCL)
 *   shape SLOT THREADS(3) GROUP(3) SHARED LOCAL...
 *   start SLOT                        restores all arrays, launches, and answers once nothing is left to compile
 *   finish                            waits for that launch. Answers: its seconds
 *   fetch ARGUMENT FILE               writes an array as it now is
 *   time SLOT LAUNCHES                answers: the seconds of each, by the device's events
 *   drop SLOT
 *
 * cuda.c and opencl.c each include this file, and define the `device_` functions.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ARGUMENTS = 256, SLOTS = 64, LAUNCHES = 32, FIELDS = ARGUMENTS + 16, TEXT = 256 };
typedef enum { SCALAR, VECTOR, LOCAL, SYMBOL } Kind;

typedef struct {
    Kind kind;
    void *initial; /* read-only, so that a stray write of a kernel on the processor cannot change it */
    size_t bytes;
    char *symbol;
    int updated; /* the kernel reads and writes it, so every launch needs it restored */
} Argument;

typedef struct {
    size_t threads[3], group[3], shared, local[ARGUMENTS];
} Shape;

static Argument arguments[ARGUMENTS];
static int argument_count;
static Shape shapes[SLOTS];
static FILE *answers;
static jmp_buf next_request;

static void device_open(int platform, int device, const char *name, char *description, size_t room);
static void device_allocate(int argument);
static void device_upload(int argument);
static void device_download(int argument, void *to);
static void device_load(int slot, const char *file, const char *entry, const char *options);
static void device_save(int slot, const char *file);
static void device_bind(int slot);
static void device_launch(int slot, int event);
static void device_await_start(void);
static double device_seconds(int event);
static void device_drop(int slot);

static void answer(const char *word, const char *format, va_list values)
{
    char text[4096];
    vsnprintf(text, sizeof text, format, values);
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = '\t';
    fprintf(answers, "%s %s\n", word, text);
    fflush(answers);
}

#define ANSWER(name, then)                    \
    static void name(const char *format, ...) \
    {                                         \
        va_list values;                       \
        va_start(values, format);             \
        answer(#name, format, values);        \
        va_end(values);                       \
        then;                                 \
    }
ANSWER(ok, return)
ANSWER(refused, longjmp(next_request, 1))
ANSWER(broken, _exit(1))

static void *map_file(const char *name, size_t *bytes)
{
    struct stat about;
    int file = open(name, O_RDONLY);
    if (file < 0 || fstat(file, &about))
        broken("cannot read %s: %m", name);
    void *content = mmap(NULL, *bytes = about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (content == MAP_FAILED)
        broken("cannot read %s: %m", name);
    close(file);
    return content;
}

static void write_file(const char *name, const void *content, size_t bytes)
{
    int file = open(name, O_WRONLY | O_CREAT, 0644); /* truncating it first would only cost time */
    if (file < 0)
        broken("cannot write %s: %m", name);
    for (ssize_t done; bytes; content = (const char *)content + done, bytes -= done)
        if ((done = write(file, content, bytes)) <= 0)
            broken("cannot write %s: %m", name);
    close(file);
}

static void add_argument(char **field)
{
    Argument *new = &arguments[argument_count];
    new->kind = !strcmp(field[1], "Scalar") ? SCALAR : *field[1] == 'V' ? VECTOR : *field[1] == 'L' ? LOCAL : SYMBOL;
    if (new->kind != LOCAL)
        new->initial = map_file(field[2], &new->bytes);
    new->symbol = *field[3] ? strdup(field[3]) : NULL;
    new->updated = !strcmp(field[4], "ReadWrite");
    if (new->kind == VECTOR)
        device_allocate(argument_count);
    argument_count++;
}

static void set_shape(Shape *shape, char **field)
{
    for (int axis = 0; axis < 3; axis++) {
        shape->threads[axis] = strtoull(field[axis], NULL, 10);
        shape->group[axis] = strtoull(field[3 + axis], NULL, 10);
    }
    shape->shared = strtoull(field[6], NULL, 10);
    field += 7;
    for (int at = 0; at < argument_count; at++)
        if (arguments[at].kind == LOCAL)
            shape->local[at] = strtoull(*field++, NULL, 10);
}

static void restore(int all)
{
    for (int at = 0; at < argument_count; at++)
        if (arguments[at].kind == VECTOR && (all || arguments[at].updated))
            device_upload(at);
}

static void fetch(int argument, const char *file)
{
    static void *copies[ARGUMENTS];
    if (!copies[argument] && !(copies[argument] = malloc(arguments[argument].bytes)))
        broken("out of memory");
    device_download(argument, copies[argument]);
    write_file(file, copies[argument], arguments[argument].bytes);
}

static void serve(char **field)
{
    char text[LAUNCHES * 32] = "";
    int number = field[1] ? atoi(field[1]) : 0;
#define IS(request) !strcmp(field[0], request)
    if (IS("open"))
        device_open(number, atoi(field[2]), field[3], text, sizeof text);
    else if (IS("argument"))
        add_argument(field);
    else if (IS("load"))
        device_load(number, field[2], field[3], field[4]);
    else if (IS("save"))
        device_save(number, field[2]);
    else if (IS("shape"))
        set_shape(&shapes[number], field + 2);
    else if (IS("start")) {
        restore(1);
        device_bind(number);
        device_launch(number, 0);
        device_await_start();
    } else if (IS("finish"))
        sprintf(text, "%.9g", device_seconds(0));
    else if (IS("fetch"))
        fetch(number, field[2]);
    else if (IS("time")) {
        int launches = atoi(field[2]);
        device_bind(number);
        for (int event = 0; event < launches; event++) {
            restore(0);
            device_launch(number, event);
        }
        for (int event = 0; event < launches; event++)
            sprintf(text + strlen(text), "%s%.9g", event ? "\t" : "", device_seconds(event));
    } else if (IS("drop"))
        device_drop(number);
    else
        broken("unknown request %s", field[0]);
    ok("%s", text);
}

int main(void)
{
    static char *line;
    static size_t room;
    /* What a kernel or a compiler prints must not be taken for an answer. */
    answers = fdopen(dup(STDOUT_FILENO), "w");
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    setjmp(next_request);
    while (getline(&line, &room, stdin) > 0) {
        char *field[FIELDS] = {0}, *rest = line;
        line[strcspn(line, "\n")] = 0;
        for (int at = 0; rest && at < FIELDS; at++)
            field[at] = strsep(&rest, "\t");
        serve(field);
    }
    _exit(0);
}
