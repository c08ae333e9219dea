/* Products on a matrix instruction that takes codes and scales as they are. */
#ifndef MX_COMPILER_DRIVER_SCALED_OPS_H
#define MX_COMPILER_DRIVER_SCALED_OPS_H

#include "compiler/driver/ops.h"

/* Whether the problem takes that instruction on this device. The rest is for those that do. */
bool mx_multiplies_codes(const mx_device_facts *device, const mxjit_problem *problem);

/* Turns the order for the problem's repack into one for that instruction. */
void mx_repack_as_codes(const mx_device_facts *device, const mxjit_problem *problem,
                        mx_kernel_spec *repack);

/* The room that a product's packed x takes in the workspace. */
mx_amount mx_packed_x_bytes(const mx_device_facts *device, const mxjit_problem *product,
                            const mx_config *config, int64_t rows_per_m);

/* Of the dense product. */
mx_chain mx_scaled_chain(const mx_device_facts *device, const mxjit_problem *problem,
                         const mx_config *config);

#endif
