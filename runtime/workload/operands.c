#include "runtime/workload/operands.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/workload/gaussian.h"

/* Quantizing billions of weights would take minutes, so they repeat. The period is prime, which
 * keeps it out of step with every row and tile. */
enum { POOL_BLOCKS = 65521 };

/* Leaves NVFP4 activations room for magnitudes up to 21. */
static const float x_global_scale = 0x1p-7f;

typedef struct {
    mxjit_device *device;
    uint64_t seed;
} artist;

/* Takes over `host`, which is NULL if memory ran out. */
static mxjit_status pair(const artist *by, mx_twin *twin, void *host, size_t bytes) {
    *twin = (mx_twin){.host = host, .bytes = bytes};
    return host ? mxjit_alloc(by->device, bytes, &twin->device) : MX_OUT_OF_MEMORY();
}

static mxjit_status share(const artist *by, mx_twin *twin, void *host, size_t bytes) {
    MX_TRY(pair(by, twin, host, bytes));
    return mxjit_upload(by->device, twin->device, host, bytes);
}

static mxjit_status draw_normal(artist *by, mx_twin *twin, mxjit_type type, int64_t count) {
    return share(by, twin, mx_gaussian(type, count, 1, ++by->seed), mx_bytes_of(type, count));
}

/* Positive numbers around `middle`. */
static mxjit_status draw_factors(artist *by, mx_twin *twin, int64_t count, float middle) {
    float *factors = mx_gaussian(MXJIT_F32, count, 0.25, ++by->seed);
    for (int64_t i = 0; factors && i < count; i++)
        factors[i] = middle * exp2f(factors[i]);
    return share(by, twin, factors, mx_bytes_of(MXJIT_F32, count));
}

static void *repeated(void *start, size_t period, size_t bytes) {
    for (size_t at = period; at < bytes; at += period)
        memcpy((char *)start + at, start, bytes - at < period ? bytes - at : period);
    return start;
}

typedef struct {
    mxjit_type format;
    int block;
    int64_t count;
    double deviation;
} codes_wanted;

static mxjit_status draw_codes(artist *by, codes_wanted wanted, mx_twin *codes, mx_twin *scales) {
    int64_t blocks = wanted.count / wanted.block;
    int64_t pool = mx_min(blocks, POOL_BLOCKS);
    size_t bytes = mx_bytes_of(wanted.format, wanted.count);
    void *values = mx_gaussian(MXJIT_BF16, pool * wanted.block, wanted.deviation, ++by->seed);
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = wanted.format,
                                .block = wanted.block,
                                .values_type = MXJIT_BF16,
                                .rows = pool,
                                .columns = wanted.block,
                                .values = values,
                                .codes = codes->host = malloc(bytes),
                                .scales = scales->host = malloc((size_t)blocks)};
    mxjit_status status =
        values && args.codes && args.scales ? mxjit_host_quantize(&args) : MX_OUT_OF_MEMORY();
    free(values);
    MX_TRY(status);
    size_t period = mx_bytes_of(wanted.format, pool * wanted.block);
    MX_TRY(share(by, codes, repeated(args.codes, period, bytes), bytes));
    return share(by, scales, repeated(args.scales, (size_t)pool, (size_t)blocks), (size_t)blocks);
}

/* Sums come out near 1, so that activations see both of their sides and f16 does not overflow. */
static mxjit_status draw_product(artist *by, const mxjit_problem *product,
                                 struct mx_drawn_product *drawn) {
    int64_t sets = mx_traits_of(product->op)->has_experts ? product->groups : 1;
    int64_t rows = mx_weight_rows(product);
    double deviation = 1 / sqrt((double)product->k);
    codes_wanted weights = {product->weights, product->block, product->groups * rows * product->k,
                            product->global_scale ? 1 : deviation};
    MX_TRY(draw_codes(by, weights, &drawn->codes, &drawn->scales));
    if (product->global_scale)
        MX_TRY(draw_factors(by, &drawn->global_scale, sets * mx_global_scale_count(product),
                            (float)deviation));
    if (product->bias)
        MX_TRY(draw_normal(by, &drawn->bias, product->bias, sets * rows));
    if (mx_has_x_global_scale(product))
        MX_TRY(draw_factors(by, &drawn->x_global_scale, sets, x_global_scale));
    return MXJIT_OK;
}

