/* Stands in for the standard streams in static dependencies. See dependencies.cmake. */
#include <stdio.h>

/* NOLINTBEGIN(misc-use-internal-linkage): the dependencies' objects refer to them. */
FILE *mx_no_stdin;
FILE *mx_no_stdout;
FILE *mx_no_stderr;
/* NOLINTEND(misc-use-internal-linkage) */
