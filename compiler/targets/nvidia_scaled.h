/* The block-scaled mma.sync of sm_120a, which multiplies in registers. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_SCALED_H
#define MX_COMPILER_TARGETS_NVIDIA_SCALED_H

#include "compiler/targets/nvidia.h"

/* Lanes 4g and 4g + 1 give the scales of the weights' rows g and g + 8; lane 4g, of token g. */
void nv_mma_mxf4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]);
void nv_mma_nvf4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]);
void nv_mma_mxf8f6f4(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]);

#endif
