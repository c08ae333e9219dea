/* Lua's standard streams, which the sandbox keeps out of reach. See cmake/dependencies.cmake. */
#include <stdio.h>

/* NOLINTBEGIN(misc-use-internal-linkage): Lua's objects refer to them. */
FILE *mx_lua_stdin;
FILE *mx_lua_stdout;
FILE *mx_lua_stderr;
/* NOLINTEND(misc-use-internal-linkage) */
