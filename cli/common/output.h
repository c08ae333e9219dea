/* The command's output files, which never replace an input and appear only once they are whole. */
#ifndef MX_CLI_COMMON_OUTPUT_H
#define MX_CLI_COMMON_OUTPUT_H

#include <stdio.h>

#include "cli/common/options.h"
#include "runtime/base/files.h"

/* Call this after parsing, for each output; `path` may be NULL. It refuses a path that cannot be
 * written, and one that leads to the file of another FILE option or of an MXJIT_* variable,
 * or to the tuning records in the cache. */
void cli_claim_output(const cli_group *groups, const char *path);

/* Whether both paths lead to one regular file, which need not exist yet. */
bool cli_is_same_file(const char *a, const char *b);

typedef struct {
    FILE *file;
    const char *name; /* for messages */
    mx_draft draft;
} cli_output;

/* A NULL path is standard output. */
void cli_output_open(cli_output *output, const char *path);

/* Fails if anything written so far was lost. */
void cli_output_flush(cli_output *output);

/* Puts the new contents in the file's place. */
void cli_output_commit(cli_output *output);

/* Leaves the file as it was. The draft stays too, and is named, if it holds more than one line. The
 * same happens to an open output when the command fails. */
void cli_output_abandon(cli_output *output);

/* Ends a table of results. One that is not `useful` replaces no earlier file. */
void cli_output_conclude(cli_output *output, bool useful);

#endif
