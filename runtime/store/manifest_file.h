/* The manifest in which a live process notes the problems that it plans. */
#ifndef MX_RUNTIME_STORE_MANIFEST_FILE_H
#define MX_RUNTIME_STORE_MANIFEST_FILE_H

#include "mxjit.h"

/* Creates the file if need be, and fails unless it can be added to. `found` gets a path from malloc
 * that outlasts a change of the working folder. */
mxjit_status mx_manifest_start(const char *path, char **found);

/* Adds a resolved problem's line, unless it is there. Many processes may do so at once. */
mxjit_status mx_manifest_note(const char *path, const mxjit_problem *problem, const char *schedule);

#endif
