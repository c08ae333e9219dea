/* The simulator, posing as a GPU whose times the test dictates. A kernel is known by its group_m,
 * which changes nothing else in so small a product. */
#ifndef MX_TIMED_SIMULATOR_H
#define MX_TIMED_SIMULATOR_H

#include "tests/support/harness.h"

enum { TIMED_K = 128 };

typedef struct {
    double microseconds[16]; /* by group_m; 0 stands for 10 */
    int slow_when_ragged;    /* this group_m takes 11 whenever it has 3 blocks */
    int drops_k_tail;        /* this one never sees the last 32 k of x */
    int idle_in_graphs;      /* and this one does nothing in a graph */
    int replays;             /* counts those that were timed */
} timed_script;

extern timed_script timed;

/* Its cache is in the scratch folder. `records` is a name there, or NULL for the default. */
mxjit_device *timed_open(const char *records);

/* N = 32, so that the configurations of timed_config have a block for each 8 rows. */
mxjit_problem timed_problem(int64_t min_m, int64_t max_m);
const char *timed_config(int group_m);

/* That of the kernel which a plan takes for this M. */
int planned_group_m(mxjit_device *device, int64_t m);

#endif
