#include "runtime/plan/first_check.h"

#include <stdlib.h>
#include <string.h>

#include "mxjit_workload.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/device/log.h"
#include "runtime/launch/plan.h"
#include "runtime/problem/casts.h"
#include "runtime/workload/cast_check.h"

/* More than one tile of most kernels, and ragged against all of them. */
enum { MOST_TOKENS = 133, PRODUCTS_TO_CHECK = 1 << 26 };

static bool is_due(const mx_first_checks *first_checks, const mx_kernel *kernel) {
    for (size_t i = 0; i < first_checks->count; i++)
        if (memcmp(&first_checks->passed[i], &kernel->key, sizeof kernel->key) == 0)
            return false;
    return first_checks->policy == MX_CHECK_ALL || kernel->is_unproven;
}

static bool any_is_due(const mxjit_plan *plan, const mx_steps *steps) {
    for (int i = 0; i < steps->count; i++)
        if (is_due(&plan->device->first_checks, &plan->program->kernels[steps->kernels[i]]))
            return true;
    return false;
}

static mxjit_status note_passed(const mxjit_plan *plan, const mx_steps *steps) {
    mx_first_checks *first_checks = &plan->device->first_checks;
    mx_key *passed =
        reallocarray(first_checks->passed, first_checks->count + MX_MAX_STEPS, sizeof *passed);
    if (!passed)
        return MX_OUT_OF_MEMORY();
    first_checks->passed = passed;
    for (int i = 0; i < steps->count; i++) {
        const mx_kernel *kernel = &plan->program->kernels[steps->kernels[i]];
        if (is_due(first_checks, kernel))
            passed[first_checks->count++] = kernel->key;
    }
    return MXJIT_OK;
}

/* The workload serves every bucket, so the first to need it makes it. */
static mxjit_status check_product(const mxjit_plan *plan, int64_t most_m, int64_t m,
                                  mxjit_workload **workload) {
    if (!*workload) {
        mxjit_workload_method method = {.size = sizeof method, .budget = PRODUCTS_TO_CHECK};
        MX_TRY(mxjit_workload_create(plan, most_m, workload));
        MX_TRY(mxjit_workload_configure(*workload, &method));
    }
    return mxjit_workload_check(*workload, plan, m, NULL);
}

/* A kernel is right for any M below its bucket's, so `alone` sends every M to one bucket. */
static mxjit_status check_buckets(const mxjit_plan *plan, mxjit_plan *alone,
                                  mxjit_workload **workload) {
    const mx_program *program = plan->program;
    int64_t most_m = mx_min(program->buckets[program->bucket_count - 1].max_m, MOST_TOKENS);
    for (const mx_bucket *bucket = program->buckets;
         bucket < program->buckets + program->bucket_count; bucket++) {
        if (!any_is_due(plan, &bucket->steps))
            continue;
        alone->program->buckets[0] = *bucket;
        alone->program->buckets[0].min_m = 1;
        int64_t m = mx_min(bucket->max_m, MOST_TOKENS);
        mxjit_status status = mx_is_cast(&plan->problem)
                                  ? mx_check_cast(alone, m)
                                  : check_product(alone, most_m, m, workload);
        const char *name = program->kernels[bucket->steps.kernels[bucket->steps.main]].name;
        if (status != MXJIT_OK)
            return MX_FAIL(status, "%s did not pass its first check on %s (%s): %s", name,
                           plan->device->facts.name, plan->device->facts.target,
                           mxjit_last_error());
        mx_log(plan->device, "checked %s against the reference", name);
        MX_TRY(note_passed(plan, &bucket->steps));
    }
    return MXJIT_OK;
}

mxjit_status mx_first_check(const mxjit_plan *plan) {
    mx_first_checks *first_checks = &plan->device->first_checks;
    bool is_unproven = plan->program->kernel_count > 0 && plan->program->kernels[0].is_unproven;
    if (first_checks->policy == MX_CHECK_NONE ||
        (first_checks->policy == MX_CHECK_UNPROVEN && !is_unproven))
        return MXJIT_OK;
    mxjit_plan alone = *plan;
    alone.program = malloc(sizeof *alone.program);
    if (!alone.program)
        return MX_OUT_OF_MEMORY();
    *alone.program = *plan->program;
    alone.program->bucket_count = 1;
    alone.problem.min_m = 1;

    mxjit_workload *workload = NULL;
    pthread_mutex_lock(&first_checks->lock);
    mxjit_status status = check_buckets(plan, &alone, &workload);
    mxjit_workload_destroy(workload);
    pthread_mutex_unlock(&first_checks->lock);
    free(alone.program);
    return status;
}
