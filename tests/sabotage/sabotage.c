/* Preloaded into the command, this spoils the device's driver, to show that the checks can fail.
 *
 * SABOTAGE is "HOW M COUNT". From the COUNTth kernel that a workload with that M launches, or that
 * anything launches if M is 0, launches `skip` their work, `die` or `hang`, or their results are
 * `flip`ped in one bit. With `stale`, every graph works only in its first replay.
 *
 * With SABOTAGE=pose, the simulator passes for a GPU on which every timed replay takes 100 us, so
 * that the command can tune and time without one. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mxjit_workload.h"
#include "runtime/device/device.h"

static const mx_driver *real;
static const char *how = "";
static int64_t current_m;
static bool is_spoilt;
static bool has_replayed;
static mxjit_device *opened;

/* For the mock of cuBLAS. */
MXJIT_API mxjit_device *sabotage_device(void);
mxjit_device *sabotage_device(void) {
    return opened;
}

static mxjit_status launch(void *self, const mx_launch *given) {
    static long count;
    char *rest;
    long m = strtol(how + strcspn(how, " "), &rest, 10);
    is_spoilt = (m == 0 || m == current_m) && ++count >= strtol(rest, NULL, 10);
    has_replayed = false;
    if (is_spoilt && strstr(how, "die"))
        (void)raise(SIGKILL);
    if (is_spoilt && strstr(how, "hang"))
        pause();
    return is_spoilt && strstr(how, "skip") ? MXJIT_OK : real->launch(self, given);
}

static mxjit_status download(void *self, void *to, const void *from, size_t bytes) {
    mxjit_status status = real->download(self, to, from, bytes);
    if (is_spoilt && strstr(how, "flip"))
        ((uint8_t *)to)[bytes - 1] ^= 0x40;
    return status;
}

static mxjit_status replay(void *self, void *stream, void *graph, double *microseconds) {
    bool is_stale = strstr(how, "stale");
    if (microseconds && (is_stale || strstr(how, "pose")))
        *microseconds = 100;
    else if (!is_stale)
        return real->replay(self, stream, graph, microseconds);
    if (!is_stale || has_replayed)
        return MXJIT_OK;
    has_replayed = true;
    return real->replay(self, stream, graph, NULL);
}

mxjit_status mxjit_workload_time(mxjit_workload *workload, const mxjit_plan *plan, int64_t m,
                                 double *microseconds) {
    mxjit_status (*next)(mxjit_workload *, const mxjit_plan *, int64_t, double *) =
        dlsym(RTLD_NEXT, "mxjit_workload_time");
    current_m = m;
    mxjit_status status = next(workload, plan, m, microseconds);
    current_m = 0;
    return status;
}

mxjit_status mxjit_device_open(const mxjit_device_options *options, mxjit_device **device) {
    static mx_driver spoilt;
    mxjit_status (*next)(const mxjit_device_options *, mxjit_device **) =
        dlsym(RTLD_NEXT, "mxjit_device_open");
    mxjit_status status = next(options, device);
    if (status != MXJIT_OK || !(*device)->driver)
        return status;
    opened = *device;
    how = getenv("SABOTAGE") ?: "";
    if (strstr(how, "pose") && mx_device_is_gpu(opened))
        how = "";
    real = opened->driver;
    spoilt = *real;
    spoilt.launch = launch;
    spoilt.download = download;
    spoilt.replay = replay;
    if (strstr(how, "pose") || (strstr(how, "stale") && !mx_device_is_gpu(opened)))
        spoilt.backend = MXJIT_BACKEND_CUDA;
    opened->driver = &spoilt;
    opened->records.is_gpu = mx_device_is_gpu(opened);
    return status;
}
