/* Checking and timing the points of a benchmark, through the library's workloads. */
#ifndef MX_CLI_BENCH_MEASURE_H
#define MX_CLI_BENCH_MEASURE_H

#include "cli/bench/point.h"
#include "mxjit_workload.h"

enum { BENCH_NOTE_BYTES = 512 };

typedef enum { BENCH_RIGHT, BENCH_WRONG, BENCH_REFUSED } bench_verdict;

typedef struct {
    bench_verdict verdict;
    double microseconds; /* for one call; NaN unless it was right and was timed */
    char note[BENCH_NOTE_BYTES];
} bench_result;

typedef struct {
    const bench_settings *settings;
    mxjit_device *device;
    mxjit_workload *workload;
    bench_point loaded; /* the workload's weights, and the largest M that it serves */
} bench_session;

/* Refuses a device that cannot time, unless the settings ask only for checks. */
bench_session bench_open(const bench_settings *settings);
void bench_close(bench_session *session);

/* Makes the workload that serves the point's weights for every M up to `max_m`, unless the session
 * has it. */
void bench_load(bench_session *session, const bench_point *point, int64_t max_m,
                const mxjit_plan *plan);

/* The workload is loaded. A `cutoff` that is not 0 ends the timing after a replay slower than that.
 * Here and below, a failure of the device itself ends the program. */
bench_result bench_measure(const bench_session *session, const bench_point *point,
                           const mxjit_plan *plan, bench_variant variant, double cutoff);

/* A subject that fails outside the library explains itself in `note`, which is otherwise empty. */
bench_result bench_measure_subject(const bench_session *session, mxjit_subject subject,
                                   const char *note);

/* Standard normal values in bf16, for free(). */
uint16_t *bench_gaussian(int64_t count, uint64_t seed);

#endif
