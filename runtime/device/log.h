/* The log, which goes to standard error, and only if the device was asked for it. */
#ifndef MX_RUNTIME_DEVICE_LOG_H
#define MX_RUNTIME_DEVICE_LOG_H

#include "runtime/device/device.h"

/* Writes one line. */
__attribute__((format(printf, 2, 3))) void mx_log(const mxjit_device *device, const char *format,
                                                  ...);

/* Says which kernels serve each M, who chose them, and where they came from. */
void mx_log_program(const mxjit_device *device, const mxjit_problem *problem,
                    const mx_program *program);

#endif
