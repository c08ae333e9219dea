/* A progress bar on standard error, if that is a terminal, and stopping in good order. */
#ifndef MX_CLI_COMMON_PROGRESS_H
#define MX_CLI_COMMON_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

/* Draws over the last bar. */
void cli_show_progress(int64_t done, int64_t total, const char *note);

/* Call this before printing anything else. */
void cli_hide_progress(void);

/* From now on the first SIGINT or SIGTERM only makes cli_interrupted true. */
void cli_catch_interrupts(void);
bool cli_interrupted(void);

#endif
