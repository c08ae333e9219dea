#include "cli/bench/bare_launch.h"

#include <math.h>

#include "cli/common/console.h"
#include "runtime/drivers/cuda_gpu.h"
#include "runtime/launch/plan.h"
#include "runtime/workload/burst.h"

static struct {
    mx_cuda_api driver;
    int repeats;
    double seconds;
} watch;

static mx_gpu *gpu_of(const mxjit_device *device) {
    return device->driver->backend == MXJIT_BACKEND_CUDA ? device->self : NULL;
}

void bench_enter_context(const mxjit_device *device) {
    const mx_gpu *gpu = gpu_of(device);
    if (gpu && gpu->api.cuCtxPushCurrent(gpu->primary) != MX_CU_SUCCESS)
        cli_fail("cannot enter the GPU's context");
}

void bench_leave_context(const mxjit_device *device) {
    const mx_gpu *gpu = gpu_of(device);
    if (gpu)
        gpu->api.cuCtxPopCurrent(&(CUcontext){0});
}

/* Stands in for the driver's entry, so its arguments are ready when the clock starts. */
static mx_cu_result repeat_launch(const CUlaunchConfig *config, CUfunction function,
                                  void **arguments, void **extra) {
    mx_cu_result result = MX_CU_SUCCESS;
    double start = mx_seconds();
    for (int i = 0; i < watch.repeats && result == MX_CU_SUCCESS; i++)
        result = watch.driver.cuLaunchKernelEx(config, function, arguments, extra);
    watch.seconds += mx_seconds() - start;
    return result;
}

double bench_bare_launch(const mxjit_plan *plan, const mxjit_gemm_args *args, int repeats) {
    mx_gpu *gpu = gpu_of(plan->device);
    if (!gpu)
        return NAN;
    watch.driver = gpu->api;
    watch.repeats = repeats;
    watch.seconds = 0;
    gpu->api.cuLaunchKernelEx = repeat_launch;
    cli_must(mxjit_gemm(plan, args));
    gpu->api = watch.driver;
    return watch.seconds / repeats;
}
