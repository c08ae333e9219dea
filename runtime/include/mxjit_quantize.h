/* mxjit: quantizing and dequantizing on a device.
 *
 * The same structs serve mxjit_host_quantize and mxjit_host_dequantize, which give the same bytes.
 * They follow the rules of mxjit.h, and a stride of 0 means dense rows. docs/quantize.md is the
 * manual.
 *
 *     mxjit_quantize_args args = {.size = sizeof args, .format = MXJIT_MXFP4, ...};
 *     mxjit_problem problem = {.size = sizeof problem};
 *     mxjit_quantize_problem(&args, &problem);
 *     mxjit_plan_create(device, &problem, NULL, &plan);
 *     mxjit_quantize(plan, &args);
 */
#ifndef MXJIT_QUANTIZE_H
#define MXJIT_QUANTIZE_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a matrix of `rows` by `row_bytes` takes in a layout, padding included. 0 if there is no
 * such layout or matrix. */
MXJIT_API size_t mxjit_layout_bytes(mxjit_layout layout, int64_t rows, int64_t row_bytes);

typedef struct mxjit_quantize_args {
    size_t size;
    mxjit_type format;           /* a block-scaled format */
    int32_t block;               /* 16, 32, 64 or 128; default: the format's own */
    mxjit_scale_rule scale_rule; /* NVFP4 has one rule, and takes only the default */
    mxjit_type values_type;      /* f32, bf16 or f16 */
    int64_t rows;
    int64_t columns; /* a multiple of the block */
    const void *values;
    int64_t values_stride;     /* in elements */
    const float *global_scale; /* NVFP4 only: one positive multiplier; default: 1 */
    void *codes;               /* [rows, columns * bits / 8] bytes, as mxjit_repack takes them */
    int64_t codes_stride;
    void *scales; /* [rows, columns / block] bytes */
    int64_t scales_stride;
    mxjit_layout codes_layout;
    mxjit_layout scales_layout;

    mxjit_rounding rounding;
    uint32_t flags;          /* MXJIT_QUANTIZE_* */
    uint64_t hadamard_signs; /* bit i negates element i of every 16, before the transform */
    const uint64_t *seed;    /* exactly if the rounding is stochastic; a graph reads it anew */

    /* With MXJIT_QUANTIZE_COLUMNWISE: the same for the transpose of the values, whose rows are
     * extended with zeros to a multiple of the block. */
    void *column_codes;
    int64_t column_codes_stride;
    void *column_scales;
    int64_t column_scales_stride;
    mxjit_layout column_codes_layout;
    mxjit_layout column_scales_layout;

    void *stream;          /* these two mean nothing on the host */
    uint64_t launch_flags; /* MXJIT_LAUNCH_* */

    /* The rest are for devices only, and each is given exactly if the plan's problem asks for it.
     * `rows` and `columns` are then those of the matrix that the kernel makes as it reads.
     *
     * With MXJIT_PROBLEM_GATHER, row r comes from row row_indices[r] of the values. An index
     * outside their `values_rows` gives a row of zeros. If there are none, `values` is NULL. */
    const int32_t *row_indices;
    int64_t values_rows;
    /* With an activation, row r is row_weights[r] times the activation of the values, rounded to
     * their type. With a gate they have twice the columns. The block is at most 32. */
    const float *row_weights;
    /* With MXJIT_PROBLEM_BACKWARD too, `gradient` is that of such a result, with the type and the
     * rows of the values, and the matrix is the gradient of the values. */
    const void *gradient;
    int64_t gradient_stride;
    /* [rows, gradient's columns / block]. A row adds up to the gradient of its weight. */
    float *row_weight_gradients;
} mxjit_quantize_args;

typedef struct mxjit_dequantize_args {
    size_t size;
    mxjit_type format;
    int32_t block;
    int64_t rows;
    int64_t columns;
    const void *codes;
    int64_t codes_stride;
    const void *scales;
    int64_t scales_stride;
    mxjit_layout codes_layout;
    mxjit_layout scales_layout;
    const float *global_scale; /* one multiplier; default: 1 */
    mxjit_type values_type;    /* f32, bf16 or f16 */
    void *values;
    int64_t values_stride; /* in elements */
    void *stream;
    uint64_t launch_flags;
} mxjit_dequantize_args;

/* Fill in the problem whose plan serves these arguments. Only the format, the block, the type of
 * the values, the scale rule, the rounding and `flags` shape it: one plan serves every size and
 * layout. Rows of values start on 16 bytes, and rows of codes on as many as a dense matrix's do
 * for every width, unless you add MXJIT_PROBLEM_UNALIGNED to the problem's flags. */
MXJIT_API mxjit_status mxjit_quantize_problem(const mxjit_quantize_args *args,
                                              mxjit_problem *problem);
MXJIT_API mxjit_status mxjit_dequantize_problem(const mxjit_dequantize_args *args,
                                                mxjit_problem *problem);

/* Makes value = code * scale * global_scale as nearly as it can; codes saturate. A block that holds
 * a NaN or an infinity gets the NaN scale. A layout's padding is filled with zeros. */
MXJIT_API mxjit_status mxjit_quantize(const mxjit_plan *plan, const mxjit_quantize_args *args);

/* Computes (code * scale) * global_scale in f32, and rounds that to the type of the values. */
MXJIT_API mxjit_status mxjit_dequantize(const mxjit_plan *plan, const mxjit_dequantize_args *args);

#ifdef __cplusplus
}
#endif
#endif
