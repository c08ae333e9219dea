/* The vendors' tools and runtimes, where pip has put them. */
#ifndef MX_RUNTIME_BASE_PIP_H
#define MX_RUNTIME_BASE_PIP_H

#include <limits.h>
#include <stdbool.h>

/* Looks for a file, such as "torch/lib/libamdhip64.so", in each folder of Python packages from
 * which the process has loaded a library. Our own wheel's folder is one. */
bool mx_pip_find(const char *name, char path[PATH_MAX]);

#endif
