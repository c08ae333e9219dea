/* The lines of a sweep: reading them, and writing what became of them. */
#ifndef MX_CLI_BENCH_SWEEP_LINES_H
#define MX_CLI_BENCH_SWEEP_LINES_H

#include "cli/bench/peers.h"
#include "cli/common/output.h"

enum { BENCH_LINE_BYTES = 512 };

/* X(state, its name in the CSV). From BENCH_LINE_OK on they are final. */
#define BENCH_LINE_STATES(X)                                                                       \
    X(WAITING, "skipped")                                                                          \
    X(PLANNING, "skipped")                                                                         \
    X(SUSPECT, "skipped") /* one of several being planned when the worker died */                  \
    X(RUNNING, "skipped")                                                                          \
    X(OK, "ok")                                                                                    \
    X(ILLEGAL, "illegal")                                                                          \
    X(WRONG, "wrong")                                                                              \
    X(FAILED, "failed")                                                                            \
    X(CRASHED, "crashed")

typedef enum {
#define BENCH_STATE(state, name) BENCH_LINE_##state,
    BENCH_LINE_STATES(BENCH_STATE) BENCH_LINE_STATE_COUNT
#undef BENCH_STATE
} bench_line_state;

typedef struct {
    int number;
    bench_point point; /* its format is MXJIT_NONE if the line is malformed */
    char table[BENCH_LINE_BYTES];
    bench_line_state state;
    double microseconds[BENCH_NO_PDL + 1]; /* by variant; NaN where not timed */
} bench_line;

typedef struct {
    bench_line *lines; /* by point and then by number, in memory that child processes share */
    int count;
    cli_output *csv;
} bench_lines;

/* Starts the CSV too, with a row for each malformed line. */
bench_lines bench_read_lines(const char *path, bench_point kind, cli_output *csv);
void bench_free_lines(bench_lines *sweep);

/* Sets the line's last state, and writes and flushes its row. Threads may call it at once. */
void bench_settle(const bench_lines *sweep, bench_line *line, bench_line_state state,
                  const char *note);

/* Prints the fastest line of each point, and how many lines ended in each way. */
void bench_summarize(FILE *to, const bench_lines *sweep, const bench_table *peers);

#endif
