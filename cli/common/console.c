/* Talking to the user, and giving up. */
#include "cli/common/console.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SAY(format, ending)                                                                        \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        fputs("mxjit: ", stderr);                                                                  \
        vfprintf(stderr, format, arguments);                                                       \
        fputs(ending, stderr);                                                                     \
        va_end(arguments);                                                                         \
    } while (0)

void cli_note(const char *format, ...) {
    SAY(format, "\n");
}

void (*cli_before_failing)(void);

/* Exit handlers are skipped: a GPU library's may hang once the device has failed. */
static _Noreturn void leave(int status) {
    if (cli_before_failing)
        cli_before_failing();
    fflush(NULL);
    _exit(status);
}

void cli_fail(const char *format, ...) {
    SAY(format, "\n");
    leave(CLI_FAILED);
}

void cli_bad_usage(const char *format, ...) {
    SAY(format, " (see --help)\n");
    leave(CLI_BAD_USAGE);
}

void *cli_allocate(size_t count, size_t each) {
    /* The kernel may promise more than it has, and kill us when we use it. */
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double wanted = (double)count * (double)each;
    void *memory = wanted < installed ? calloc(count * each + 1, 1) : NULL;
    if (!memory)
        cli_fail("the host is out of memory: this needs a buffer of %.1f GB", wanted / 1e9);
    return memory;
}

FILE *cli_open(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file)
        cli_fail("cannot open %s: %s", path, strerror(errno));
    return file;
}

void cli_flush(FILE *file, const char *name) {
    if (fflush(file) != 0 || ferror(file))
        cli_fail("cannot write %s: %s", name, strerror(errno));
}

void cli_print_json(json_t *object) {
    if (!object)
        cli_fail("cannot print the result as JSON: a name in it is not UTF-8");
    json_dumpf(object, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(object);
}
