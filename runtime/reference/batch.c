#include "runtime/reference/batch.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/reference/rounding.h"

static int64_t offset_of(const mx_host_call *call, int64_t row, mx_input stride,
                         mx_input group_stride) {
    int64_t m = call->args.m;
    return row / m * call->inputs[group_stride] + row % m * call->inputs[stride];
}

int64_t mx_y_offset(const mx_host_call *call, int64_t row) {
    return offset_of(call, row, MX_IN_Y_STRIDE, MX_IN_Y_GROUP_STRIDE);
}

int mx_expert_of(const mx_host_call *call, int64_t token, int j) {
    const int32_t *ids = call->args.of[MX_IN_TOPK_IDS].data;
    const int32_t *map = call->args.of[MX_IN_EXPERT_MAP].data;
    int32_t id = ids[token * call->problem.top_k + j];
    if (map)
        id = id >= 0 && id < call->args.expert_map_count ? map[id] : -1;
    return id >= 0 && id < call->problem.groups ? id : -1;
}

#define ARRAYS(b)                                                                                  \
    {(b)->rows,    (b)->pairs, (b)->expected, (b)->slope_variances, (b)->x,                        \
     (b)->factors, (b)->gains, (b)->h,        (b)->results}

mxjit_status mx_batch_open(const mx_host_call *call, const int32_t *columns, int64_t column_count,
                           mx_batch *b) {
    enum { MOST_ROWS = 1024, MOST_ELEMENTS = 1 << 22 };
    const mxjit_problem *problem = &call->problem;
    int64_t fitting = mx_max(MOST_ELEMENTS / mx_max(problem->n, problem->k), MX_TILE_ROWS);
    size_t rows = mx_min(mx_min(fitting, MOST_ROWS), call->args.m * mx_rows_per_m(problem));
    *b = (mx_batch){
        .call = call,
        .columns = columns,
        .column_count = column_count,
        .capacity = (int)rows,
        .rows = calloc(rows, sizeof *b->rows),
        .pairs = calloc(rows * mx_max(problem->top_k, 1), sizeof *b->pairs),
        .expected = calloc(rows * column_count, sizeof *b->expected),
        .slope_variances = calloc(rows, sizeof *b->slope_variances),
        .factors = calloc(rows, sizeof *b->factors),
        .gains = calloc(rows, sizeof *b->gains),
        .x = calloc(rows * problem->k, sizeof *b->x),
        .h = calloc(problem->top_k ? rows * problem->n : 1, sizeof *b->h),
        .results = calloc(rows * column_count, sizeof *b->results),
    };
    const void *arrays[] = ARRAYS(b);
    for (int i = 0; i < MX_COUNT(arrays); i++)
        if (!arrays[i])
            return MX_OUT_OF_MEMORY();
    return MXJIT_OK;
}

void mx_batch_close(mx_batch *b) {
    void *arrays[] = ARRAYS(b);
    for (int i = 0; i < MX_COUNT(arrays); i++)
        free(arrays[i]);
}

static int64_t segment_end(const mx_host_call *call, int segment) {
    const int32_t *ends = call->args.of[MX_IN_SEGMENT_ENDS].data;
    int64_t end = segment < 0 ? 0 : mx_max(ends[segment], 0);
    return mx_min(end, call->problem.k) / MXJIT_SEGMENT_STEP * MXJIT_SEGMENT_STEP;
}

static bool is_empty_segment(const mx_host_call *call, int segment) {
    return call->problem.segments && segment_end(call, segment) <= segment_end(call, segment - 1);
}

void mx_batch_add(mx_batch *b, int64_t row, int group) {
    int top_k = b->call->problem.top_k;
    for (int j = 0; j < mx_max(top_k, 1); j++) {
        mx_pair pair = {top_k ? mx_expert_of(b->call, row, j) : group, b->row_count, j};
        if (pair.group >= 0 && !is_empty_segment(b->call, group))
            b->pairs[b->pair_count++] = pair;
    }
    b->rows[b->row_count++] = row;
}

/* ---- One group ------------------------------------------------------------------------------- */

/* A pair's router weight, or the reciprocal of y's scale. */
static double weight_of(const mx_batch *b, const mx_pair *pair) {
    const float *weights = b->call->args.of[MX_IN_TOPK_WEIGHTS].data;
    const float *y_scale = b->call->args.of[MX_IN_Y_SCALE].data;
    if (weights)
        return weights[b->rows[pair->slot] * b->call->problem.top_k + pair->choice];
    return y_scale ? 1.0 / *y_scale : 1;
}

static bool weighs_input(const mx_batch *b) {
    return b->call->problem.flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT;
}

static mxjit_status read_x(const mx_batch *b, const mx_pair *pair, float *x, float *factor) {
    const mx_host_call *call = b->call;
    const mxjit_problem *problem = &call->problem;
    int64_t row = problem->segments ? b->rows[pair->slot] % call->args.m : b->rows[pair->slot];
    const uint8_t *from = call->args.of[MX_IN_X].data;
    from += offset_of(call, row, MX_IN_X_STRIDE, MX_IN_X_GROUP_STRIDE);
    const char *scales = call->args.of[MX_IN_X_SCALES].data;
    if (scales)
        scales += offset_of(call, row, MX_IN_X_SCALES_STRIDE, MX_IN_X_SCALES_GROUP_STRIDE);
    *factor = 1;
    if (mx_x_is_fp8(problem)) {
        *factor =
            mx_fold_fp8_x(problem, from, scales, call->inputs[MX_IN_X_SCALES_BLOCK_STRIDE], x);
        return MXJIT_OK;
    }
    if (mx_x_is_codes(problem))
        return mxjit_host_dequantize(&(mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                                              .format = problem->x,
                                                              .block = problem->acts_block,
                                                              .rows = 1,
                                                              .columns = problem->k,
                                                              .codes = from,
                                                              .scales = scales,
                                                              .values_type = MXJIT_F32,
                                                              .values = x});
    MX_TRY(mxjit_host_convert(x, MXJIT_F32, from, problem->x, (size_t)problem->k));
    for (int64_t i = 0; weighs_input(b) && i < problem->k; i++)
        x[i] *= (float)weight_of(b, pair);
    return MXJIT_OK;
}

