/* Takes the compiler's place in libmxjit_rt. */
#include "mxjit_tune.h"
#include "runtime/base/status.h"
#include "runtime/device/jit.h"

const mx_jit *const mx_linked_jit = NULL;

mxjit_status mxjit_tune(mxjit_device *device, const mxjit_problem *problems, size_t count,
                        const mxjit_tune_options *options) {
    (void)device, (void)problems, (void)count, (void)options;
    return MX_FAIL(MXJIT_NO_KERNEL, "tuning needs the compiler, which libmxjit_rt lacks");
}

mxjit_status mxjit_experiment(mxjit_device *device, const mxjit_experiment_args *args,
                              char **report) {
    (void)device, (void)args;
    if (report)
        *report = NULL;
    return MX_FAIL(MXJIT_NO_KERNEL, "experiments need the compiler, which libmxjit_rt lacks");
}
