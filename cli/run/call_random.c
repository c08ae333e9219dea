/* Seeded random operands for a call. */
#include <math.h>
#include <stdlib.h>

#include "cli/common/console.h"
#include "cli/common/data.h"
#include "cli/run/call.h"

/* Positive numbers around `middle`. NULL if there are none. */
static float *draw_factors(cli_call *call, int64_t count, float middle, int64_t seed) {
    if (count == 0)
        return NULL;
    float *factors = cli_gaussian(MXJIT_F32, count, seed, CLI_GLOBAL_SCALE);
    for (int64_t i = 0; i < count; i++)
        factors[i] = middle * exp2f(factors[i] / 2);
    return cli_call_own(call, factors);
}

/* An expert's weights are small, so that its sums land where activations bend. */
static void *draw_values(const mxjit_problem *problem, cli_extents extents, int64_t seed) {
    enum { BF16_EXPONENT_STEP = 1 << 7 };
    int64_t count = extents.rows * extents.k;
    uint16_t *values = cli_gaussian(MXJIT_BF16, count, seed, CLI_WEIGHTS);
    int shrink = problem->activation ? ilogb((double)extents.k) / 2 * BF16_EXPONENT_STEP : 0;
    for (int64_t i = 0; shrink && i < count; i++)
        values[i] -= (values[i] & INT16_MAX) > shrink ? shrink : 0;
    return values;
}

static void draw_product(cli_call *call, int product, int64_t seed) {
    cli_extents extents = cli_extents_of(&call->problem, product);
    mxjit_problem stack = call->problem;
    stack.n = extents.rows;
    stack.k = extents.k;
    void *values = draw_values(&call->problem, extents, seed);
    cli_quantized quantized = cli_quantize(&stack, values);
    free(values);

    cli_weights *weights = &call->products[product];
    weights->codes = cli_call_own(call, quantized.codes);
    weights->scales = cli_call_own(call, quantized.scales);
    weights->global_scale = draw_factors(call, extents.global_scales, quantized.global_scale, seed);
    weights->x_global_scale =
        draw_factors(call, extents.x_global_scales, CLI_GAUSSIAN_GLOBAL_SCALE, seed);
    if (extents.biases)
        weights->bias =
            cli_call_own(call, cli_gaussian(stack.bias, extents.biases, seed, CLI_BIAS));
}

static void draw_routing(cli_call *call, int64_t seed) {
    int64_t pairs = call->m * call->problem.top_k;
    float *normal = cli_gaussian(MXJIT_F32, pairs, seed, CLI_ROUTING);
    int32_t *ids = cli_allocate((size_t)pairs, sizeof *ids);
    for (int64_t i = 0; i < pairs; i++)
        ids[i] = (int32_t)(erfc(normal[i] * M_SQRT1_2) / 2 * call->problem.groups);
    free(normal);
    call->topk_ids = cli_call_own(call, ids);
    call->topk_weights = draw_factors(call, pairs, 1.0F / (float)call->problem.top_k, seed);
}

void cli_call_generate(cli_call *call, int64_t seed) {
    const mxjit_problem *problem = &call->problem;
    call->x =
        cli_call_own(call, cli_gaussian(problem->x, cli_call_rows(call) * problem->k, seed, CLI_X));
    for (int i = 0; i < cli_product_count(problem); i++)
        draw_product(call, i, i ? ~seed : seed);
    if (problem->top_k)
        draw_routing(call, seed);
}