/* A token that names an expert again meets the very same errors again. */
static int repeats_of(const mx_batch *b, const mx_pair *pair) {
    int repeats = 0;
    for (int j = 0; j < b->call->problem.top_k; j++)
        repeats += mx_expert_of(b->call, b->rows[pair->slot], j) == pair->group;
    return repeats ? repeats : 1;
}

static void add_result(const mx_batch *b, const mx_pair *pair, const mx_estimate *result,
                       double gain_variance) {
    const mx_host_call *call = b->call;
    int top_k = call->problem.top_k;
    int repeats = repeats_of(b, pair);
    double weight = weighs_input(b) ? 1 : weight_of(b, pair);
    const mx_encoding *held_as = top_k ? mx_format_of(call->products[1].problem.y)->element : NULL;
    /* Each of a sum's roundings in f32 is charged to every term. */
    double rounding = top_k * 0x1p-24 + (call->args.of[MX_IN_Y_SCALE].data ? 0x1p-22 : 0);
    double energy = 0;
    for (int64_t i = 0; i < b->column_count; i++) {
        mx_estimate term = result[i];
        double size = fabs(term.value) + mx_error_limit(&term);
        if (isfinite(size))
            term.error += rounding * size + (held_as ? mx_half_gap(held_as, size) : 0);
        mx_estimate *sum = &b->expected[pair->slot * b->column_count + i];
        sum->value += weight * term.value;
        sum->error += isinf(term.error)  ? INFINITY
                      : isfinite(weight) ? fabs(weight) * term.error
                                         : 0;
        sum->variance += repeats * weight * weight * term.variance;
        sum->may_be_plus_infinity |=
            weight > 0 ? term.may_be_plus_infinity : term.may_be_minus_infinity;
        sum->may_be_minus_infinity |=
            weight > 0 ? term.may_be_minus_infinity : term.may_be_plus_infinity;
        energy += isfinite(weight * term.value) ? pow(weight * term.value, 2) : 0;
    }
    b->slope_variances[pair->slot] += repeats * gain_variance * energy * energy;
}

static mxjit_status compute_group(const mx_batch *b, const mx_pair *pairs, int count) {
    const mxjit_problem *problem = &b->call->problem;
    const mx_host_product *products = b->call->products;
    for (int i = 0; i < count; i++)
        MX_TRY(read_x(b, &pairs[i], b->x + i * problem->k, &b->factors[i]));
    mx_selection wanted = {pairs->group, count, b->columns, b->column_count, .factors = b->factors};
    if (problem->segments) {
        wanted.group = 0;
        wanted.first_k = segment_end(b->call, pairs->group - 1);
        wanted.end_k = segment_end(b->call, pairs->group);
    }
    if (problem->top_k) {
        mx_selection all_of_h = {pairs->group, count, NULL, problem->n, .factors = b->factors};
        wanted.factors = NULL;
        MX_TRY(mx_multiply_x(&products[0], all_of_h, b->x, b->h));
        MX_TRY(mx_multiply_h(&products[1], wanted, b->h, b->results, b->gains));
    } else {
        MX_TRY(mx_multiply_x(&products[0], wanted, b->x, b->results));
    }
    for (int i = 0; i < count; i++)
        add_result(b, &pairs[i], &b->results[i * b->column_count], b->gains[i].variance);
    return MXJIT_OK;
}

static int by_group(const void *left, const void *right) {
    const mx_pair *a = left, *b = right;
    if (a->group != b->group)
        return a->group - b->group;
    return a->slot != b->slot ? a->slot - b->slot : a->choice - b->choice;
}

/* Each sum starts from what an accumulating product found in y, or else from zero. */
static void start_sums(const mx_batch *b, int slot) {
    const char *before = (const char *)b->call->y_before;
    const float *row =
        before ? (const float *)(before + mx_y_offset(b->call, b->rows[slot])) : NULL;
    b->slope_variances[slot] = 0;
    for (int64_t i = 0; i < b->column_count; i++)
        b->expected[slot * b->column_count + i] =
            (mx_estimate){.value = row ? row[b->columns ? b->columns[i] : i] : 0};
}

mxjit_status mx_batch_compute(mx_batch *b) {
    for (int slot = 0; slot < b->row_count; slot++)
        start_sums(b, slot);
    qsort(b->pairs, b->pair_count, sizeof *b->pairs, by_group);
    for (int first = 0, end = 0; first < b->pair_count; first = end) {
        while (end < mx_min(b->pair_count, first + b->capacity) &&
               b->pairs[end].group == b->pairs[first].group)
            end++;
        MX_TRY(compute_group(b, &b->pairs[first], end - first));
    }
    return MXJIT_OK;
}
