/* The manifest in which a live process notes the problems that it plans. */
#ifndef MX_RUNTIME_STORE_MANIFEST_FILE_H
#define MX_RUNTIME_STORE_MANIFEST_FILE_H

#include "mxjit.h"

typedef mxjit_status mx_manifest_checker(const char *source, const char *name);

/* Creates the file if need be, and fails unless it is a manifest that can be added to. One that has
 * more than comments and a problem on each line is a script, which only `check_script` can judge;
 * that may be NULL. `found` gets a path from malloc that outlasts a change of the working
 * folder. */
mxjit_status mx_manifest_start(const char *path, mx_manifest_checker *check_script, char **found);

/* Adds a resolved problem's line, unless it is there. Many processes may do so at once. */
mxjit_status mx_manifest_note(const char *path, const mxjit_problem *problem, const char *schedule);

#endif
