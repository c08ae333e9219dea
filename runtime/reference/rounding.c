#include "runtime/reference/rounding.h"

#include <math.h>
#include <stdlib.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"

enum {
    X_HEADROOM = 7,    /* a folded row's largest magnitude lands in [2^7, 2^8) */
    TABLE_SPREAD = 11, /* the binades of scales that the decoder's table covers */
};

static mx_grid e4m3_times(int exponent) {
    return (mx_grid){0x1p-3, ldexp(0x1p-6, exponent)};
}

/* ---- x --------------------------------------------------------------------------------------- */

typedef struct {
    float *x;
    int64_t k;
} folding;

static void fold_row(void *context, int64_t row) {
    const folding *job = context;
    float *x = job->x + row * job->k;
    uint32_t largest = 0;
    for (int64_t i = 0; i < job->k; i++) {
        uint32_t magnitude = mx_bits_of(x[i]) & MX_F32_MAGNITUDE;
        largest = magnitude > largest ? magnitude : largest;
    }
    int field = (int)(largest >> MX_F32_MANTISSA_BITS);
    mx_grid grid = e4m3_times((field > X_HEADROOM ? field - X_HEADROOM : 1) - MX_F32_BIAS);
    for (int64_t i = 0; i < job->k; i++)
        x[i] = largest < MX_F32_INFINITY ? (float)mx_round_to_grid(x[i], grid) : NAN;
}

/* Writes code * scale to `narrow` in bf16, and uses as many bytes again after it. */
static mxjit_status quantize(const mxjit_problem *problem, const float *global_scale,
                             const float *x, int64_t rows, uint16_t *narrow) {
    uint8_t *codes = (uint8_t *)(narrow + rows * problem->k);
    uint8_t *scales = codes + rows * problem->k;
    MX_TRY(mxjit_host_quantize(&(mxjit_quantize_args){.size = sizeof(mxjit_quantize_args),
                                                      .flags = MXJIT_QUANTIZE_AS_ACTS,
                                                      .format = problem->acts,
                                                      .block = problem->acts_block,
                                                      .scale_rule = problem->scale_rule,
                                                      .values_type = MXJIT_F32,
                                                      .rows = rows,
                                                      .columns = problem->k,
                                                      .values = x,
                                                      .global_scale = global_scale,
                                                      .codes = codes,
                                                      .scales = scales}));
    return mxjit_host_dequantize(&(mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                                          .format = problem->acts,
                                                          .block = problem->acts_block,
                                                          .rows = rows,
                                                          .columns = problem->k,
                                                          .codes = codes,
                                                          .scales = scales,
                                                          .values_type = MXJIT_BF16,
                                                          .values = narrow});
}

static mxjit_status round_through(void *scratch, const mxjit_problem *problem,
                                  const float *global_scale, float *x, int64_t rows) {
    size_t count = (size_t)(rows * problem->k);
    mxjit_type type = mx_x_is_codes(problem) ? MXJIT_BF16 : problem->x;
    MX_TRY(mxjit_host_convert(scratch, type, x, MXJIT_F32, count));
    MX_TRY(mxjit_host_convert(x, MXJIT_F32, scratch, type, count));
    if (problem->acts && !mx_x_is_codes(problem)) {
        MX_TRY(quantize(problem, global_scale, x, rows, scratch));
        MX_TRY(mxjit_host_convert(x, MXJIT_F32, scratch, MXJIT_BF16, count));
    }
    if (problem->flags & MXJIT_PROBLEM_FP8)
        mx_parallel_for(rows, 2 * problem->k, fold_row, &(folding){x, problem->k});
    return MXJIT_OK;
}

mxjit_status mx_round_x(const mxjit_problem *problem, const float *global_scale, float *x,
                        int64_t rows) {
    if (mx_x_is_fp8(problem))
        return MXJIT_OK;
    void *scratch = malloc((size_t)(rows * problem->k) * sizeof(float));
    mxjit_status status =
        scratch ? round_through(scratch, problem, global_scale, x, rows) : MX_OUT_OF_MEMORY();
    free(scratch);
    return status;
}

static float scale_at(const char *scales, int64_t stride, int64_t block) {
    float scale;
    memcpy(&scale, scales + block * stride, sizeof scale);
    return scale;
}

float mx_fold_fp8_x(const mxjit_problem *problem, const uint8_t *codes, const char *scales,
                    int64_t scale_stride, float *x) {
    int64_t block = problem->acts_block ? problem->acts_block : problem->k;
    double values[UINT8_MAX + 1];
    for (uint32_t code = 0; code <= UINT8_MAX; code++)
        values[code] = mx_decode(mx_format_of(MXJIT_E4M3)->element, code);
    float factor = 0;
    bool is_finite = true;
    for (int64_t i = 0; i < problem->k; i++) {
        float scale = fabsf(scale_at(scales, scale_stride, i / block));
        x[i] = (float)values[codes[i]];
        is_finite &= isfinite(x[i]) && isfinite(scale);
        factor = x[i] != 0 && scale > factor ? scale : factor;
    }
    for (int64_t i = 0; factor > 0 && i < problem->k; i++) {
        float share = scale_at(scales, scale_stride, i / block) / factor;
        x[i] = x[i] == 0 ? 0 : (float)mx_round_to_grid(x[i] * share, e4m3_times(0));
    }
    return is_finite ? factor : NAN;
}

/* ---- Weights --------------------------------------------------------------------------------- */

static bool has_nonzero_code(const mx_scaled_matrix *weights, const mx_code_values *values,
                             int64_t row, int64_t block) {
    double scaled[MX_MAX_BLOCK];
    mx_read_scaled(weights, values, row, block * weights->block, weights->block, scaled);
    for (int i = 0; i < weights->block; i++)
        if (scaled[i] != 0)
            return true;
    return false;
}

mx_grid mx_weight_grid(const mxjit_problem *problem, const mx_scaled_matrix *weights,
                       const mx_code_values *values, int64_t row) {
    double highest = 0x1p-127;
    for (int64_t block = 0; block < weights->columns / weights->block; block++) {
        double scale = fabs(values->scale[weights->scales[row * weights->scales_stride + block]]);
        if (scale > highest && has_nonzero_code(weights, values, row, block))
            highest = scale;
    }
    if (mx_fp8_by_table(problem)) /* which rounds low blocks to FP4 at its lowest scale */
        return (mx_grid){0x1p-1, ldexp(1, ilogb(highest) - TABLE_SPREAD)};
    int top = (int)mx_max(ilogb(highest), MX_FP8_LEAST_TOP);
    return e4m3_times(top - mx_fp8_top_exponent(weights->format->element));
}
