#include "runtime/reference/product.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/groups.h"
#include "runtime/reference/rounding.h"

static const void *address(const int64_t inputs[], int index, mx_input first, mx_input second) {
    return (const void *)(intptr_t)inputs[index ? second : first];
}

mxjit_status mx_host_product_open(const mxjit_problem *whole, int index,
                                  const int64_t inputs[MX_INPUT_COUNT], mx_host_product *p) {
    mxjit_problem problem = mx_product_of(whole, index);
    *p = (mx_host_product){
        .problem = problem,
        .weights = {mx_format_of(problem.weights), problem.block, mx_weight_rows(&problem),
                    problem.k, .codes = address(inputs, index, MX_IN_CODES, MX_IN_W2_CODES),
                    .codes_stride = index ? 0 : inputs[MX_IN_CODES_STRIDE],
                    .scales = address(inputs, index, MX_IN_SCALES, MX_IN_W2_SCALES),
                    .scales_stride = index ? 0 : inputs[MX_IN_SCALES_STRIDE]},
        .global_scale = address(inputs, index, MX_IN_GLOBAL_SCALE, MX_IN_W2_GLOBAL_SCALE),
        .bias = address(inputs, index, MX_IN_BIAS, MX_IN_W2_BIAS),
        .x_global_scale = address(inputs, index, MX_IN_X_GLOBAL_SCALE, MX_IN_W2_X_GLOBAL_SCALE),
    };
    mx_activation_graph(&problem, &p->activation);
    MX_TRY(mx_resolve_scaled_matrix(&p->weights));
    p->codes_group_stride =
        index ? p->weights.rows * p->weights.codes_stride : inputs[MX_IN_CODES_GROUP_STRIDE];
    p->scales_group_stride =
        index ? p->weights.rows * p->weights.scales_stride : inputs[MX_IN_SCALES_GROUP_STRIDE];
    return p->bias ? mx_float_type_of(problem.bias, "bias", &p->bias_type) : MXJIT_OK;
}

typedef struct {
    const mx_host_product *product;
    mx_selection which;
    int terms; /* the group whose bias and global scales apply */
    const float *x_global_scale;
    mx_multiplier by;
    const float *x;
    int x_rows;           /* for each row of y: 1, or the 2 of mx_round_h */
    const mx_gain *gains; /* and then this, for each row */
    mx_estimate *y;
} job;

static void open_job(const mx_host_product *product, mx_selection which, mx_estimate *y, job *j) {
    *j = (job){.product = product, .which = which, .x_rows = 1, .y = y};
    j->terms = mx_traits_of(product->problem.op)->has_experts ? which.group : 0;
    j->x_global_scale = product->x_global_scale ? &product->x_global_scale[j->terms] : NULL;
    mx_scaled_matrix weights = product->weights;
    weights.codes += which.group * product->codes_group_stride;
    weights.scales += which.group * product->scales_group_stride;
    mx_multiplier_open(&product->problem, weights, &j->by);
}

/* ---- The epilogue ---------------------------------------------------------------------------- */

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

static double global_scale_of(const job *j, int64_t row, int half) {
    const mx_host_product *product = j->product;
    int64_t count = mx_global_scale_count(&product->problem);
    int64_t index = product->problem.global_scale == MXJIT_GLOBAL_SCALE_COLUMN ? row : half;
    double of_x = j->x_global_scale ? *j->x_global_scale : 1;
    return count ? of_x * product->global_scale[j->terms * count + index % count] : of_x;
}

static double bias_of(const job *j, int64_t row) {
    const mx_host_product *product = j->product;
    float bias = 0;
    if (product->bias)
        mx_read_floats(&product->bias_type, &bias, product->bias,
                       j->terms * product->weights.rows + row, 1);
    return bias;
}

static mx_estimate finish_sum(const job *j, int64_t row, const mx_row_sums *sums, int column,
                              double global_scale, double bias) {
    const mxjit_problem *problem = &j->product->problem;
    mx_estimate sum = mx_estimate_sum(problem, sums, column);
    if (j->gains && isinf(j->gains[row].error))
        return (mx_estimate){sum.value * global_scale + bias, .error = INFINITY};
    if (j->gains)
        mx_inherit(&sum, sums + 1, column, j->gains[row]);
    double factor = j->which.factors ? j->which.factors[row] : 1;
    return mx_estimate_scaled(problem, sum, sums->magnitude[column], factor * global_scale, bias);
}

/* `sums` are the gate and then up, if there is one. The noise of each goes through the activation
 * by itself, as the most by which it widens the result's interval. */
