/* Quantized activations: their part of a problem, and of a launch's arguments. */
#ifndef MX_RUNTIME_PROBLEM_ACTS_H
#define MX_RUNTIME_PROBLEM_ACTS_H

#include "runtime/problem/formats.h"

/* Checks acts, acts_block and scale_rule against x and K, and fills in their defaults. */
mxjit_status mx_acts_resolve(mxjit_problem *problem);

static inline bool mx_x_is_codes(const mxjit_problem *problem) {
    return mxjit_type_block(problem->x) > 0;
}

/* The elements that share an f32 scale, unless a whole token does. */
enum { MX_FP8_BLOCK = 128 };

static inline bool mx_x_is_fp8(const mxjit_problem *problem) {
    return problem->x == MXJIT_E4M3;
}

static inline bool mx_x_has_scales(const mxjit_problem *problem) {
    return mx_x_is_codes(problem) || mx_x_is_fp8(problem);
}

/* This case of the FP8 path has a decoder and a layout of its own. */
static inline bool mx_fp8_by_table(const mxjit_problem *problem) {
    return problem->flags & MXJIT_PROBLEM_FP8 && problem->weights == MXJIT_MXFP4 && problem->acts &&
           (problem->op == MXJIT_GEMM || mx_x_is_codes(problem));
}

/* In the other cases FP4 weights are looked up in shared memory, in a line for each scale byte. */
static inline int mx_decoder_bytes(const mxjit_problem *problem) {
    bool narrows = problem->flags & MXJIT_PROBLEM_FP8 && !mx_fp8_by_table(problem);
    return narrows && mxjit_type_bits(problem->weights) == 4 ? 256 * 8 : 0;
}

static inline bool mx_has_x_global_scale(const mxjit_problem *problem) {
    return mx_format_has_global_scale(mx_format_of(problem->acts));
}

/* The type in which x meets the weights. Quantized values fit bf16 exactly, and could pass f16. */
static inline mxjit_type mx_compute_type(const mxjit_problem *problem) {
    return problem->acts || problem->flags & MXJIT_PROBLEM_FP8 ? MXJIT_BF16 : problem->x;
}

/* The format whose elements the matrix instructions take. */
static inline const mx_format *mx_operand_format(const mxjit_problem *problem) {
    return mx_format_of(problem->flags & MXJIT_PROBLEM_FP8 ? MXJIT_MXFP8_E4M3
                                                           : mx_compute_type(problem));
}

#endif
