#include "runtime/trial.h"

#include <stdlib.h>
#include <string.h>

#include "mxjit_workload.h"
#include "runtime/arithmetic.h"
#include "runtime/casts.h"
#include "runtime/log.h"
#include "runtime/plan.h"
#include "runtime/status.h"
#include "runtime/workload/cast_check.h"

/* More than one tile of most kernels, and ragged against all of them. */
enum { MOST_TOKENS = 133, PRODUCTS_TO_CHECK = 1 << 26 };

void mx_trials_open(mx_trials *trials, mx_trial_policy policy) {
    *trials = (mx_trials){.policy = policy, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void mx_trials_close(mx_trials *trials) {
    free(trials->passed);
}

static bool is_due(const mx_trials *trials, const mx_kernel *kernel) {
    for (size_t i = 0; i < trials->count; i++)
        if (memcmp(&trials->passed[i], &kernel->key, sizeof kernel->key) == 0)
            return false;
    return trials->policy == MX_TRY_ALL || kernel->is_unproven;
}

static bool any_is_due(const mxjit_plan *plan, const mx_steps *steps) {
    for (int i = 0; i < steps->count; i++)
        if (is_due(&plan->device->trials, &plan->program->kernels[steps->kernels[i]]))
            return true;
    return false;
}

static mxjit_status note_passed(const mxjit_plan *plan, const mx_steps *steps) {
    mx_trials *trials = &plan->device->trials;
    mx_key *passed = reallocarray(trials->passed, trials->count + MX_MAX_STEPS, sizeof *passed);
    if (!passed)
        return MX_OUT_OF_MEMORY();
    trials->passed = passed;
    for (int i = 0; i < steps->count; i++) {
        const mx_kernel *kernel = &plan->program->kernels[steps->kernels[i]];
        if (is_due(trials, kernel))
            passed[trials->count++] = kernel->key;
    }
    return MXJIT_OK;
}

/* The workload serves every route, so the first to need it makes it. */
static mxjit_status check_product(const mxjit_plan *plan, int64_t most_m, int64_t m,
                                  mxjit_workload **workload) {
    if (!*workload) {
        mxjit_workload_method method = {.size = sizeof method, .budget = PRODUCTS_TO_CHECK};
        MX_TRY(mxjit_workload_create(plan, most_m, workload));
        MX_TRY(mxjit_workload_configure(*workload, &method));
    }
    return mxjit_workload_check(*workload, plan, m, NULL);
}

/* A kernel is right for any M below its route's, so `alone` sends every M to one route. */
static mxjit_status try_routes(const mxjit_plan *plan, mxjit_plan *alone,
                               mxjit_workload **workload) {
    const mx_program *program = plan->program;
    int64_t most_m = mx_min(program->routes[program->route_count - 1].max_m, MOST_TOKENS);
    for (const mx_route *route = program->routes; route < program->routes + program->route_count;
         route++) {
        if (!any_is_due(plan, &route->steps))
            continue;
        alone->program->routes[0] = *route;
        alone->program->routes[0].min_m = 1;
        int64_t m = mx_min(route->max_m, MOST_TOKENS);
        mxjit_status status = mx_is_cast(&plan->problem)
                                  ? mx_check_cast(alone, m)
                                  : check_product(alone, most_m, m, workload);
        const char *name = program->kernels[route->steps.kernels[route->steps.main]].name;
        if (status != MXJIT_OK)
            return MX_FAIL(status, "%s did not pass its first check on %s (%s): %s", name,
                           plan->device->facts.name, plan->device->facts.target,
                           mxjit_last_error());
        mx_log(plan->device, "checked %s against the reference", name);
        MX_TRY(note_passed(plan, &route->steps));
    }
    return MXJIT_OK;
}

mxjit_status mx_try_plan(const mxjit_plan *plan) {
    mx_trials *trials = &plan->device->trials;
    bool is_unproven = plan->program->kernel_count > 0 && plan->program->kernels[0].is_unproven;
    if (trials->policy == MX_TRY_NONE || (trials->policy == MX_TRY_UNPROVEN && !is_unproven))
        return MXJIT_OK;
    mxjit_plan alone = *plan;
    alone.program = malloc(sizeof *alone.program);
    if (!alone.program)
        return MX_OUT_OF_MEMORY();
    *alone.program = *plan->program;
    alone.program->route_count = 1;
    alone.problem.min_m = 1;

    mxjit_workload *workload = NULL;
    pthread_mutex_lock(&trials->lock);
    mxjit_status status = try_routes(plan, &alone, &workload);
    mxjit_workload_destroy(workload);
    pthread_mutex_unlock(&trials->lock);
    free(alone.program);
    return status;
}
