/* AMD's CDNA instructions. The manuals of CDNA3's and CDNA4's ISA have their contracts. */
#ifndef MX_COMPILER_TARGETS_AMD_H
#define MX_COMPILER_TARGETS_AMD_H

#include "compiler/targets/targets.h"

extern const mx_isa mx_amd;

/* Two v_mfma_f32_16x16x16, or two of CDNA4's 16x16x32, that share x. Their operands follow each
 * other, and their accumulators alternate. */
void amd_mfma_k16(ir_type pair, const value weights[], const value x[], value acc[]);
void amd_mfma_k32(ir_type pair, const value weights[], const value x[], value acc[]);

/* CDNA4's v_mfma_scale_f32_16x16x128_f8f6f4. */
void amd_mfma_scaled(const mx_scaled_operand *weights, const mx_scaled_operand *x, value acc[]);

#endif
