/* Obtaining many kernels at once, with at most one thread for each core. */
#ifndef MX_COMPILER_DRIVER_TASKS_H
#define MX_COMPILER_DRIVER_TASKS_H

#include "compiler/driver/compile.h"
#include "runtime/device/jit.h"

typedef struct {
    mxjit_device *device;
    mx_job job;
    bool afresh; /* replace what the cache has */
} mx_task;

/* Completes each job's kernel from the cache, or else compiles and stores it. Equal kernels are
 * made once, and the first failure stops the rest. Reorders the tasks. `progress` may be NULL. */
mxjit_status mx_tasks_run(mx_task tasks[], int count, const mx_progress *progress);

#endif
