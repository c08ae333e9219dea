#include "tests/unit/timed_simulator.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/device/device.h"
#include "simulator/simulator.h"

timed_script timed;

typedef struct {
    void *function;
    int group_m;
} known_kernel;

static struct {
    double microseconds; /* of the launches since the last capture began */
    uint16_t *x;         /* which a workload uploads last */
    size_t x_bytes;
} seen;

static int group_m_of(const char *schedule) {
    const char *field = strstr(schedule, "group_m=");
    return field ? (int)strtol(field + strlen("group_m="), NULL, 10) : -1;
}

static mxjit_status load(void *self, const mx_kernel *kernel, void **function) {
    known_kernel *known = malloc(sizeof *known);
    ck_assert_ptr_nonnull(known);
    known->group_m = group_m_of(kernel->schedule);
    *function = known;
    return mx_simulator_driver.load(self, kernel, &known->function);
}

static void unload(void *self, void *function) {
    mx_simulator_driver.unload(self, ((known_kernel *)function)->function);
    free(function);
}

static mxjit_status upload(void *self, void *to, const void *from, size_t bytes) {
    seen.x = to;
    seen.x_bytes = bytes;
    return mx_simulator_driver.upload(self, to, from, bytes);
}

static mxjit_status launch_without_tail(void *self, const mx_launch *launch) {
    void *whole = malloc(seen.x_bytes);
    ASSERT_OK(mx_simulator_driver.download(self, whole, seen.x, seen.x_bytes));
    for (size_t end = TIMED_K; end <= seen.x_bytes / 2; end += TIMED_K)
        ASSERT_OK(mx_simulator_driver.fill(self, launch->stream, seen.x + end - 32, 0, 64));
    ASSERT_OK(mx_simulator_driver.launch(self, launch));
    ASSERT_OK(mx_simulator_driver.synchronize(self, launch->stream));
    ASSERT_OK(mx_simulator_driver.upload(self, seen.x, whole, seen.x_bytes));
    free(whole);
    return MXJIT_OK;
}

static bool capturing;

static mxjit_status launch(void *self, const mx_launch *given) {
    const known_kernel *known = given->function;
    mx_launch real = *given;
    real.function = known->function;
    if (!capturing)
        return known->group_m == timed.drops_k_tail ? launch_without_tail(self, &real)
                                                    : mx_simulator_driver.launch(self, &real);
    double time = known->group_m < 0 ? 1 : timed.microseconds[known->group_m % 16];
    bool ragged = known->group_m == timed.slow_when_ragged && real.blocks == 3;
    seen.microseconds += ragged ? 11 : time > 0 ? time : 10;
    return known->group_m == timed.idle_in_graphs ? MXJIT_OK
                                                  : mx_simulator_driver.launch(self, &real);
}

static mxjit_status begin_capture(void *self, void *stream) {
    capturing = true;
    seen.microseconds = 0;
    return mx_simulator_driver.begin_capture(self, stream);
}

static mxjit_status end_capture(void *self, void *stream, void **graph) {
    capturing = false;
    return mx_simulator_driver.end_capture(self, stream, graph);
}

/* In nanoseconds rather, which spares the tests the rests that follow long bursts. */
static mxjit_status replay(void *self, void *stream, void *graph, double *microseconds) {
    if (!microseconds)
        return mx_simulator_driver.replay(self, stream, graph, NULL);
    timed.replays++;
    *microseconds = seen.microseconds / 1000;
    return MXJIT_OK;
}

mxjit_device *timed_open(const char *records) {
    static mx_driver driver;
    driver = mx_simulator_driver;
    driver.backend = MXJIT_BACKEND_CUDA;
    driver.load = load;
    driver.unload = unload;
    driver.upload = upload;
    driver.launch = launch;
    driver.begin_capture = begin_capture;
    driver.end_capture = end_capture;
    driver.replay = replay;
    mxjit_device_options options = {.size = sizeof options,
                                    .backend = MXJIT_BACKEND_SIM,
                                    .cache_dir = test_scratch_path("cache"),
                                    .records = records ? test_scratch_path(records) : NULL};
    mxjit_device *device;
    ASSERT_OK(mxjit_device_open(&options, &device));
    device->driver = &driver;
    device->records.is_gpu = true;
    return device;
}

mxjit_problem timed_problem(int64_t min_m, int64_t max_m) {
    return (mxjit_problem){.size = sizeof(mxjit_problem),
                           .weights = MXJIT_MXFP4,
                           .n = 32,
                           .k = TIMED_K,
                           .min_m = min_m,
                           .max_m = max_m};
}

const char *timed_config(int group_m) {
    return test_format("{loop='direct', tile_m=8, tile_n=32, warps=1, stages=1, blocks=0, "
                       "group_m=%d}",
                       group_m);
}

int planned_group_m(mxjit_device *device, int64_t m) {
    mxjit_problem problem = timed_problem(m, m);
    mxjit_plan *plan;
    mxjit_kernel_info kernel = {.size = sizeof kernel};
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_OK(mxjit_plan_kernel(plan, 0, &kernel));
    int group_m = group_m_of(kernel.schedule);
    mxjit_plan_destroy(plan);
    return group_m;
}
