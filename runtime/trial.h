/* Trials: a kernel of a target that has never run on hardware is checked against the reference, on
 * a small input, before the first plan that has it is handed out. */
#ifndef MX_TRIAL_H
#define MX_TRIAL_H

#include <pthread.h>

#include "runtime/program.h"

typedef enum { MX_TRY_UNPROVEN, MX_TRY_ALL, MX_TRY_NONE } mx_trial_policy;

/* A device's policy, and the kernels that have passed on it. */
typedef struct {
    mx_trial_policy policy;
    pthread_mutex_t lock; /* held throughout a trial, so that no two take memory at once */
    mx_key *passed;
    size_t count;
} mx_trials;

void mx_trials_open(mx_trials *trials, mx_trial_policy policy);
void mx_trials_close(mx_trials *trials);

/* MXJIT_WRONG_RESULT, naming the kernel, if one fails. */
mxjit_status mx_try_plan(const mxjit_plan *plan);

#endif
