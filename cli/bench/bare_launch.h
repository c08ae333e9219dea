/* What a launch would cost if it were nothing but the CUDA driver's call. */
#ifndef MX_CLI_BENCH_BARE_LAUNCH_H
#define MX_CLI_BENCH_BARE_LAUNCH_H

#include "runtime/device/device.h"

/* Makes the GPU's context this thread's own, as it is in a framework, and undoes that. Both do
 * nothing on other devices. */
void bench_enter_context(const mxjit_device *device);
void bench_leave_context(const mxjit_device *device);

/* Seconds for one product, from repeating its very calls of cuLaunchKernelEx. NaN without CUDA. */
double bench_bare_launch(const mxjit_plan *plan, const mxjit_gemm_args *args, int repeats);

#endif
