/* Opening, describing and closing devices. */
#include "runtime/device/device.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_cache.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/device/jit.h"
#include "runtime/problem/fields.h"
#include "runtime/problem/groups.h"
#include "runtime/store/cache.h"
#include "runtime/store/manifest_file.h"

enum {
    KNOWN_FLAGS = MXJIT_DEVICE_NO_JIT | MXJIT_DEVICE_NO_CACHE | MXJIT_DEVICE_LOG |
                  MXJIT_DEVICE_CHECK_KERNELS | MXJIT_DEVICE_HOST_MEMORY,
    MOST_COMPUTE_UNITS = 1 << 10 /* kernels count all their blocks' steps along K in 32 bits */
};

static const char default_target[] = "sm_90a";

const char *mxjit_choice_name(const char *name, int value) {
    if (name && strcmp(name, "target") == 0)
        return mx_linked_jit ? mx_linked_jit->target_name(value) : NULL;
    if (name && strcmp(name, "op") == 0)
        return mx_traits_of((mxjit_op)value) ? mx_traits_of((mxjit_op)value)->name : NULL;
    for (const mxjit_field *field = mx_problem_fields; name && field->name; field++)
        if (field->choice && strcmp(field->name, name) == 0)
            return field->choice(value);
    return NULL;
}

static mxjit_status check_options(const mxjit_device_options *options) {
    if (options->flags & ~(uint32_t)KNOWN_FLAGS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the device options have unknown flags 0x%x",
                       options->flags & ~(uint32_t)KNOWN_FLAGS);
    if (options->flags & MXJIT_DEVICE_HOST_MEMORY && options->backend != MXJIT_BACKEND_SIM)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "only the simulator takes host memory");
    if (options->ordinal < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the ordinal is %d, but GPUs count from 0",
                       options->ordinal);
    if (options->compute_units < 0 || options->compute_units > MOST_COMPUTE_UNITS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "compute_units is %d, but must be from 0 to %d",
                       options->compute_units, MOST_COMPUTE_UNITS);
    if (options->cache_limit < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "cache_limit is negative");
    return MXJIT_OK;
}

static mxjit_status start_driver(mxjit_device *device, const mx_driver *driver, int ordinal) {
    MX_TRY(driver->open(ordinal, &device->facts, &device->self));
    device->driver = driver;
    return MXJIT_OK;
}

static mxjit_status open_gpu(mxjit_device *device, const mx_driver *driver,
                             const mxjit_device_options *options) {
    MX_TRY(start_driver(device, driver, options->ordinal));
    const char *target = options->target;
    if (!target && driver->fallback_target)
        target = driver->fallback_target(device->self);
    if (!target || strcmp(target, device->facts.target) == 0)
        return MXJIT_OK;
    const mx_driver *older =
        driver->for_older_target ? driver->for_older_target(device->self, target) : NULL;
    if (!older)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the target is %s, but GPU %d (%s) runs %s", target,
                       options->ordinal, device->facts.name, device->facts.target);
    device->driver = older;
    (void)snprintf(device->facts.target, sizeof device->facts.target, "%s", target);
    return MXJIT_OK;
}

static mxjit_status open_any_gpu(mxjit_device *device, const mxjit_device_options *options) {
    mxjit_status status = open_gpu(device, &mx_cuda_driver, options);
    if (status != MXJIT_NO_DEVICE)
        return status;
    char no_cuda[MX_MESSAGE_BYTES];
    (void)snprintf(no_cuda, sizeof no_cuda, "%s", mxjit_last_error());
    status = open_gpu(device, &mx_hip_driver, options);
    return status == MXJIT_NO_DEVICE ? MX_FAIL(status, "%s; %s", no_cuda, mxjit_last_error())
                                     : status;
}

static mxjit_status open_without_gpu(mxjit_device *device, const mxjit_device_options *options) {
    if (!mx_linked_jit)
        return MX_FAIL(MXJIT_NO_DEVICE, "simulated and offline devices need the compiler, which "
                                        "is in libmxjit and not in libmxjit_rt");
    const char *target = options->target ? options->target : default_target;
    MX_TRY(mx_linked_jit->describe_target(target, &device->facts));
    if (options->backend == MXJIT_BACKEND_OFFLINE)
        return MXJIT_OK;
    device->facts.host_memory = options->flags & MXJIT_DEVICE_HOST_MEMORY;
    return start_driver(device, mx_linked_jit->simulator, options->ordinal);
}

static mxjit_status open_backend(mxjit_device *device, const mxjit_device_options *options) {
    switch (options->backend) {
    case MXJIT_BACKEND_AUTO: return open_any_gpu(device, options);
    case MXJIT_BACKEND_CUDA: return open_gpu(device, &mx_cuda_driver, options);
    case MXJIT_BACKEND_HIP: return open_gpu(device, &mx_hip_driver, options);
    case MXJIT_BACKEND_SIM:
    case MXJIT_BACKEND_OFFLINE: return open_without_gpu(device, options);
    default: return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%d names no back end", (int)options->backend);
    }
}

/* The option, or else the variable, or else NULL. */
static const char *setting(const char *option, const char *variable) {
    const char *text = option && option[0] != '\0' ? option : secure_getenv(variable);
    return text && text[0] != '\0' ? text : NULL;
}

