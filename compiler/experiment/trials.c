#include "compiler/experiment/trials.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_workload.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/parallel.h"
#include "runtime/launch/plan.h"

typedef struct {
    mxjit_device *device;
    const mxjit_experiment_args *args;
    mx_trial *trials;
    int count;
    pthread_t caller;
    _Atomic bool stopped;
} session;

static void report(session *s, const mx_trial *trial, const char *note) {
    mxjit_tune_progress progress = {.size = sizeof progress,
                                    .done = trial - s->trials,
                                    .total = s->count,
                                    .problem = trial->name,
                                    .min_m = trial->m,
                                    .max_m = trial->m,
                                    .note = note};
    if (s->args->observer && s->args->observer(s->args->context, &progress) != 0)
        s->stopped = true;
}

static void settle(mx_trial *trial, mx_trial_status status, const char *reason) {
    trial->status = status;
    (void)snprintf(trial->reason, sizeof trial->reason, "%s", reason);
}

/* ---- Compiling ------------------------------------------------------------------------------ */

static void share_kernels(const session *s) {
    for (mx_trial *trial = s->trials; trial < s->trials + s->count; trial++) {
        mx_choice *own = &trial->candidate.choice;
        own->min_m = own->max_m = trial->m;
        mx_trial *first = s->trials;
        while (strcmp(first->name, trial->name) != 0 || first->status != trial->status ||
               memcmp(first->candidate.choice.configs, own->configs, sizeof own->configs) != 0)
            first++;
        trial->builder = first;
        first->candidate.choice.min_m = mx_min(first->candidate.choice.min_m, trial->m);
        first->candidate.choice.max_m = mx_max(first->candidate.choice.max_m, trial->m);
    }
}

/* A GPU's plan has the binary. Otherwise the assembler is asked for it, if there is one. */
static mxjit_status inspect(mxjit_device *device, mx_trial *trial) {
    const mx_target *target;
    MX_TRY(mx_target_find(device->facts.target, &target));
    if (!target->isa->inspect)
        return MXJIT_OK;
    if (mx_device_is_gpu(device)) {
        const mx_program *program = trial->candidate.plan->program;
        const mx_steps *steps = &program->buckets[0].steps;
        target->isa->inspect(program->kernels[steps->kernels[steps->main]].binary,
                             &trial->footprint);
        return MXJIT_OK;
    }
    mxjit_problem problem = trial->problem;
    mx_request request;
    mx_bytes binary;
    MX_TRY(mx_candidate_request(&trial->candidate, &problem, &request));
    MX_TRY(mx_linked_jit->emit(device, &request, trial->m, MXJIT_CODE_BINARY, &binary));
    target->isa->inspect(binary, &trial->footprint);
    free(binary.data);
    return MXJIT_OK;
}

static void compile(void *context, int64_t index) {
    session *s = context;
    mx_trial *trial = &s->trials[index];
    if (s->stopped || trial->builder != trial || trial->status != MX_TRIAL_COMPILED)
        return;
    if (pthread_equal(pthread_self(), s->caller))
        report(s, trial, "compiling");
    if (s->device->driver)
        mx_candidate_compile(s->device, &trial->problem, &trial->candidate);
    if (trial->candidate.failure[0]) {
        settle(trial, MX_TRIAL_FAILED, trial->candidate.failure);
        return;
    }
    mxjit_status status = inspect(s->device, trial);
    if (status != MXJIT_OK)
        settle(trial, status == MXJIT_UNSUPPORTED ? MX_TRIAL_COMPILED : MX_TRIAL_FAILED,
               mxjit_last_error());
}

/* ---- Running -------------------------------------------------------------------------------- */

static mxjit_status measure(session *s, mxjit_workload *workload, mx_trial *trial) {
    const mxjit_plan *plan = trial->builder->candidate.plan;
    report(s, trial, "running");
    bool can_time = mx_device_is_gpu(s->device);
    mxjit_status status = can_time
                              ? mxjit_workload_time(workload, plan, trial->m, &trial->microseconds)
                              : mxjit_workload_check(workload, plan, trial->m, NULL);
    if (status == MXJIT_WRONG_RESULT) {
        settle(trial, MX_TRIAL_WRONG, mxjit_last_error());
        return MXJIT_OK;
    }
    trial->status = can_time ? MX_TRIAL_TIMED : MX_TRIAL_CHECKED;
    if (status == MXJIT_OK)
        return MXJIT_OK;
    char text[MX_CANDIDATE_TEXT_BYTES];
    mx_candidate_describe(&trial->problem, &trial->candidate, text);
    return MX_FAIL(status, "%s (for %s with %s)", mxjit_last_error(), trial->name, text);
}

static bool waits_with(const mx_trial *trial, const mx_trial *first) {
    return trial->status == MX_TRIAL_COMPILED && strcmp(trial->name, first->name) == 0;
}

/* Measures every trial of this one's problem, on one workload. */
static mxjit_status measure_problem(session *s, mx_trial *first) {
    mx_trial *end = s->trials + s->count;
    int64_t max_m = 0;
    for (const mx_trial *trial = first; trial < end; trial++)
        max_m = waits_with(trial, first) ? mx_max(max_m, trial->m) : max_m;
    mxjit_workload *workload;
    mxjit_status status = mxjit_workload_create(first->builder->candidate.plan, max_m, &workload);
    for (mx_trial *trial = first; status == MXJIT_OK && !s->stopped && trial < end; trial++)
        if (waits_with(trial, first))
            status = measure(s, workload, trial);
    mxjit_workload_destroy(workload);
    return status;
}

mxjit_status mx_trials_run(mxjit_device *device, const mxjit_experiment_args *args,
                           mx_trial trials[], int count) {
    session s = {device, args, trials, count, .caller = pthread_self()};
    share_kernels(&s);
    mx_parallel_for(count, MX_COMPILE_NANOSECONDS, compile, &s);
    for (mx_trial *trial = trials; trial < trials + count; trial++)
        if (trial->builder != trial && trial->status == MX_TRIAL_COMPILED) {
            settle(trial, trial->builder->status, trial->builder->reason);
            trial->footprint = trial->builder->footprint;
        }
    mxjit_status status = MXJIT_OK;
    for (int i = 0; device->driver && status == MXJIT_OK && !s.stopped && i < count; i++)
        if (trials[i].status == MX_TRIAL_COMPILED)
            status = measure_problem(&s, &trials[i]);
    for (int i = 0; i < count; i++)
        mxjit_plan_destroy(trials[i].candidate.plan);
    return s.stopped ? MX_FAIL(MXJIT_INVALID_ARGUMENT, "the observer stopped the experiment")
                     : status;
}
