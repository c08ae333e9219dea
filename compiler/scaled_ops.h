/* The dense product on a matrix instruction that takes codes and scales as they are. */
#ifndef MX_SCALED_OPS_H
#define MX_SCALED_OPS_H

#include "compiler/ops.h"

/* Whether the problem takes that instruction on this device. The rest is for those that do. */
bool mx_multiplies_codes(const mx_device_facts *device, const mxjit_problem *problem);

mx_orders mx_scaled_repack(const mxjit_problem *problem);
mx_orders mx_scaled_route(const mx_device_facts *device, const mxjit_problem *problem,
                          const mx_config *config);

#endif
