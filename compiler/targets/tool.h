/* Running a vendor's assembler, with no file on disk. */
#ifndef MX_COMPILER_TARGETS_TOOL_H
#define MX_COMPILER_TARGETS_TOOL_H

#include "mxjit.h"
#include "runtime/program/program.h"

enum { MX_PATH_BYTES = 4096 };

/* Looks in the `bin` of the toolkit that `variable` names, or of the usual one if it is not set,
 * and then along PATH. */
bool mx_tool_find(const char *name, const char *variable, const char *usual_toolkit,
                  char path[MX_PATH_BYTES]);

/* Runs `tool option INPUT -o OUTPUT`. What it complains of goes into the error message, if it
 * fails. */
mxjit_status mx_tool_run(const char *tool, const char *option, const void *input, size_t size,
                         mx_bytes *output);

#endif
