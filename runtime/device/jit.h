/* What libmxjit has and libmxjit_rt lacks. This is the runtime's only door to the compiler. */
#ifndef MX_RUNTIME_DEVICE_JIT_H
#define MX_RUNTIME_DEVICE_JIT_H

#include "runtime/device/device.h"

/* Main loops whose kernels failed their first check for some range of M. */
typedef struct {
    int64_t min_m;
    int64_t max_m;
    uint64_t loops; /* the bits of mx_jit.loop_of */
} mx_failure;

typedef struct {
    int count;
    mx_failure of[4 * MX_MAX_BUCKETS];
} mx_failures;

static inline uint64_t mx_failed_loops(const mx_failures *failures, int64_t min_m, int64_t max_m) {
    uint64_t loops = 0;
    for (int i = 0; failures && i < failures->count; i++)
        if (failures->of[i].min_m <= max_m && failures->of[i].max_m >= min_m)
            loops |= failures->of[i].loops;
    return loops;
}

/* A resolved problem, and the schedule that picks its kernels. */
typedef struct {
    const mxjit_problem *problem;
    const char *schedule; /* Lua source, or NULL for the built-in one */
    const char *schedule_name;
    mx_tuned tuned;              /* these overrule the built-in schedule; a caller's own has none */
    mx_origin first_origin;      /* kernels from the places before this one did not load */
    const mx_failures *failures; /* loops to pass over where others can serve; may be NULL */
} mx_request;

typedef struct {
    mxjit_device *device;
    const mx_request *request;
    mx_program *program; /* the result */
} mx_build;

/* Counts kernels. It is called from any thread, but from one at a time. */
typedef struct {
    void (*report)(void *context, int64_t done, int64_t total);
    void *context;
} mx_progress;

typedef struct {
    /* NULL past the last. */
    const char *(*target_name)(int index);

    /* The facts of a target's usual device, for the simulator and for offline work. */
    mxjit_status (*describe_target)(const char *target, mx_device_facts *facts);

    /* What the smallest part of a known target has; 0 if all are like the usual device. */
    int (*least_shared_bytes)(const char *target);

    /* Whether any schedule could serve the problem. */
    mxjit_status (*supported)(const mx_device_facts *facts, const mxjit_problem *problem);

    /* All of `build` that can refuse a request. It compiles nothing, and leaves the device alone.
     */
    mxjit_status (*dry_run)(const mxjit_device *device, const mx_request *request);

    /* Runs the schedules, and takes each kernel from the cache or else compiles and stores it, on
     * all cores. A failure leaves no programs. `progress` may be NULL. */
    mxjit_status (*build)(mx_build builds[], int count, const mx_progress *progress);

    /* One bit that stands for the kernel's main loop, or 0 if it has none. */
    uint64_t (*loop_of)(const mx_kernel *kernel);

    mxjit_status (*emit)(mxjit_device *device, const mx_request *request, int64_t m,
                         mxjit_code kind, mx_bytes *code);

    mxjit_status (*read_manifest)(const char *source, const char *name,
                                  const mxjit_plan_options *options, mxjit_manifest *manifest);
    mxjit_status (*check_manifest)(const char *source, const char *name);

    const mx_driver *simulator;
} mx_jit;

/* NULL in libmxjit_rt. */
extern const mx_jit *const mx_linked_jit;

#endif
