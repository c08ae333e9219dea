/* The plan handle: a program, loaded onto a device. It never changes, so threads can share it. */
#ifndef MX_RUNTIME_LAUNCH_PLAN_H
#define MX_RUNTIME_LAUNCH_PLAN_H

#include "runtime/device/device.h"

struct mxjit_plan {
    mxjit_device *device;
    mxjit_problem problem; /* resolved */
    mx_program *program;
    int compute_units; /* if not 0, its launches use no more than so many */
    int loaded;
    void *functions[MX_MAX_KERNELS]; /* the driver's handle for each of the program's kernels */
};

static inline int mx_plan_compute_units(const mxjit_plan *plan) {
    int all = plan->device->facts.compute_units;
    return plan->compute_units > 0 && plan->compute_units < all ? plan->compute_units : all;
}

/* Loads the program's kernels. After a failure, `loaded` is the index of the one that failed. */
mxjit_status mx_plan_load(mxjit_plan *plan);

/* Unloads the kernels and frees the program. */
void mx_plan_unload(mxjit_plan *plan);

/* Loads a program of this resolved problem. It takes the program over, even if it fails. */
mxjit_status mx_plan_adopt(mxjit_device *device, const mxjit_problem *problem, mx_program *program,
                           mxjit_plan **plan);

/* Refuses a null plan, and one for another op. */
mxjit_status mx_plan_check_op(const mxjit_plan *plan, mxjit_op op);

#endif
