#include "runtime/workload/operands.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/host/codec.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/problem.h"
#include "runtime/workload/gaussian.h"

/* Quantizing billions of weights would take minutes, so they repeat. The period is prime, which
 * keeps it out of step with every row and tile. */
enum { POOL_BLOCKS = 65521 };

/* Leaves NVFP4 activations room for magnitudes up to 21. */
static const float x_global_scale = 0x1p-7f;

static mxjit_status fill_normal(mx_buffer to, mxjit_type type, double deviation, uint64_t seed) {
    void *values =
        mx_gaussian(type, (int64_t)to.bytes * 8 / mxjit_type_bits(type), deviation, seed);
    if (!values)
        return MX_OUT_OF_MEMORY();
    memcpy(to.host, values, to.bytes);
    free(values);
    return MXJIT_OK;
}

/* Positive numbers around `middle`. */
static mxjit_status fill_factors(mx_buffer to, double middle, uint64_t seed) {
    MX_TRY(fill_normal(to, MXJIT_F32, 0.25, seed));
    float *factors = to.host;
    for (size_t i = 0; i < to.bytes / sizeof *factors; i++)
        factors[i] = (float)middle * exp2f(factors[i]);
    return MXJIT_OK;
}

static void repeat(mx_buffer to, size_t period) {
    for (size_t at = period; at < to.bytes; at += period)
        memcpy((char *)to.host + at, to.host, to.bytes - at < period ? to.bytes - at : period);
}

static mxjit_status fill_codes(mx_buffer codes, mx_buffer scales, mxjit_type format, int block,
                               double deviation, uint64_t seed) {
    int64_t pool = mx_min((int64_t)scales.bytes, POOL_BLOCKS);
    void *values = mx_gaussian(MXJIT_BF16, pool * block, deviation, seed);
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = format,
                                .block = block,
                                .values_type = MXJIT_BF16,
                                .rows = pool,
                                .columns = block,
                                .values = values,
                                .codes = codes.host,
                                .scales = scales.host};
    mxjit_status status = values ? mxjit_host_quantize(&args) : MX_OUT_OF_MEMORY();
    free(values);
    MX_TRY(status);
    repeat(codes, (size_t)(pool * block * mxjit_type_bits(format) / 8));
    repeat(scales, (size_t)pool);
    return MXJIT_OK;
}

/* As a quantizer leaves it: codes in the upper binades, and scales that bring them back near 1. */
static mxjit_status fill_fp8(mx_buffer codes, mx_buffer scales, uint64_t seed) {
    enum { DEVIATION = 100 };
    float *values = mx_gaussian(MXJIT_F32, (int64_t)codes.bytes, DEVIATION, seed);
    if (!values)
        return MX_OUT_OF_MEMORY();
    mx_codec codec = mx_codec_of(mx_format_of(MXJIT_E4M3)->element);
    for (size_t i = 0; i < codes.bytes; i++)
        ((uint8_t *)codes.host)[i] = (uint8_t)mx_encode(codec, values[i], codec.largest);
    free(values);
    return fill_factors(scales, 1.0 / DEVIATION, ~seed);
}

/* No token has an expert twice while there are enough of them. */
static void fill_ids(mx_buffer to, const mxjit_problem *problem, double skew, uint64_t seed) {
    int32_t *ids = to.host;
    int experts = problem->groups;
    double chances[MX_MAX_EXPERTS] = {0}, all = 0, left = 0;
    int32_t deck[MX_MAX_EXPERTS] = {0};
    for (int e = 0; e < experts; e++) {
        deck[e] = e;
        all += chances[e] = pow(e + 1, -skew);
    }
    for (size_t i = 0; i < to.bytes / sizeof *ids; i++) {
        int dealt = (int)(i % problem->top_k % experts), pick = dealt;
        left = dealt ? left : all;
        double point = left * (double)(mx_random_bits(seed + i + 1) >> 11) * 0x1p-53;
        for (; pick + 1 < experts && point >= chances[deck[pick]]; pick++)
            point -= chances[deck[pick]];
        ids[i] = deck[pick];
        deck[pick] = deck[dealt];
        deck[dealt] = ids[i];
        left -= chances[ids[i]];
    }
}

