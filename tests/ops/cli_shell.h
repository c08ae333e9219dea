/* Running the built programs as a user would, from the test's scratch folder. */
#ifndef MX_CLI_SHELL_H
#define MX_CLI_SHELL_H

#include <jansson.h>

#include "mxjit_files.h"
#include "tests/support/harness.h"

typedef struct {
    int status;
    const char *out;
    const char *err;
} outcome;

/* `command` starts with a program's name. `environment` is "NAME=value ...", or "". */
outcome shell_in(const char *environment, const char *command);

/* "mxjit COMMAND" on the device of the tests. The second spoils launches: see sabotage.c. */
outcome on_device(const char *command);
outcome sabotaged(const char *how, const char *command);

#define ASSERT_EXIT(result, expected)                                                              \
    ck_assert_msg((result).status == (expected), "exit status %d, not %d: %.1500s",                \
                  (result).status, expected, (result).err)

/* Asserts success, and parses what --json printed. */
json_t *report_of(outcome result);

void write_text(const char *name, const char *text);
const char *read_text(const char *name);
int occurrences(const char *text, const char *part);

/* A vector if `columns` is 0. */
mxjit_tensor tensor_of(const char *name, const char *dtype, int64_t rows, int64_t columns,
                       const void *data, size_t bytes);

#endif
