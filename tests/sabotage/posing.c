/* With SABOTAGE=pose, the simulator passes for a GPU on which every replay takes 100 us, so that
 * the command can tune without one. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/device.h"

static mxjit_status replay(void *self, void *stream, void *graph, double *microseconds) {
    (void)self, (void)stream, (void)graph;
    *microseconds = 100;
    return MXJIT_OK;
}

mxjit_status mxjit_device_open(const mxjit_device_options *options, mxjit_device **device) {
    static mx_driver posing;
    mxjit_status (*real)(const mxjit_device_options *, mxjit_device **) =
        dlsym(RTLD_NEXT, "mxjit_device_open");
    mxjit_status status = real(options, device);
    const char *how = getenv("SABOTAGE");
    if (status != MXJIT_OK || !how || strcmp(how, "pose") != 0 || mx_device_is_gpu(*device))
        return status;
    posing = *(*device)->driver;
    posing.backend = MXJIT_BACKEND_CUDA;
    posing.replay = replay;
    (*device)->driver = &posing;
    (*device)->records.is_gpu = true;
    return status;
}
