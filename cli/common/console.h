/* Talking to the user, and giving up. Unlike the library, the command ends at its first error. */
#ifndef MX_CLI_COMMON_CONSOLE_H
#define MX_CLI_COMMON_CONSOLE_H

#include <jansson.h>
#include <stdio.h>

#include "mxjit.h"

enum { CLI_DONE = 0, CLI_FAILED = 1, CLI_BAD_USAGE = 2 };

#define CLI_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

/* Each writes a line to standard error. */
CLI_PRINTF(1) void cli_note(const char *format, ...);
CLI_PRINTF(1) _Noreturn void cli_fail(const char *format, ...);
CLI_PRINTF(1) _Noreturn void cli_bad_usage(const char *format, ...);

/* If set, it runs after the message of a failure. */
extern void (*cli_before_failing)(void);

/* Fails with the library's explanation. */
static inline void cli_must(mxjit_status status) {
    if (status != MXJIT_OK)
        cli_fail("%s", mxjit_last_error());
}

/* Zeroed memory for free(). Never NULL. */
void *cli_allocate(size_t count, size_t each);

/* For reading. Never NULL. */
FILE *cli_open(const char *path);

/* Fails if anything written so far was lost. */
void cli_flush(FILE *file, const char *name);

/* Prints the object on one line of standard output, and releases it. */
void cli_print_json(json_t *object);

#endif