/* Padded groups get whole steps, so that every row is in use. */
static void fill_counts(mx_buffer to, const mxjit_problem *problem, int64_t m) {
    int32_t *counts = to.host;
    int64_t rows = m * mx_rows_per_m(problem), step = mx_group_step(problem);
    int64_t steps = mx_ceil_div(rows, step), begin = 0;
    for (int i = 0; i < problem->groups; i++) {
        int64_t end = mx_min((i + 1) * steps / problem->groups * step, rows);
        counts[i] = (int32_t)(end - begin);
        begin = end;
    }
}

static void fill_segment_ends(mx_buffer to, const mxjit_problem *problem) {
    int32_t *ends = to.host;
    for (int i = 0; i < problem->segments; i++)
        ends[i] = (int32_t)((i + 1) * problem->k / problem->segments);
}

/* Sums come out near 1, so that activations see both of their sides and f16 does not overflow. */
static mxjit_status fill(const mxjit_problem *problem, const mx_operand *operand,
                         const mx_buffer *all, int64_t m, uint64_t start) {
    mx_input input = operand->inputs->data;
    mx_buffer to = all[input];
    uint64_t seed = start + input;
    double deviation = 1 / sqrt((double)mx_product_of(problem, operand->index).k);
    switch (input) {
    case MX_IN_X:
        if (mx_x_is_fp8(problem))
            return fill_fp8(to, all[MX_IN_X_SCALES], seed);
        return all[MX_IN_X_SCALES].host
                   ? fill_codes(to, all[MX_IN_X_SCALES], problem->x, problem->acts_block, 1, seed)
                   : fill_normal(to, operand->type, 1, seed);
    case MX_IN_CODES:
    case MX_IN_W2_CODES:
        return fill_codes(to, all[operand->index ? MX_IN_W2_SCALES : MX_IN_SCALES], operand->type,
                          problem->block, problem->global_scale ? 1 : deviation, seed);
    case MX_IN_X_SCALES:
    case MX_IN_SCALES:
    case MX_IN_W2_SCALES:
    case MX_IN_Y: return MXJIT_OK;
    case MX_IN_GLOBAL_SCALE:
    case MX_IN_W2_GLOBAL_SCALE: return fill_factors(to, deviation, seed);
    case MX_IN_X_GLOBAL_SCALE:
    case MX_IN_W2_X_GLOBAL_SCALE: return fill_factors(to, x_global_scale, seed);
    case MX_IN_Y_SCALE: return fill_factors(to, 3, seed);
    case MX_IN_TOPK_WEIGHTS: return fill_factors(to, 1.0 / problem->top_k, seed);
    case MX_IN_TOPK_IDS: fill_ids(to, problem, 0, start); return MXJIT_OK;
    case MX_IN_COUNTS: fill_counts(to, problem, m); return MXJIT_OK;
    case MX_IN_SEGMENT_ENDS: fill_segment_ends(to, problem); return MXJIT_OK;
    default: return fill_normal(to, operand->type, 1, seed);
    }
}

static mxjit_status fill_all(const mxjit_problem *problem, const mx_buffer *all, int64_t m,
                             uint64_t seed) {
    mx_operand operands[MX_MAX_OPERANDS];
    int count = mx_operands_of(problem, MX_ALL_ROLES, m, 0, operands);
    for (int i = 0; i < count; i++)
        if (operands[i].dense.bytes && all[operands[i].inputs->data].host)
            MX_TRY(fill(problem, &operands[i], all, m, mx_random_bits(seed)));
    return MXJIT_OK;
}

mxjit_status mxjit_host_random(const mxjit_problem *given, const mxjit_operand *arrays,
                               uint64_t seed) {
    mxjit_problem problem;
    MX_TRY(mx_product_resolve(given, &problem));
    mx_arguments arguments;
    MX_TRY(mx_read_operands(&problem, MX_ALL_ROLES, 0, arrays, &arguments));
    mx_buffer all[MX_INPUT_COUNT] = {0};
    mx_operand operands[MX_MAX_OPERANDS];
    for (int i = mx_operands_of(&problem, MX_ALL_ROLES, arguments.m, 0, operands); i-- > 0;) {
        const mxjit_operand *dense = &operands[i].dense;
        mx_argument to = arguments.of[operands[i].inputs->data];
        if ((dense->bytes && !to.data) || (to.stride && to.stride != operands[i].extents.columns) ||
            to.column_stride > 1 || (to.group_stride && to.group_stride != dense->strides[0]))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s must be a dense array", dense->name);
        all[operands[i].inputs->data] = (mx_buffer){(void *)to.data, .bytes = dense->bytes};
    }
    return fill_all(&problem, all, arguments.m, seed);
}

