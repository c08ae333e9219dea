/* Workloads: any problem on seeded random data, to check its kernels and to time them.
 *
 * A workload owns its buffers and its stream, and serves one thread at a time. Its calls allocate
 * and wait for the device, so none may be made while a graph is being captured. */
#ifndef MXJIT_WORKLOAD_H
#define MXJIT_WORKLOAD_H

#include "mxjit_host.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mxjit_workload mxjit_workload;

/* Draws operands for every M up to `max_m`, and repacks the weights. From then on it takes any plan
 * of that device and problem, whatever its schedule and its range of M. */
MXJIT_API mxjit_status mxjit_workload_create(const mxjit_plan *plan, int64_t max_m,
                                             mxjit_workload **workload);
MXJIT_API void mxjit_workload_destroy(mxjit_workload *workload);

typedef struct mxjit_workload_method {
    size_t size;
    int32_t no_overlap; /* launch with MXJIT_LAUNCH_NO_OVERLAP */
    int32_t replays;    /* default: 9 */
    double hopeless;    /* a replay of more microseconds than this is the last; default: no limit */
    int64_t budget;     /* of a check; default: two billion products */
    double skew;        /* expert e is picked in proportion to (e + 1)^-skew; default: uniform */
} mxjit_workload_method;

/* Sets how the calls below check and time. */
MXJIT_API mxjit_status mxjit_workload_configure(mxjit_workload *workload,
                                                const mxjit_workload_method *method);

/* Launches into poisoned memory, and judges as mxjit_host_check does: every element, or samples if
 * that would take more than the budget. `report` may be NULL. */
MXJIT_API mxjit_status mxjit_workload_check(mxjit_workload *workload, const mxjit_plan *plan,
                                            int64_t m, mxjit_check_report *report);

/* The median time of one call among many in a graph, with constant weights that miss the device's
 * caches. The simulator gives MXJIT_UNSUPPORTED. */
MXJIT_API mxjit_status mxjit_workload_time(mxjit_workload *workload, const mxjit_plan *plan,
                                           int64_t m, double *microseconds);

#ifdef __cplusplus
}
#endif
#endif
