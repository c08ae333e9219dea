#include "runtime/drivers/hip_api.h"

#include <dlfcn.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/pip.h"
#include "runtime/base/status.h"
#include "runtime/base/symbols.h"

unsigned mx_hip_claim(const mx_hip_api *api, unsigned result) {
    if (result != MX_HIP_SUCCESS)
        (void)api->hipGetLastError();
    return result;
}

mxjit_status mx_hip_check(const mx_hip_api *api, const char *function, unsigned result) {
    if (mx_hip_claim(api, result) == MX_HIP_SUCCESS)
        return MXJIT_OK;
    const char *text = api->hipGetErrorString(result);
    return MX_FAIL(result == MX_HIP_ERROR_OUT_OF_MEMORY ? MXJIT_OUT_OF_MEMORY : MXJIT_DEVICE_FAILED,
                   "%s failed: %s (HIP error %u)", function, text ? text : "unknown error", result);
}

/* A runtime that the process already has goes first, since the caller's streams are its own. Next
 * is the one that PyTorch would load later. */
static void *open_library(void) {
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6",
                                        "/opt/rocm/lib/libamdhip64.so"};
    static const char *const from_pip[] = {"torch/lib/libamdhip64.so",
                                           "_rocm_sdk_core/lib/libamdhip64.so.7",
                                           "_rocm_sdk_core/lib/libamdhip64.so.6"};
    void *library = NULL;
    char path[PATH_MAX];
    for (int i = 0; i < MX_COUNT(names) && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    for (int i = 0; i < MX_COUNT(from_pip) && !library; i++)
        library = mx_pip_find(from_pip[i], path) ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    for (int i = 0; i < MX_COUNT(names) && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    return library;
}

mxjit_status mx_hip_api_load(mx_hip_api *api) {
    void *library = open_library();
    if (!library)
        return MX_FAIL(MXJIT_NO_DEVICE, "there is no HIP runtime: libamdhip64.so.7 and "
                                        "libamdhip64.so.6, of ROCm 7 and 6, cannot be loaded");
    const char *missing = NULL;
#define FIND(name, parameters)                                                                     \
    api->name = (__typeof__(api->name))mx_find_symbol(library, #name, &missing);
    FIND(hipGetErrorString, )
    MX_HIP_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return MX_FAIL(MXJIT_NO_DEVICE, "the HIP runtime lacks %s; mxjit needs ROCm 6 or 7",
                       missing);
    if (mx_hip_check(api, "hipInit", api->hipInit(0)) != MXJIT_OK)
        return MX_FAIL(MXJIT_NO_DEVICE, "the HIP runtime does not start: %s", mxjit_last_error());
    return MXJIT_OK;
}
