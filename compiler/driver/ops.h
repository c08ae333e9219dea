/* Ops as rows of a table: which kernels serve a problem, and in which order. */
#ifndef MX_COMPILER_DRIVER_OPS_H
#define MX_COMPILER_DRIVER_OPS_H

#include "compiler/driver/chain.h"

mx_chain mx_repack_chain(const mx_device_facts *device, const mxjit_problem *problem);

/* What serves the values of M for which the schedule chose these, one for each product. */
mx_chain mx_launch_chain(const mx_device_facts *device, const mxjit_problem *problem,
                         const mx_config configs[]);

#endif
