/* Generating, computing and checking one call. */
#include "cli/gemm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/console.h"
#include "cli/data.h"
#include "cli/device.h"
#include "mxjit_bmm.h"
#include "mxjit_moe.h"

static int product_count(const mxjit_problem *problem) {
    return problem->op == MXJIT_MOE ? 2 : 1;
}

static int64_t all_rows(const cli_gemm *gemm) {
    return gemm->problem.op == MXJIT_BMM ? gemm->problem.groups * gemm->m : gemm->m;
}

cli_extents cli_extents_of(const mxjit_problem *problem, int product) {
    int64_t rows = product ? problem->k : mx_weight_rows(problem);
    int64_t sets = problem->op == MXJIT_MOE ? problem->groups : 1;
    const int64_t global_scales[] = {[MXJIT_GLOBAL_SCALE_TENSOR] = 1,
                                     [MXJIT_GLOBAL_SCALE_COLUMN] = rows,
                                     [MXJIT_GLOBAL_SCALE_HALF] = product ? 1 : 2};
    return (cli_extents){
        .rows = (problem->groups ? problem->groups : 1) * rows,
        .k = product ? problem->n : problem->k,
        .biases = problem->bias ? sets * rows : 0,
        .global_scales = sets * global_scales[problem->global_scale],
        .x_global_scales = problem->acts && cli_has_float_scales(problem->acts) ? sets : 0,
    };
}

cli_gemm cli_gemm_from_settings(const cli_problem_settings *settings) {
    return (cli_gemm){.problem = cli_problem(settings), .m = settings->m};
}

void *cli_gemm_own(cli_gemm *gemm, void *memory) {
    return gemm->owned[gemm->owned_count++] = memory;
}

/* ---- Random operands ---- */

