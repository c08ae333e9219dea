/* mxjit_plan_create: finds or compiles a program, loads it, and gives it its first check. */
#include <stdlib.h>

#include "runtime/base/status.h"
#include "runtime/device/log.h"
#include "runtime/launch/plan.h"
#include "runtime/plan/first_check.h"
#include "runtime/plan/request.h"
#include "runtime/store/manifest_file.h"

/* A stored kernel may have been assembled for a newer driver. Then the next place has its turn. */
static mxjit_status load_program(mxjit_plan *plan, mx_request *request) {
    for (;;) {
        MX_TRY(mx_request_program(plan->device, request, &plan->program));
        mxjit_status status = mx_plan_load(plan);
        if (status == MXJIT_OK || status == MXJIT_OUT_OF_MEMORY || !plan->device->may_compile)
            return status;
        mx_origin origin = plan->program->kernels[plan->loaded].origin;
        if (origin == MX_FROM_COMPILER)
            return status;
        mx_log(plan->device, "passing over the %s: %s", mx_origin_names[origin],
               mxjit_last_error());
        request->first_origin = origin + 1;
        mx_plan_unload(plan);
    }
}

/* Where a kernel is wrong, plans again without its loop, for as long as that finds new failures.
 * Batch invariance needs one loop for every M and in every process, so it has no such way out. */
static mxjit_status check_or_replace(mxjit_plan *plan, mx_request request) {
    mx_failures failures = {0};
    bool may_replace =
        plan->device->may_compile && !(plan->problem.flags & MXJIT_PROBLEM_BATCH_INVARIANT);
    request.failures = &failures;
    for (;;) {
        int known = failures.count;
        mx_log_program(plan->device, &plan->problem, plan->program);
        mxjit_status status = mx_first_check(plan, may_replace ? &failures : NULL);
        if (status != MXJIT_WRONG_RESULT || failures.count == known)
            return status;
        mx_plan_unload(plan);
        MX_TRY(load_program(plan, &request));
    }
}

static mxjit_status fill_plan(mxjit_plan *plan, const mxjit_problem *problem,
                              const mxjit_plan_options *options) {
    mxjit_device *device = plan->device;
    mx_request request;
    MX_TRY(mx_request_read(device, problem, options, &plan->problem, &request));
    mxjit_status status = load_program(plan, &request);
    if (device->manifest && (status == MXJIT_OK || status == MXJIT_NO_KERNEL))
        MX_TRY(mx_manifest_note(device->manifest, request.problem, request.schedule));
    MX_TRY(status);
    return check_or_replace(plan, request);
}

mxjit_status mxjit_plan_create(mxjit_device *device, const mxjit_problem *problem,
                               const mxjit_plan_options *options, mxjit_plan **plan) {
    MX_TRY(mx_check_given("the place for the plan", plan));
    *plan = NULL;
    MX_TRY(mx_device_check_online(device));
    mxjit_plan *made = calloc(1, sizeof *made);
    if (!made)
        return MX_OUT_OF_MEMORY();
    made->device = device;
    mxjit_status status = fill_plan(made, problem, options);
    if (status == MXJIT_OK)
        *plan = made;
    else
        mxjit_plan_destroy(made);
    return status;
}