static mx_estimate activate(const mx_expression *graph, const mx_estimate *sums, int count) {
    mx_bounded operands[2] = {0};
    for (int i = 0; i < count; i++) {
        bool may_overflow = sums[i].may_be_plus_infinity || sums[i].may_be_minus_infinity;
        operands[i] = (mx_bounded){sums[i].value, may_overflow ? INFINITY : sums[i].error};
    }
    mx_bounded quiet = mx_reference_activate(graph, operands);
    mx_estimate result = {.value = quiet.value, .error = quiet.error};
    for (int i = 0; i < count && isfinite(result.error); i++) {
        if (sums[i].variance == 0)
            continue;
        operands[i].error = mx_error_limit(&sums[i]);
        double wider = mx_reference_activate(graph, operands).error - quiet.error;
        operands[i].error = sums[i].error;
        if (isinf(wider))
            result.error = INFINITY;
        else
            result.variance += wider * wider / (MX_DEVIATIONS * MX_DEVIATIONS);
    }
    return result;
}

/* ---- Tiles ----------------------------------------------------------------------------------- */

static int64_t tiles_across(const job *j) {
    return mx_ceil_div(j->which.column_count * mx_activation_inputs(&j->product->problem),
                       MX_TILE_COLUMNS);
}

static void multiply_tile(void *context, int64_t index) {
    const job *j = context;
    const mxjit_problem *problem = &j->product->problem;
    int parts = mx_activation_inputs(problem);
    int64_t top = index / tiles_across(j) * (MX_TILE_ROWS / j->x_rows);
    int64_t left = index % tiles_across(j) * (MX_TILE_COLUMNS / parts);
    int rows = (int)mx_min(MX_TILE_ROWS / j->x_rows, j->which.rows - top);
    int count = (int)mx_min(MX_TILE_COLUMNS, (j->which.column_count - left) * parts);
    int32_t weight_rows[MX_TILE_COLUMNS];
    double global_scales[MX_TILE_COLUMNS];
    double biases[MX_TILE_COLUMNS];
    for (int i = 0; i < count; i++) {
        int64_t column = j->which.columns ? j->which.columns[left + i / parts] : left + i / parts;
        weight_rows[i] = (int32_t)weight_row(problem, column, i % parts);
        global_scales[i] = global_scale_of(j, weight_rows[i], i % parts);
        biases[i] = bias_of(j, weight_rows[i]);
    }
    mx_row_sums sums[MX_TILE_ROWS];
    mx_tile_sums(&j->by, j->x + top * j->x_rows * problem->k, rows * j->x_rows, weight_rows, count,
                 sums);

    for (int row = 0; row < rows; row++) {
        mx_estimate results[MX_TILE_COLUMNS];
        for (int i = 0; i < count; i++)
            results[i] =
                finish_sum(j, top + row, &sums[row * j->x_rows], i, global_scales[i], biases[i]);
        mx_estimate *y = &j->y[(top + row) * j->which.column_count + left];
        for (int i = 0; i < count; i += parts)
            *y++ = problem->activation ? activate(&j->product->activation, &results[i], parts)
                                       : results[i];
    }
}

static void multiply(job *j, const float *x) {
    j->x = x;
    int64_t tiles = mx_ceil_div(j->which.rows * j->x_rows, MX_TILE_ROWS) * tiles_across(j);
    mx_parallel_for(tiles, 64 * j->product->problem.k, multiply_tile, j);
}

mxjit_status mx_multiply_x(const mx_host_product *product, mx_selection which, float *x,
                           mx_estimate *y) {
    job j;
    open_job(product, which, y, &j);
    MX_TRY(mx_round_x(&product->problem, j.x_global_scale, x, which.rows));
    for (int64_t i = 0, k = product->problem.k; product->problem.segments && i < which.rows * k;
         i++)
        if (i % k < which.first_k || i % k >= which.end_k)
            x[i] = 0;
    multiply(&j, x);
    return MXJIT_OK;
}

mxjit_status mx_multiply_h(const mx_host_product *product, mx_selection which, const mx_estimate *h,
                           mx_estimate *y, mx_gain *gains) {
    job j;
    open_job(product, which, y, &j);
    j.x_rows = 2;
    j.gains = gains;
    j.by.wants_squares = true;
    int64_t k = product->problem.k;
    float *x = calloc((size_t)(which.rows * k), 2 * sizeof *x);
    mxjit_status status = x ? MXJIT_OK : MX_OUT_OF_MEMORY();
    for (int64_t row = 0; status == MXJIT_OK && row < which.rows; row++)
        status = mx_round_h(&product->problem, j.x_global_scale, h + row * k, x + 2 * k * row,
                            &gains[row]);
    if (status == MXJIT_OK)
        multiply(&j, x);
    free(x);
    return status;
}
