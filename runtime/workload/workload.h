/* What the library itself asks of a workload, beyond mxjit_workload.h. */
#ifndef MX_RUNTIME_WORKLOAD_H
#define MX_RUNTIME_WORKLOAD_H

#include "mxjit_workload.h"

/* Refuses an op that is no product. */
mxjit_status mx_workload_serves(const mxjit_problem *problem);

/* As mxjit_workload_time with these `replays` and this `hopeless`, but without the check. */
mxjit_status mx_workload_time(mxjit_workload *workload, const mxjit_plan *plan, int64_t m,
                              int replays, double cutoff, double *microseconds);

/* The least that a call must do: floating-point operations, and bytes to and from memory. */
typedef struct {
    double flops;
    double bytes;
} mx_work;

mx_work mx_work_of(const mxjit_problem *problem, int64_t m);

#endif
