/* mxjit on the host: converting, quantizing, and checking a product against its reference.
 *
 * Nothing here needs a device, and every pointer is a host pointer. Large calls use all the cores
 * that the process may run on; their results do not depend on how many there are. Structs follow
 * the rules of mxjit.h, and a stride of 0 means dense rows. A result that overlaps another array is
 * refused. docs/numerics.md has the arithmetic.
 */
#ifndef MXJIT_HOST_H
#define MXJIT_HOST_H

#include "mxjit_quantize.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Plain floats --------------------------------------------------------------------------- */

/* Converts `count` elements between any two of f32, bf16 and f16, to nearest even. Overflow gives
 * infinity.  */
MXJIT_API mxjit_status mxjit_host_convert(void *to, mxjit_type to_type, const void *from,
                                          mxjit_type from_type, size_t count);

/* ---- Quantizing ----------------------------------------------------------------------------- */

/* The same bytes as mxjit_quantize and mxjit_dequantize give, for any alignment. */
MXJIT_API mxjit_status mxjit_host_quantize(const mxjit_quantize_args *args);
MXJIT_API mxjit_status mxjit_host_dequantize(const mxjit_dequantize_args *args);

/* The global scale with which the largest finite value gets the largest code and the largest block
 * scale, after any transform that `flags` asks for. It is positive and finite, and 1 for a format
 * that takes none. No pointer but `values` is followed, so the same struct can go on to
 * mxjit_host_quantize. */
MXJIT_API mxjit_status mxjit_host_global_scale(const mxjit_quantize_args *args,
                                               float *global_scale);

/* Copies a dense matrix of codes or of scales into another layout, whose padding gets zeros. */
MXJIT_API mxjit_status mxjit_host_rearrange(void *to, mxjit_layout to_layout, const void *from,
                                            mxjit_layout from_layout, int64_t rows,
                                            int64_t row_bytes);

/* ---- Checking ------------------------------------------------------------------------------- */

/* Host copies of what mxjit_repack and mxjit_gemm were given, and of the y that came back. */
typedef struct mxjit_check_args {
    size_t size;
    int64_t m;
    const void *x;
    int64_t x_stride; /* in elements */
    const void *codes;
    int64_t codes_stride;
    const void *scales;
    int64_t scales_stride;
    const float *global_scale; /* each of these two is given exactly if the problem has it */
    const void *bias;
    const void *y;
    int64_t y_stride; /* in elements */
    /* About how many products to spend; default: all M * N * K. With fewer, whole rows and whole
     * columns are sampled, the first and last always, and so is every row that has an element that
     * is not finite. MXJIT_MOE samples only rows, and always enough to reach every expert in
     * use. */
    int64_t budget;
    const void *x_scales; /* these three as in mxjit_gemm_args; every layout is linear here */
    int64_t x_scales_stride;
    const float *x_global_scale;
    const float *y_before; /* what an accumulating product found in y, with y's stride */
    /* The ops with groups, as in mxjit_repack_args, mxjit_bmm.h and mxjit_moe.h. For MXJIT_MOE the
     * fields above are those of w13. A report numbers rows through all the matrices of y. */
    int64_t x_group_stride;
    int64_t y_group_stride;
    int64_t codes_group_stride;
    int64_t scales_group_stride;
    const float *y_scale;
    const int32_t *counts;
    const int32_t *topk_ids;
    const float *topk_weights;
    const int32_t *expert_map;
    int64_t expert_map_count;
    const void *w2_codes;
    const void *w2_scales;
    const float *w2_global_scale;
    const void *w2_bias;
    const float *w2_x_global_scale;
    int64_t x_scales_block_stride;
    int64_t x_scales_group_stride;
    const int32_t *segment_ends;
} mxjit_check_args;

typedef struct mxjit_check_report {
    size_t size;
    int64_t checked; /* elements that were compared with the reference */
    int64_t wrong;   /* if only the RMS or the slope fails, all that took part in it */
    double worst;    /* the largest share of a limit in any of the tests: above 1 is wrong */
    int64_t row;     /* the first wrong element; if there is none, the one with the worst error */
    int64_t column;
    double got;
    double expected;
    double rms;   /* the largest RMS of a row's errors, as a share of its limit */
    double slope; /* how far the slope of y against the reference is from 1, likewise */
} mxjit_check_report;

/* Compares y with an fp64 reference: element by element, row by row, and as a whole.
 * Gives MXJIT_WRONG_RESULT if it is wrong, and MXJIT_UNSUPPORTED if the poles of an activation
 * leave no element that could be. `report` may be NULL, and is filled in either way. */
MXJIT_API mxjit_status mxjit_host_check(const mxjit_problem *problem, const mxjit_check_args *args,
                                        mxjit_check_report *report);

/* Writes that reference into `y`, rounded to its type, for machines without a GPU. It reads neither
 * `y` nor `budget` of `args`. `y_before` may be `y` itself. */
MXJIT_API mxjit_status mxjit_host_product(const mxjit_problem *problem,
                                          const mxjit_check_args *args, void *y);

#ifdef __cplusplus
}
#endif
#endif
