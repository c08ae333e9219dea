/* The chains of the kernels that go between plain floats and a block-scaled format. */
#ifndef MX_COMPILER_DRIVER_CAST_OPS_H
#define MX_COMPILER_DRIVER_CAST_OPS_H

#include "compiler/driver/ops.h"

/* The rows of MXJIT_QUANTIZE and MXJIT_DEQUANTIZE in the table of ops. */
mx_chain mx_cast_repack(const mx_device_facts *device, const mxjit_problem *problem);
mx_chain mx_cast_chain(const mx_device_facts *device, const mxjit_problem *problem,
                       const mx_config configs[]);

/* A dense product with quantized activations: returns the step that must come first, which leaves
 * code * scale in the workspace in the compute type, and makes that the product's x. */
mx_kernel_spec mx_round_x_spec(mx_kernel_spec *product);

#endif
