/* The kernels of the ops that have many weight matrices: rows for the table of ops.c. */
#ifndef MX_COMPILER_DRIVER_GROUP_OPS_H
#define MX_COMPILER_DRIVER_GROUP_OPS_H

#include "compiler/driver/ops.h"

/* A batch, or the experts' product by itself. */
mx_chain mx_grouped_chain(const mx_device_facts *device, const mxjit_problem *problem,
                          const mx_config configs[]);

mx_chain mx_moe_repack(const mx_device_facts *device, const mxjit_problem *problem);
mx_chain mx_moe_chain(const mx_device_facts *device, const mxjit_problem *problem,
                      const mx_config configs[]);

#endif
