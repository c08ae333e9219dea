/* Following recipes: the part of a launch that every op shares.
 *
 * All of a call's kernels are prepared before the first is started, so a refusal leaves nothing
 * half done. Nothing here allocates, locks or waits. */
#ifndef MX_RUNTIME_LAUNCH_H
#define MX_RUNTIME_LAUNCH_H

#include "runtime/launch/plan.h"
#include "runtime/program/operands.h"

typedef struct {
    void *stream;
    bool may_overlap;
    int64_t inputs[MX_INPUT_COUNT]; /* the op's arguments; the device's facts are added */
} mx_call;

typedef struct {
    int64_t workspace_bytes; /* what the op must find in its workspace before it starts them */
    int count;
    mx_launch launches[MX_MAX_STEPS];
} mx_launches;

/* `m` lies in the range of the plan's problem. */
const mx_steps *mx_steps_for(const mxjit_plan *plan, int64_t m);

/* Leaves out a step whose recipe asks for no blocks. */
mxjit_status mx_launches_prepare(const mxjit_plan *plan, const mx_steps *steps, mx_call *call,
                                 mx_launches *launches);

mxjit_status mx_launches_start(const mxjit_plan *plan, const mx_launches *launches);

/* mxjit_launch and mxjit_repack, for a plan that is known to be a product's. */
mxjit_status mx_launch_product(const mxjit_plan *plan, const mx_arguments *arguments,
                               const mxjit_launch_args *args);
mxjit_status mx_launch_repack(const mxjit_plan *plan, const mx_arguments *arguments, void *stream,
                              void *packed, size_t packed_bytes, mxjit_weights *weights);

#endif
