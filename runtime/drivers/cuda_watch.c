/* What a launch would cost the host if it were nothing but the CUDA driver's call. */
#include "runtime/base/clock.h"
#include "runtime/base/status.h"
#include "runtime/drivers/cuda_gpu.h"

static _Thread_local struct {
    const mx_cuda_api *real;
    int repeats;
    double seconds;
} watch;

/* Stands in for the driver's entry, so its arguments are ready when the clock starts. */
static mx_cu_result repeat_launch(const CUlaunchConfig *config, CUfunction function,
                                  void **arguments, void **extra) {
    mx_cu_result result = MX_CU_SUCCESS;
    double start = mx_seconds();
    for (int i = 0; i < watch.repeats && result == MX_CU_SUCCESS; i++)
        result = watch.real->cuLaunchKernelEx(config, function, arguments, extra);
    watch.seconds += mx_seconds() - start;
    return result;
}

mxjit_status mx_cuda_watch(void *self, mxjit_status (*action)(void *context), void *context,
                           int repeats, double *seconds) {
    mx_gpu *gpu = self;
    MX_VISIT(visit);
    MX_TRY(mx_gpu_enter(gpu, &visit));
    mx_cuda_api real = gpu->api;
    watch.real = &real;
    watch.repeats = repeats;
    watch.seconds = 0;
    if (repeats > 0)
        gpu->api.cuLaunchKernelEx = repeat_launch;
    mxjit_status status = action(context);
    gpu->api = real;
    watch.real = NULL;
    *seconds = watch.seconds;
    return status;
}
