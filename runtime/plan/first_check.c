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

enum {
    MOST_TOKENS = 133, /* more than one tile of most kernels, and ragged against all of them */
    FEW_UNITS = 7,     /* so that a block takes many tiles, as it would at a larger M */
    PRODUCTS_TO_CHECK = 1 << 26,
};

static bool is_unproven(const mxjit_device *device, const mx_kernel *kernel) {
    const mx_driver *driver = device->driver;
    return device->first_checks.policy == MX_CHECK_ALL || kernel->is_unproven ||
           (driver->has_tested_assembler &&
            !driver->has_tested_assembler(device->self, kernel->binary));
}

static bool is_due(const mxjit_device *device, const mx_kernel *kernel) {
    for (size_t i = 0; i < device->first_checks.count; i++)
        if (memcmp(&device->first_checks.passed[i], &kernel->key, sizeof kernel->key) == 0)
            return false;
    return is_unproven(device, kernel);
}

static bool any_is_due(const mxjit_plan *plan, const mx_steps *steps) {
    for (int i = 0; i < steps->count; i++)
        if (is_due(plan->device, &plan->program->kernels[steps->kernels[i]]))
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
        if (is_due(plan->device, kernel))
            passed[first_checks->count++] = kernel->key;
    }
    return MXJIT_OK;
}

/* Any of a bucket's products could be the wrong one. Returns whether that is news. */
static bool note_failed(const mxjit_plan *plan, const mx_bucket *bucket, mx_failures *failures) {
    mx_failure failure = {bucket->min_m, bucket->max_m, 0};
    for (int i = 0; i < bucket->steps.count; i++)
        failure.loops |= mx_linked_jit->loop_of(&plan->program->kernels[bucket->steps.kernels[i]]);
    bool is_new = failure.loops & ~mx_failed_loops(failures, failure.min_m, failure.max_m);
    if (!is_new || failures->count == MX_COUNT(failures->of))
        return false;
    failures->of[failures->count++] = failure;
    return true;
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
static mxjit_status check_bucket(const mxjit_plan *plan, const mx_bucket *bucket, mxjit_plan *alone,
                                 mxjit_workload **workload) {
    const mx_program *program = plan->program;
    alone->program->buckets[0] = *bucket;
    alone->program->buckets[0].min_m = 1;
    alone->compute_units = bucket->max_m > MOST_TOKENS ? FEW_UNITS : 0;
    int64_t most_m = mx_min(program->buckets[program->bucket_count - 1].max_m, MOST_TOKENS);
    int64_t m = mx_min(bucket->max_m, MOST_TOKENS);
    mxjit_status status = mx_is_cast(&plan->problem) ? mx_check_cast(alone, m)
                                                     : check_product(alone, most_m, m, workload);
    const char *name = program->kernels[bucket->steps.kernels[bucket->steps.main]].name;
    if (status != MXJIT_OK)
        return MX_FAIL(status, "%s did not pass its first check on %s (%s): %s", name,
                       plan->device->facts.name, plan->device->facts.target, mxjit_last_error());
    mx_log(plan->device, "checked %s against the reference", name);
    MX_TRY(note_passed(plan, &bucket->steps));
    return note_passed(plan, &program->repack);
}

static mxjit_status check_buckets(const mxjit_plan *plan, mxjit_plan *alone,
                                  mxjit_workload **workload, mx_failures *failures) {
    const mx_program *program = plan->program;
    mxjit_status verdict = MXJIT_OK;
    for (const mx_bucket *bucket = program->buckets;
         bucket < program->buckets + program->bucket_count; bucket++) {
        if (!any_is_due(plan, &bucket->steps) && !any_is_due(plan, &program->repack))
            continue;
        mxjit_status status = check_bucket(plan, bucket, alone, workload);
        if (status == MXJIT_OK)
            continue;
        if (status != MXJIT_WRONG_RESULT || !failures || !note_failed(plan, bucket, failures))
            return status;
        mx_log(plan->device, "%s; looking for another loop", mxjit_last_error());
        verdict = status;
    }
    return verdict;
}

static mxjit_status check_privately(const mxjit_plan *plan, mxjit_plan *alone,
                                    mx_failures *failures) {
    const mxjit_device *device = plan->device;
    if (device->driver->begin_private_work)
        MX_TRY(device->driver->begin_private_work(device->self));
    mxjit_workload *workload = NULL;
    mxjit_status status = check_buckets(plan, alone, &workload, failures);
    mxjit_workload_destroy(workload);
    if (device->driver->end_private_work)
        device->driver->end_private_work(device->self);
    return status;
}

static bool has_unproven_kernel(const mxjit_plan *plan) {
    for (int i = 0; i < plan->program->kernel_count; i++)
        if (is_unproven(plan->device, &plan->program->kernels[i]))
            return true;
    return false;
}

mxjit_status mx_first_check(const mxjit_plan *plan, mx_failures *failures) {
    mx_first_checks *first_checks = &plan->device->first_checks;
    bool only_unpacks = plan->problem.flags & MXJIT_PROBLEM_UNPACK;
    if (first_checks->policy == MX_CHECK_NONE || only_unpacks || !has_unproven_kernel(plan))
        return MXJIT_OK;
    mxjit_plan alone = *plan;
    alone.program = malloc(sizeof *alone.program);
    if (!alone.program)
        return MX_OUT_OF_MEMORY();
    *alone.program = *plan->program;
    alone.program->bucket_count = 1;
    alone.problem.min_m = 1;

    pthread_mutex_lock(&first_checks->lock);
    mxjit_status status = check_privately(plan, &alone, failures);
    pthread_mutex_unlock(&first_checks->lock);
    free(alone.program);
    return status;
}
