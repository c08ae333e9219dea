#include "runtime/drivers/cuda_api.h"

#include <dlfcn.h>

#include "runtime/base/status.h"
#include "runtime/base/symbols.h"

/* Our oldest PTX is of ISA 8.0, which came with this release, as did tensor maps and library
 * loading. */
enum { NEEDED_VERSION = 12000 };

const char *mx_cuda_explain(const mx_cuda_api *api, mx_cu_result result) {
    const char *text = NULL;
    (void)api->cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

mxjit_status mx_cuda_api_load(mx_cuda_api *api) {
    /* It is never closed: the driver leaves threads and exit handlers behind. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return MX_FAIL(MXJIT_NO_DEVICE, "there is no NVIDIA driver: %s", dlerror());

    const char *missing = NULL;
#define FIND(name, suffix, parameters)                                                             \
    api->name = (__typeof__(api->name))mx_find_symbol(library, #name #suffix, &missing);
    MX_CUDA_FUNCTIONS(FIND)
#undef FIND

    /* Age comes first, as it explains a missing function. */
    if (api->cuDriverGetVersion && api->cuDriverGetVersion(&api->version) == MX_CU_SUCCESS &&
        api->version < NEEDED_VERSION)
        return MX_FAIL(MXJIT_NO_DEVICE,
                       "the NVIDIA driver supports CUDA %d.%d, but mxjit needs CUDA 12.0 (driver "
                       "525) or later",
                       api->version / 1000, api->version % 1000 / 10);
    if (missing)
        return MX_FAIL(MXJIT_NO_DEVICE, "libcuda.so.1 lacks the function %s", missing);
    mx_cu_result result = api->cuInit(0);
    if (result != MX_CU_SUCCESS)
        return MX_FAIL(MXJIT_NO_DEVICE, "the NVIDIA driver does not start: %s (CUDA error %u)",
                       mx_cuda_explain(api, result), result);
    return MXJIT_OK;
}
