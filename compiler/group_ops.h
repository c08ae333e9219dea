/* The kernels of the ops that have many weight matrices: rows for the table of ops.c. */
#ifndef MX_GROUP_OPS_H
#define MX_GROUP_OPS_H

#include "compiler/ops.h"

/* A batch, or the experts' product by itself. */
mx_orders mx_grouped_route(const mx_device_facts *device, const mxjit_problem *problem,
                           const mx_config configs[]);

mx_orders mx_moe_repack(const mx_device_facts *device, const mxjit_problem *problem);
mx_orders mx_moe_route(const mx_device_facts *device, const mxjit_problem *problem,
                       const mx_config configs[]);

#endif
