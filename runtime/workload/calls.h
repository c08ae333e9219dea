/* How each op is launched on drawn operands, and how its result is judged. */
#ifndef MX_RUNTIME_WORKLOAD_CALLS_H
#define MX_RUNTIME_WORKLOAD_CALLS_H

#include "mxjit_host.h"
#include "runtime/workload/operands.h"

typedef struct {
    const mxjit_plan *plan;
    const mx_drawn *drawn;
    void *stream;
    int64_t m;
    int64_t first_token; /* of the routing; a result can be judged only if this is 0 */
    mxjit_weights weights;
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags; /* MXJIT_LAUNCH_* */
} mx_drawn_call;

mxjit_status mx_launch_drawn(const mx_drawn_call *call);

/* Judges the host's y, spending about `budget` products. */
mxjit_status mx_check_drawn(const mx_drawn_call *call, int64_t budget, mxjit_check_report *report);

#endif
