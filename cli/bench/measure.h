/* The method: how any product is checked and timed. */
#ifndef MX_CLI_BENCH_MEASURE_H
#define MX_CLI_BENCH_MEASURE_H

#include "cli/bench/rig.h"

enum { BENCH_NOTE_BYTES = 512 };

/* Something that computes a cell into the rig's y. Where a function fails, it explains in `note`.
 */
typedef struct {
    const bench_cell *cell;
    void *self;
    bool (*launch)(void *self, int call, char note[BENCH_NOTE_BYTES]);
    bool (*verify)(void *self, char note[BENCH_NOTE_BYTES]);
    double hopeless; /* if not 0, a replay that is slower than this is the last */
} bench_subject;

typedef enum { BENCH_RIGHT, BENCH_WRONG, BENCH_REFUSED } bench_verdict;

typedef struct {
    bench_verdict verdict;
    double microseconds; /* for one call; NaN unless it was right and was timed */
    char note[BENCH_NOTE_BYTES];
} bench_result;

/* The rig is prepared for the cell. A failure of the device itself ends the program. */
bench_result bench_measure(bench_rig *rig, const bench_subject *subject);

#endif