/* ---- With copies on a device ---------------------------------------------------------------- */

size_t mx_operand_bytes(const mxjit_problem *problem, mx_input input, int64_t m) {
    mx_operand operands[MX_MAX_OPERANDS];
    for (int i = mx_operands_of(problem, MX_ALL_ROLES, m, 0, operands); i-- > 0;)
        if (operands[i].inputs->data == input)
            return operands[i].dense.bytes;
    return 0;
}

static bool is_routing(mx_input input) {
    return input == MX_IN_TOPK_IDS || input == MX_IN_TOPK_WEIGHTS;
}

static mxjit_status allocate(mxjit_device *device, size_t bytes, mx_buffer *buffer) {
    if (bytes == 0)
        return MXJIT_OK;
    *buffer = (mx_buffer){.host = malloc(bytes), .bytes = bytes};
    return buffer->host ? mxjit_alloc(device, bytes, &buffer->device) : MX_OUT_OF_MEMORY();
}

static mxjit_status upload(const mx_random_operands *operands, mx_buffer buffer) {
    return buffer.host ? mxjit_upload(operands->device, buffer.device, buffer.host, buffer.bytes)
                       : MXJIT_OK;
}

mxjit_status mx_operands_create(mxjit_device *device, const mxjit_problem *problem, int64_t max_m,
                                mx_random_operands *operands) {
    *operands = (mx_random_operands){.device = device, .problem = *problem};
    for (mx_input i = 0; i < MX_INPUT_COUNT; i++) {
        int64_t rows = is_routing(i) ? max_m + MX_SPARE_TOKENS : max_m;
        MX_TRY(allocate(device, mx_operand_bytes(problem, i, rows), &operands->of[i]));
    }
    MX_TRY(fill_all(problem, operands->of, max_m, 0));
    for (int i = MX_INPUT_COUNT - 1; i >= 0; i--)
        MX_TRY(i == MX_IN_Y ? MXJIT_OK : upload(operands, operands->of[i]));
    if (!(problem->flags & MXJIT_PROBLEM_ACCUMULATE))
        return MXJIT_OK;
    MX_TRY(allocate(device, operands->of[MX_IN_Y].bytes, &operands->y_before));
    MX_TRY(fill_normal(operands->y_before, problem->y, 1, MX_IN_Y));
    return upload(operands, operands->y_before);
}

void mx_operands_free(mx_random_operands *operands) {
    for (int i = 0; operands->device && i <= MX_INPUT_COUNT; i++) {
        const mx_buffer *buffer = i < MX_INPUT_COUNT ? &operands->of[i] : &operands->y_before;
        free(buffer->host);
        mxjit_free(operands->device, buffer->device);
    }
}

mxjit_status mx_operands_route(const mx_random_operands *operands, double skew) {
    if (operands->of[MX_IN_TOPK_IDS].host)
        fill_ids(operands->of[MX_IN_TOPK_IDS], &operands->problem, skew, 0);
    return upload(operands, operands->of[MX_IN_TOPK_IDS]);
}

mxjit_status mx_operands_count_rows(const mx_random_operands *operands, int64_t m) {
    if (operands->of[MX_IN_COUNTS].host)
        fill_counts(operands->of[MX_IN_COUNTS], &operands->problem, m);
    return upload(operands, operands->of[MX_IN_COUNTS]);
}

mx_arguments mx_operands_at(const mx_random_operands *operands, bool on_device, int64_t m,
                            int64_t first_token) {
    mx_arguments arguments = {.m = m};
    for (mx_input i = 0; i < MX_INPUT_COUNT; i++) {
        const int32_t *data = on_device ? operands->of[i].device : operands->of[i].host;
        arguments.of[i].data =
            data && is_routing(i) ? data + first_token * operands->problem.top_k : data;
    }
    return arguments;
}