/* Positive numbers around `middle`. NULL if there are none. */
static float *draw_factors(cli_gemm *gemm, int64_t count, float middle, int64_t seed) {
    if (count == 0)
        return NULL;
    float *factors = cli_gaussian(MXJIT_F32, count, seed, CLI_GLOBAL_SCALE);
    for (int64_t i = 0; i < count; i++)
        factors[i] = middle * exp2f(factors[i] / 2);
    return cli_gemm_own(gemm, factors);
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

static void draw_product(cli_gemm *gemm, int product, int64_t seed) {
    cli_extents extents = cli_extents_of(&gemm->problem, product);
    mxjit_problem stack = gemm->problem;
    stack.n = extents.rows;
    stack.k = extents.k;
    void *values = draw_values(&gemm->problem, extents, seed);
    cli_quantized quantized = cli_quantize(&stack, values);
    free(values);

    cli_weights *weights = &gemm->products[product];
    weights->codes = cli_gemm_own(gemm, quantized.codes);
    weights->scales = cli_gemm_own(gemm, quantized.scales);
    weights->global_scale = draw_factors(gemm, extents.global_scales, quantized.global_scale, seed);
    weights->x_global_scale =
        draw_factors(gemm, extents.x_global_scales, CLI_GAUSSIAN_GLOBAL_SCALE, seed);
    if (extents.biases)
        weights->bias =
            cli_gemm_own(gemm, cli_gaussian(stack.bias, extents.biases, seed, CLI_BIAS));
}

static void draw_routing(cli_gemm *gemm, int64_t seed) {
    int64_t pairs = gemm->m * gemm->problem.top_k;
    float *normal = cli_gaussian(MXJIT_F32, pairs, seed, CLI_ROUTING);
    int32_t *ids = cli_allocate((size_t)pairs, sizeof *ids);
    for (int64_t i = 0; i < pairs; i++)
        ids[i] = (int32_t)(erfc(normal[i] * M_SQRT1_2) / 2 * gemm->problem.groups);
    free(normal);
    gemm->topk_ids = cli_gemm_own(gemm, ids);
    gemm->topk_weights = draw_factors(gemm, pairs, 1.0F / (float)gemm->problem.top_k, seed);
}

void cli_gemm_generate(cli_gemm *gemm, int64_t seed) {
    const mxjit_problem *problem = &gemm->problem;
    gemm->x =
        cli_gemm_own(gemm, cli_gaussian(problem->x, all_rows(gemm) * problem->k, seed, CLI_X));
    for (int i = 0; i < product_count(problem); i++)
        draw_product(gemm, i, i ? ~seed : seed);
    if (problem->top_k)
        draw_routing(gemm, seed);
}

/* ---- On the device ---- */

typedef struct {
    mxjit_device *device;
    int count;
    void *buffers[CLI_MAX_OWNED];
} uploads;

static void *upload(uploads *all, const void *data, mxjit_type type, int64_t count) {
    return all->buffers[all->count++] = cli_upload(all->device, data, cli_bytes(type, count));
}

static void *allocate(uploads *all, size_t bytes) {
    void **buffer = &all->buffers[all->count++];
    if (bytes > 0)
        cli_must(mxjit_alloc(all->device, bytes, buffer));
    return *buffer;
}

static void free_uploads(const uploads *all) {
    for (int i = 0; i < all->count; i++)
        mxjit_free(all->device, all->buffers[i]);
}

mxjit_weights cli_repack(mxjit_device *device, const mxjit_plan *plan, const mxjit_problem *problem,
                         const cli_weights products[], void *packed) {
    uploads all = {.device = device};
    cli_weights there[MX_MAX_PRODUCTS] = {0};
    for (int i = 0; i < product_count(problem); i++) {
        cli_extents extents = cli_extents_of(problem, i);
        int64_t count = extents.rows * extents.k;
        there[i].codes = upload(&all, products[i].codes, problem->weights, count);
        there[i].scales = all.buffers[all.count++] =
            cli_upload(device, products[i].scales, (size_t)(count / problem->block));
    }
    mxjit_repack_args args = {.size = sizeof args,
                              .codes = there[0].codes,
                              .scales = there[0].scales,
                              .w2_codes = there[1].codes,
                              .w2_scales = there[1].scales,
                              .packed = packed,
                              .packed_bytes = mxjit_packed_bytes(plan)};
    mxjit_weights weights;
    cli_must(mxjit_repack(plan, &args, &weights));
    cli_must(mxjit_synchronize(device, NULL));
    free_uploads(&all);
    return weights;
}

static mxjit_expert_terms upload_terms(uploads *all, const cli_gemm *gemm, int product) {
    const cli_weights *weights = &gemm->products[product];
    cli_extents extents = cli_extents_of(&gemm->problem, product);
    return (mxjit_expert_terms){
        upload(all, weights->global_scale, MXJIT_F32, extents.global_scales),
        upload(all, weights->bias, gemm->problem.bias, extents.biases),
        upload(all, weights->x_global_scale, MXJIT_F32, extents.x_global_scales),
    };
}

/* What the arguments of every op have. */
#define SHARED_WITH(other)                                                                         \
    .m = (other)->m, .x = (other)->x, .weights = (other)->weights, .y = (other)->y,                \
    .workspace = (other)->workspace, .workspace_bytes = (other)->workspace_bytes

static mxjit_status launch_bmm(const mxjit_plan *plan, const mxjit_gemm_args *dense) {
    mxjit_bmm_args args = {.size = sizeof args,
                           SHARED_WITH(dense),
                           .global_scale = dense->global_scale,
                           .bias = dense->bias,
                           .x_global_scale = dense->x_global_scale};
    return mxjit_bmm(plan, &args);
}

static mxjit_status launch_moe(const mxjit_plan *plan, const mxjit_gemm_args *dense, uploads *all,
                               const cli_gemm *gemm) {
    int64_t pairs = gemm->m * gemm->problem.top_k;
    mxjit_moe_args args = {
        .size = sizeof args,
        SHARED_WITH(dense),
        .topk_ids = upload(all, gemm->topk_ids, MXJIT_F32, pairs),
        .topk_weights = upload(all, gemm->topk_weights, MXJIT_F32, pairs),
        .expert_map = upload(all, gemm->expert_map, MXJIT_F32, gemm->expert_map_count),
        .expert_map_count = gemm->expert_map_count,
        .w13 = {dense->global_scale, dense->bias, dense->x_global_scale},
        .w2 = upload_terms(all, gemm, 1),
    };
    return mxjit_moe(plan, &args);
}

void cli_gemm_compute(cli_gemm *gemm, mxjit_device *device, const mxjit_plan *plan) {
    const mxjit_problem *problem = &gemm->problem;
    int64_t y_count = all_rows(gemm) * mx_y_columns(problem);
    size_t y_bytes = cli_bytes(problem->y, y_count);
    gemm->y = cli_allocate(y_bytes, 1);
    memset(gemm->y, 0xFF, y_bytes); /* NaN, so that no check passes what was never written */

    uploads all = {.device = device};
    mxjit_expert_terms terms = upload_terms(&all, gemm, 0);
    mxjit_gemm_args args = {.size = sizeof args,
                            .m = gemm->m,
                            .global_scale = terms.global_scale,
                            .bias = terms.bias,
                            .x_global_scale = terms.x_global_scale,
                            .workspace_bytes = mxjit_workspace_bytes(plan, gemm->m)};
    void *packed = allocate(&all, mxjit_packed_bytes(plan));
    args.weights = cli_repack(device, plan, problem, gemm->products, packed);
    args.x = upload(&all, gemm->x, problem->x, all_rows(gemm) * problem->k);
    args.y = upload(&all, gemm->y, problem->y, y_count);
    args.workspace = allocate(&all, args.workspace_bytes);

    switch (problem->op) {
    case MXJIT_BMM: cli_must(launch_bmm(plan, &args)); break;
    case MXJIT_MOE: cli_must(launch_moe(plan, &args, &all, gemm)); break;
    default: cli_must(mxjit_gemm(plan, &args));
    }
    cli_must(mxjit_synchronize(device, NULL));
    if (y_bytes > 0)
        cli_must(mxjit_download(device, gemm->y, args.y, y_bytes));
    free_uploads(&all);
}

mxjit_status cli_gemm_check(const cli_gemm *gemm, mxjit_check_report *report) {
    const cli_weights *first = &gemm->products[0], *second = &gemm->products[1];
    mxjit_check_args args = {.size = sizeof args,
                             .m = gemm->m,
                             .x = gemm->x,
                             .codes = first->codes,
                             .scales = first->scales,
                             .global_scale = first->global_scale,
                             .bias = first->bias,
                             .x_global_scale = first->x_global_scale,
                             .y = gemm->y,
                             .topk_ids = gemm->topk_ids,
                             .topk_weights = gemm->topk_weights,
                             .expert_map = gemm->expert_map,
                             .expert_map_count = gemm->expert_map_count,
                             .w2_codes = second->codes,
                             .w2_scales = second->scales,
                             .w2_global_scale = second->global_scale,
                             .w2_bias = second->bias,
                             .w2_x_global_scale = second->x_global_scale};
    return mxjit_host_check(&gemm->problem, &args, report);
}

void cli_gemm_free(cli_gemm *gemm) {
    for (int i = 0; i < gemm->owned_count; i++)
        free(gemm->owned[i]);
    mxjit_safetensors_close(gemm->file);
    free(gemm->y);
}
