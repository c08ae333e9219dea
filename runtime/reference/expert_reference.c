#include "runtime/reference/expert_reference.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/parallel.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/reference/activation.h"
#include "runtime/reference/tolerance.h"

mx_bounded mx_bounded_round(mx_bounded number, mxjit_type type) {
    number.error += mx_half_gap(mx_format_of(type)->element, fabs(number.value) + number.error);
    return number;
}

/* ---- Rounding x ------------------------------------------------------------------------------ */

/* A block of x as it may be: each element at its least or its most, under the least scale or the
 * greatest. */
enum { EXPECTED, LOW, HIGH, LOW_LARGE, HIGH_LARGE, VARIANTS };

static void round_to_type(mxjit_type type, float *values, int count) {
    uint32_t narrow[VARIANTS * MX_MAX_BLOCK];
    (void)mxjit_host_convert(narrow, type, values, MXJIT_F32, count);
    (void)mxjit_host_convert(values, MXJIT_F32, narrow, type, count);
}

/* Replaces blocks with code * scale. */
static mxjit_status round_to_acts(const mxjit_problem *problem, const float *global_scale,
                                  float *values, int blocks) {
    uint8_t codes[VARIANTS * MX_MAX_BLOCK];
    uint8_t scales[VARIANTS];
    mxjit_quantize_args to = {.size = sizeof to,
                              .flags = MXJIT_QUANTIZE_AS_ACTS,
                              .format = problem->acts,
                              .block = problem->acts_block,
                              .scale_rule = problem->scale_rule,
                              .values_type = MXJIT_F32,
                              .rows = blocks,
                              .columns = problem->acts_block,
                              .values = values,
                              .global_scale = global_scale,
                              .codes = codes,
                              .scales = scales};
    mxjit_dequantize_args back = {.size = sizeof back,
                                  .format = to.format,
                                  .block = to.block,
                                  .rows = blocks,
                                  .columns = to.columns,
                                  .codes = codes,
                                  .scales = scales,
                                  .values_type = MXJIT_F32,
                                  .values = values};
    MX_TRY(mxjit_host_quantize(&to));
    return mxjit_host_dequantize(&back);
}

static void vary_scales(float *values, int block) {
    const float *low = &values[LOW * block], *high = &values[HIGH * block];
    float least = 0, most = 0;
    int largest = 0;
    for (int i = 0; i < block; i++) {
        least = fmaxf(least, fmaxf(low[i], -high[i]));
        if (fmaxf(high[i], -low[i]) > most)
            most = fmaxf(high[i], -low[i]), largest = i;
    }
    memcpy(&values[LOW_LARGE * block], low, 2 * sizeof(float) * block);
    for (int variant = LOW; variant < VARIANTS; variant++) {
        float *row = &values[variant * block];
        float reach = variant < LOW_LARGE ? least : most;
        for (int i = 0; i < block; i++)
            row[i] = fminf(fmaxf(row[i], -reach), reach);
        row[largest] = copysignf(reach, values[largest]);
    }
}

static mxjit_status round_block(const mxjit_problem *problem, const float *global_scale,
                                const mx_bounded *x, int block, float *rounded, float *doubts) {
    float values[VARIANTS * MX_MAX_BLOCK];
    bool is_sure = true;
    for (int i = 0; i < block; i++) {
        values[EXPECTED * block + i] = (float)x[i].value;
        values[LOW * block + i] = (float)(x[i].value - x[i].error);
        values[HIGH * block + i] = (float)(x[i].value + x[i].error);
        is_sure &= x[i].error == 0;
    }
    int variants = is_sure ? 1 : problem->acts ? VARIANTS : HIGH + 1;
    round_to_type(problem->x, values, (HIGH + 1) * block);
    if (variants == VARIANTS)
        vary_scales(values, block);
    if (problem->acts)
        MX_TRY(round_to_acts(problem, global_scale, values, variants));
    for (int i = 0; i < block; i++) {
        rounded[i] = values[i];
        doubts[i] = 0;
        for (int variant = 1; variant < variants; variant++)
            doubts[i] = fmaxf(doubts[i], fabsf(values[variant * block + i] - values[i]));
    }
    return MXJIT_OK;
}

/* ---- The product ----------------------------------------------------------------------------- */

typedef struct {
    const mx_host_product *product;
    int group; /* whose bias and global scales apply */
    int rows;
    int doubted_rows; /* as many again, or none */
    double x_global_scale;
    mx_operands operands;
    mx_expression activation;
    mx_bounded *y;
} job;

static int halves(const mxjit_problem *problem) {
    return mx_is_gated(problem) ? 2 : 1;
}