/* No token has an expert twice while there are enough of them. */
mxjit_status mx_draw_experts(mxjit_device *device, const mxjit_problem *problem, double skew,
                             const mx_drawn *drawn) {
    int32_t *ids = drawn->topk_ids.host;
    if (!ids)
        return MXJIT_OK;
    int experts = problem->groups;
    double chances[MX_MAX_EXPERTS] = {0}, all = 0, left = 0;
    int32_t deck[MX_MAX_EXPERTS] = {0};
    for (int e = 0; e < experts; e++) {
        deck[e] = e;
        all += chances[e] = pow(e + 1, -skew);
    }
    for (size_t i = 0; i < drawn->topk_ids.bytes / sizeof *ids; i++) {
        int dealt = (int)(i % problem->top_k % experts), pick = dealt;
        left = dealt ? left : all;
        double point = left * (double)(mx_random_bits(i + 1) >> 11) * 0x1p-53;
        for (; pick + 1 < experts && point >= chances[deck[pick]]; pick++)
            point -= chances[deck[pick]];
        ids[i] = deck[pick];
        deck[pick] = deck[dealt];
        deck[dealt] = ids[i];
        left -= chances[ids[i]];
    }
    return mxjit_upload(device, drawn->topk_ids.device, ids, drawn->topk_ids.bytes);
}

static mxjit_status draw_routing(artist *by, const mxjit_problem *problem, int64_t tokens,
                                 mx_drawn *drawn) {
    int top_k = problem->top_k;
    size_t bytes = (size_t)(tokens * top_k) * sizeof(int32_t);
    MX_TRY(pair(by, &drawn->topk_ids, malloc(bytes), bytes));
    MX_TRY(mx_draw_experts(by->device, problem, 0, drawn));
    return draw_factors(by, &drawn->topk_weights, tokens * top_k, 1.0f / (float)top_k);
}

static int64_t all_rows(const mxjit_problem *problem, int64_t m) {
    return mx_traits_of(problem->op)->is_batched ? m * problem->groups : m;
}

size_t mx_y_bytes(const mxjit_problem *problem, int64_t m) {
    int64_t columns = mx_product_of(problem, mx_traits_of(problem->op)->products - 1).n;
    return mx_bytes_of(problem->y, all_rows(problem, m) * columns);
}

mxjit_status mx_draw_operands(mxjit_device *device, const mxjit_problem *problem, int64_t max_m,
                              mx_drawn *drawn) {
    const mx_op_traits *op = mx_traits_of(problem->op);
    artist by = {.device = device};
    size_t y_bytes = mx_y_bytes(problem, max_m);
    MX_TRY(pair(&by, &drawn->y, malloc(y_bytes), y_bytes));
    for (int i = 0; i < op->products; i++) {
        mxjit_problem product = mx_product_of(problem, i);
        MX_TRY(draw_product(&by, &product, &drawn->products[i]));
    }
    size_t counts_bytes = (size_t)problem->groups * sizeof(int32_t);
    if (problem->top_k)
        MX_TRY(draw_routing(&by, problem, max_m + MX_SPARE_TOKENS, drawn));
    else if (op->has_experts)
        MX_TRY(pair(&by, &drawn->counts, malloc(counts_bytes), counts_bytes));
    if (problem->flags & MXJIT_PROBLEM_Y_SCALE)
        MX_TRY(draw_factors(&by, &drawn->y_scale, 1, 3));
    if (problem->flags & MXJIT_PROBLEM_ACCUMULATE)
        MX_TRY(draw_normal(&by, &drawn->y_before, problem->y, max_m * problem->n));

    int64_t count = all_rows(problem, max_m) * problem->k;
    if (!mx_x_is_codes(problem))
        return draw_normal(&by, &drawn->x, problem->x, count);
    codes_wanted x = {problem->x, problem->acts_block, count, 1};
    return draw_codes(&by, x, &drawn->x, &drawn->x_scales);
}

mxjit_status mx_draw_counts(mxjit_device *device, const mxjit_problem *problem, int64_t m,
                            const mx_drawn *drawn) {
    int32_t *counts = drawn->counts.host;
    if (!counts)
        return MXJIT_OK;
    int64_t rows = all_rows(problem, m);
    for (int i = 0; i < problem->groups; i++)
        counts[i] = (int32_t)((i + 1) * rows / problem->groups - i * rows / problem->groups);
    return mxjit_upload(device, drawn->counts.device, counts, drawn->counts.bytes);
}

void mx_free_operands(mxjit_device *device, mx_drawn *drawn) {
    mx_twin twins[sizeof *drawn / sizeof(mx_twin)];
    memcpy(twins, drawn, sizeof twins);
    for (int i = 0; i < MX_COUNT(twins); i++) {
        free(twins[i].host);
        mxjit_free(device, twins[i].device);
    }
}
