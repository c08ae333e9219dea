/* The device handle. */
#ifndef MX_DEVICE_H
#define MX_DEVICE_H

#include <stdatomic.h>

#include "mxjit_pack.h"
#include "runtime/driver.h"
#include "runtime/records.h"
#include "runtime/trial.h"

struct mxjit_device {
    const mx_driver *driver; /* NULL for an offline device */
    void *self;              /* the driver's state */
    mx_device_facts facts;
    char *cache_dir; /* NULL if there is no cache */
    mx_records records;
    mx_trials trials;
    int64_t cache_limit;
    mxjit_pack *pack;            /* or NULL */
    char *manifest;              /* the file that planned problems are added to, or NULL */
    mx_binary_kind offline_kind; /* what an offline device is compiled for */
    bool logs;
    bool may_compile;
    _Atomic int64_t compiled;
};

static inline mx_binary_kind mx_device_loads(const mxjit_device *device) {
    return device->driver ? device->driver->loads : device->offline_kind;
}

static inline bool mx_device_is_gpu(const mxjit_device *device) {
    return device->driver && device->driver->backend != MXJIT_BACKEND_SIM;
}

/* Refuses NULL and an offline device. */
mxjit_status mx_device_check_online(const mxjit_device *device);

#endif