/* Half 0 is the gate. */
static int64_t weight_row(const mxjit_problem *problem, int64_t column, int half) {
    if (!mx_is_gated(problem))
        return column;
    switch (problem->gate) {
    case MXJIT_GATE_INTERLEAVED: return 2 * column + half;
    case MXJIT_GATE_SECOND: return half ? column : problem->n + column;
    default: return half ? problem->n + column : column;
    }
}

static mx_exact_element terms_of(const job *j, int64_t row, int half) {
    const mx_host_product *product = j->product;
    const mxjit_problem *problem = &product->problem;
    mx_exact_element exact = {.k = problem->k, .global_scale = j->x_global_scale};
    int64_t scales = mx_global_scale_count(problem);
    int64_t index = problem->global_scale == MXJIT_GLOBAL_SCALE_COLUMN ? row : half;
    if (scales)
        exact.global_scale *= product->global_scale[j->group * scales + index % scales];
    if (problem->bias) {
        float bias;
        int64_t at = (j->group * mx_weight_rows(problem) + row) * mxjit_type_bits(problem->bias);
        (void)mxjit_host_convert(&bias, MXJIT_F32, (const char *)product->bias + at / 8,
                                 problem->bias, 1);
        exact.bias = bias;
    }
    return exact;
}

static void multiply_tile(void *context, int64_t index) {
    const job *j = context;
    const mxjit_problem *problem = &j->product->problem;
    int parts = halves(problem);
    int64_t first = index * (MX_REFERENCE_COLUMNS / parts);
    int count = (int)mx_min(MX_REFERENCE_COLUMNS, (problem->n - first) * parts);
    int32_t rows[MX_REFERENCE_ROWS];
    int32_t weight_rows[MX_REFERENCE_COLUMNS];
    for (int i = 0; i < MX_REFERENCE_ROWS; i++)
        rows[i] = i;
    for (int i = 0; i < count; i++)
        weight_rows[i] = (int32_t)weight_row(problem, first + i / parts, i % parts);
    mx_row_sums sums[MX_REFERENCE_ROWS];
    mx_reference_sums(&j->operands,
                      (mx_selection){rows, j->rows + j->doubted_rows, weight_rows, count}, sums);

    mx_bounded results[MX_EXPERT_ROWS][2];
    for (int i = 0; i < count; i++) {
        mx_exact_element exact = terms_of(j, weight_rows[i], i % parts);
        for (int row = 0; row < j->rows; row++) {
            double doubt = j->doubted_rows ? sums[j->rows + row].magnitude[i] : 0;
            exact.sum = sums[row].sum[i];
            exact.magnitude = sums[row].magnitude[i] + doubt;
            exact.runs = sums[row].runs[i] + 2 * doubt;
            exact.slack = fabs(exact.global_scale) * doubt;
            results[row][i % parts] = (mx_bounded){mx_exact_value(&exact), mx_error_bound(&exact)};
            if (i % parts == parts - 1)
                j->y[row * problem->n + first + i / parts] =
                    mx_reference_activate(&j->activation, results[row]);
        }
    }
}

static mxjit_status multiply(job *j, const mx_bounded *x, float *rounded) {
    const mx_host_product *product = j->product;
    const mxjit_problem *problem = &product->problem;
    const float *global_scale = product->x_global_scale ? &product->x_global_scale[j->group] : NULL;
    j->x_global_scale = global_scale ? *global_scale : 1;
    int block = problem->acts ? problem->acts_block : problem->block;
    int64_t count = j->rows * problem->k;
    for (int64_t i = 0; i < count; i += block)
        MX_TRY(round_block(problem, global_scale, &x[i], block, &rounded[i], &rounded[count + i]));
    for (int64_t i = 0; i < count; i++)
        if (rounded[count + i] != 0)
            j->doubted_rows = j->rows;

    j->operands.x = rounded;
    j->operands.x_stride = problem->k;
    MX_TRY(mx_float_type_of(MXJIT_F32, "x", &j->operands.x_type));
    mx_reference_prepare(&j->operands);
    mx_parallel_for(mx_ceil_div(mx_weight_rows(problem), MX_REFERENCE_COLUMNS), 64 * problem->k,
                    multiply_tile, j);
    return MXJIT_OK;
}

mxjit_status mx_reference_product(const mx_host_product *product, int group, int rows,
                                  const mx_bounded *x, mx_bounded *y) {
    job j = {.product = product, .rows = rows, .operands.weights = product->weights, .y = y};
    j.group = mx_traits_of(product->problem.op)->has_experts ? group : 0;
    mx_activation_graph(&product->problem, &j.activation);
    j.operands.weights.codes += group * product->codes_group_stride;
    j.operands.weights.scales += group * product->scales_group_stride;
    float *rounded = calloc((size_t)(rows * product->problem.k), 2 * sizeof *rounded);
    mxjit_status status = rounded ? multiply(&j, x, rounded) : MX_OUT_OF_MEMORY();
    free(rounded);
    return status;
}
