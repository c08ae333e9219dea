/* From a request to its program or its code: out of a pack or the cache, or else from the
 * compiler. */
#ifndef MX_RUNTIME_PLAN_REQUEST_H
#define MX_RUNTIME_PLAN_REQUEST_H

#include "runtime/device/jit.h"

/* Checks a caller's arguments, of which `options` may be NULL. `request` points into `resolved`.
 * Without a device it has no tuning records. */
mxjit_status mx_request_read(const mxjit_device *device, const mxjit_problem *problem,
                             const mxjit_plan_options *options, mxjit_problem *resolved,
                             mx_request *request);

/* The key under which the request's program is stored. */
mx_key mx_request_key(const mxjit_device *device, const mx_request *request);

/* The device is not an offline one. */
mxjit_status mx_request_program(mxjit_device *device, const mx_request *request,
                                mx_program **program);

#endif