static mxjit_status open_packing(mxjit_device *device, const mxjit_device_options *options) {
    const char *pack = setting(options->pack, "MXJIT_PACK");
    const char *manifest = setting(options->manifest, "MXJIT_MANIFEST");
    if (pack)
        MX_TRY(mxjit_pack_open(pack, &device->pack));
    mx_manifest_checker *check_script = mx_linked_jit ? mx_linked_jit->check_manifest : NULL;
    return manifest ? mx_manifest_start(manifest, check_script, &device->manifest) : MXJIT_OK;
}

static mxjit_status open_cache(mxjit_device *device, const mxjit_device_options *options) {
    if (options->flags & MXJIT_DEVICE_NO_CACHE || (device->pack && !device->may_compile))
        return MXJIT_OK;
    bool named = options->cache_dir && options->cache_dir[0] != '\0';
    device->cache_dir = named ? strdup(options->cache_dir) : mx_cache_default_folder();
    device->cache_limit = options->cache_limit;
    return device->cache_limit ? MXJIT_OK : mx_cache_default_limit(&device->cache_limit);
}

/* The simulator is where unproven kernels are tested, so it has no need to try them. */
static mx_check_policy choose_check_policy(const mxjit_device_options *options) {
    const char *asked = setting(NULL, "MXJIT_CHECK_KERNELS");
    if (options->flags & MXJIT_DEVICE_CHECK_KERNELS || (asked && strcmp(asked, "0") != 0))
        return MX_CHECK_ALL;
    return asked || options->backend == MXJIT_BACKEND_SIM ? MX_CHECK_NONE : MX_CHECK_UNPROVEN;
}

/* While it is empty, one file passes for both. */
static mxjit_status check_files_differ(const mxjit_device *device) {
    char records[PATH_MAX];
    if (device->manifest && device->records.path && realpath(device->records.path, records) &&
        strcmp(records, device->manifest) == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "%s cannot be both the manifest and the tuning records", records);
    return MXJIT_OK;
}

static mxjit_status set_up(mxjit_device *device, const mxjit_device_options *options) {
    device->first_checks = (mx_first_checks){.policy = choose_check_policy(options),
                                             .lock = PTHREAD_MUTEX_INITIALIZER};
    MX_TRY(open_backend(device, options));
    if (options->compute_units > 0)
        device->facts.compute_units = options->compute_units;
    const char *log = setting(NULL, "MXJIT_LOG");
    device->logs = options->flags & MXJIT_DEVICE_LOG || (log && strcmp(log, "0") != 0);
    device->may_compile = mx_linked_jit && !(options->flags & MXJIT_DEVICE_NO_JIT);
    if (device->driver)
        MX_TRY(open_packing(device, options));
    MX_TRY(open_cache(device, options));
    device->records = (mx_records){.device = &device->facts, .is_gpu = mx_device_is_gpu(device)};
    MX_TRY(mx_records_open(&device->records, options->records, device->cache_dir));
    return check_files_differ(device);
}

mxjit_status mxjit_device_open(const mxjit_device_options *options, mxjit_device **device) {
    MX_TRY(mx_check_given("the place for the device", device));
    *device = NULL;
    mxjit_device_options chosen = {0};
    if (options)
        MX_TRY(MX_SIZED_READ(mxjit_device_options, options, &chosen));
    MX_TRY(check_options(&chosen));

    mxjit_device *opened = calloc(1, sizeof *opened);
    if (!opened)
        return MX_OUT_OF_MEMORY();
    mxjit_status status = set_up(opened, &chosen);
    if (status == MXJIT_OK)
        *device = opened;
    else
        mxjit_device_close(opened);
    return status;
}

void mxjit_device_close(mxjit_device *device) {
    if (!device)
        return;
    if (device->driver)
        device->driver->close(device->self);
    mx_records_close(&device->records);
    free(device->first_checks.passed);
    if (device->cache_dir && device->compiled > 0) /* not only plans compile: so does tuning */
        (void)mxjit_cache_trim(device->cache_dir, device->cache_limit);
    mxjit_pack_close(device->pack);
    free(device->manifest);
    free(device->cache_dir);
    free(device);
}

mxjit_status mxjit_device_describe(const mxjit_device *device, mxjit_device_info *info) {
    MX_TRY(mx_check_given("the device", device));
    mxjit_device_info ours = {
        .backend = device->driver ? device->driver->backend : MXJIT_BACKEND_OFFLINE,
        .compute_units = device->facts.compute_units,
        .name = device->facts.name,
        .target = device->facts.target,
        .cache_dir = device->cache_dir,
        .shared_bytes = device->facts.shared_bytes,
        .compiled = device->compiled,
        .cache_limit = device->cache_limit,
        .records = device->records.path,
    };
    return MX_SIZED_WRITE(mxjit_device_info, info, &ours);
}

mxjit_status mx_device_check_online(const mxjit_device *device) {
    MX_TRY(mx_check_given("the device", device));
    if (!device->driver)
        return MX_FAIL(MXJIT_UNSUPPORTED, "an offline device has no memory and loads no kernels; "
                                          "open a GPU or the simulator");
    return MXJIT_OK;
}
