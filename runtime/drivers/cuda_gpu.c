#include "runtime/drivers/cuda_gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

/* CU_COMPUTE_FAMILY_TARGET_BASE, which headers have only from CUDA 12.9 on. */
enum { FAMILY_TARGET_BASE = 0x20000 };

mxjit_status mx_gpu_check(const mx_gpu *gpu, const char *function, mx_cu_result result) {
    if (result == MX_CU_SUCCESS)
        return MXJIT_OK;
    return MX_FAIL(result == MX_CU_ERROR_OUT_OF_MEMORY ? MXJIT_OUT_OF_MEMORY : MXJIT_DEVICE_FAILED,
                   "%s failed: %s (CUDA error %u)", function, mx_cuda_explain(&gpu->api, result),
                   result);
}

mxjit_status mx_gpu_enter(const mx_gpu *gpu, mx_visit *visit) {
    *visit = (mx_visit){.gpu = gpu};
    CUcontext current;
    MX_TRY(MX_CUDA(gpu, cuCtxGetCurrent, &current));
    if (current == gpu->primary)
        return MXJIT_OK;
    if (current) {
        CUdevice device;
        MX_TRY(MX_CUDA(gpu, cuCtxGetDevice, &device));
        if (device == gpu->device)
            return MXJIT_OK;
        visit->from_other_gpu = true;
    }
    MX_TRY(MX_CUDA(gpu, cuCtxPushCurrent, gpu->primary));
    visit->pushed = true;
    return MXJIT_OK;
}

void mx_gpu_leave(const mx_visit *visit) {
    CUcontext popped;
    if (visit->pushed)
        (void)visit->gpu->api.cuCtxPopCurrent(&popped);
}

unsigned mx_gpu_relax_capture(const mx_gpu *gpu) {
    unsigned mode = MX_CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)gpu->api.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void mx_gpu_restore_capture(const mx_gpu *gpu, unsigned mode) {
    (void)gpu->api.cuThreadExchangeStreamCaptureMode(&mode);
}

static mxjit_status ask(const mx_gpu *gpu, unsigned attribute, int *value) {
    return MX_CUDA(gpu, cuDeviceGetAttribute, value, attribute, gpu->device);
}

/* All of 8.x runs one binary. Later, a GPU's own instructions need a target with a suffix: `a` for
 * that one part, or `f` for its family. 10.1 is outside the family: it is Thor's number before
 * CUDA 13. */
static void choose_target(mx_gpu *gpu, mx_device_facts *facts) {
    static const int with_own_target[] = {90, 100, 103, 110, 120, 121};
    int target = gpu->capability / 10 == 8 ? 80 : gpu->capability;
    bool has_own = false;
    for (int i = 0; i < MX_COUNT(with_own_target); i++)
        has_own |= target == with_own_target[i];
    bool in_family = !has_own && target > 101 && target < 110;
    target = in_family ? 100 : target;
    gpu->is_unknown = target > 80 && !has_own && !in_family;
    gpu->jit_target = (unsigned)target + (has_own     ? MX_CU_COMPUTE_ACCELERATED_TARGET_BASE
                                          : in_family ? FAMILY_TARGET_BASE
                                                      : 0);
    (void)snprintf(facts->target, sizeof facts->target, "sm_%d%s", target,
                   has_own     ? "a"
                   : in_family ? "f"
                               : "");
}

static mxjit_status read_facts(mx_gpu *gpu, mx_device_facts *facts) {
    int major;
    int minor;
    MX_TRY(MX_CUDA(gpu, cuDeviceGetName, facts->name, (int)sizeof facts->name - 1, gpu->device));
    MX_TRY(ask(gpu, MX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
    MX_TRY(ask(gpu, MX_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
    MX_TRY(ask(gpu, MX_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &facts->compute_units));
    MX_TRY(
        ask(gpu, MX_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &facts->shared_bytes));
    gpu->capability = 10 * major + minor;
    choose_target(gpu, facts);
    return MXJIT_OK;
}

static mxjit_status start(mx_gpu *gpu, int ordinal, mx_device_facts *facts) {
    MX_TRY(mx_cuda_api_load(&gpu->api));
    int count;
    MX_TRY(MX_CUDA(gpu, cuDeviceGetCount, &count));
    if (ordinal >= count)
        return MX_FAIL(MXJIT_NO_DEVICE, "there is no GPU %d: the NVIDIA driver sees %d", ordinal,
                       count);
    MX_TRY(MX_CUDA(gpu, cuDeviceGet, &gpu->device, ordinal));
    MX_TRY(read_facts(gpu, facts));
    return MX_CUDA(gpu, cuDevicePrimaryCtxRetain, &gpu->primary, gpu->device);
}

mxjit_status mx_cuda_open(int ordinal, mx_device_facts *facts, void **self) {
    mx_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return MX_OUT_OF_MEMORY();
    mxjit_status status = start(gpu, ordinal, facts);
    if (status == MXJIT_OK)
        *self = gpu;
    else
        free(gpu);
    return status;
}

void mx_cuda_close(void *self) {
    mx_gpu *gpu = self;
    (void)gpu->api.cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}
