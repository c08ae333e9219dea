/* The device handle. */
#ifndef MX_DEVICE_H
#define MX_DEVICE_H

#include <stdatomic.h>

#include "runtime/driver.h"
#include "runtime/records.h"

struct mxjit_device {
    const mx_driver *driver; /* NULL for an offline device */
    void *self;              /* the driver's state */
    mx_device_facts facts;
    char *cache_dir; /* NULL if there is no cache */
    mx_records records;
    bool may_compile;
    _Atomic int64_t compiled;
};

/* Refuses NULL and an offline device. */
mxjit_status mx_device_check_online(const mxjit_device *device);

#endif
