/* The device handle. */
#ifndef MX_RUNTIME_DEVICE_H
#define MX_RUNTIME_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "mxjit_pack.h"
#include "runtime/drivers/driver.h"
#include "runtime/store/records.h"

typedef enum { MX_CHECK_UNPROVEN, MX_CHECK_ALL, MX_CHECK_NONE } mx_check_policy;

/* A device's policy, and the kernels that have passed on it. */
typedef struct {
    mx_check_policy policy;
    pthread_mutex_t lock; /* held throughout a check, so that no two take memory at once */
    mx_key *passed;
    size_t count;
} mx_first_checks;

struct mxjit_device {
    const mx_driver *driver; /* NULL for an offline device */
    void *self;              /* the driver's state */
    mx_device_facts facts;
    char *cache_dir; /* NULL if there is no cache */
    mx_records records;
    mx_first_checks first_checks;
    int64_t cache_limit;
    mxjit_pack *pack;            /* or NULL */
    char *manifest;              /* the file that planned problems are added to, or NULL */
    mx_binary_kind offline_kind; /* what an offline device is compiled for */
    bool logs;
    bool may_compile;
    _Atomic int64_t compiled;
};

/* Calls an entry of the driver's table. */
#define MX_DRIVER(device, entry, ...) (device)->driver->entry((device)->self, __VA_ARGS__)

static inline mx_binary_kind mx_device_loads(const mxjit_device *device) {
    return device->driver ? device->driver->loads : device->offline_kind;
}

static inline bool mx_device_is_gpu(const mxjit_device *device) {
    return device->driver && device->driver->backend != MXJIT_BACKEND_SIM;
}

/* Refuses NULL and an offline device. */
mxjit_status mx_device_check_online(const mxjit_device *device);

#endif
