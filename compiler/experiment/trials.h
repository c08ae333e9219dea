/* Trials: configurations to compile, and then to check and time as far as the device can. */
#ifndef MX_COMPILER_EXPERIMENT_TRIALS_H
#define MX_COMPILER_EXPERIMENT_TRIALS_H

#include "compiler/targets/targets.h"
#include "compiler/tuning/candidate.h"
#include "mxjit_tune.h"

enum { MX_MAX_TRIALS = 4096 };

typedef enum {
    MX_TRIAL_COMPILED, /* also what a legal trial starts as */
    MX_TRIAL_CHECKED,
    MX_TRIAL_TIMED,
    MX_TRIAL_ILLEGAL,
    MX_TRIAL_FAILED,
    MX_TRIAL_WRONG,
} mx_trial_status;

typedef struct mx_trial {
    mxjit_problem problem; /* resolved, for every M */
    char name[MX_PROBLEM_LINE_BYTES];
    int64_t m;
    mx_candidate candidate;
    struct mx_trial *builder; /* the first trial with this problem and these configurations */

    mx_trial_status status;
    char reason[MX_MESSAGE_BYTES];
    mx_footprint footprint; /* zeros where there is no assembler to ask */
    double microseconds;
} mx_trial;

/* Fails only if the observer stops it or the device does. A trial's own failure is its status. */
mxjit_status mx_trials_run(mxjit_device *device, const mxjit_experiment_args *args,
                           mx_trial trials[], int count);

#endif
