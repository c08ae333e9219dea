/* Making a call on a device. */
#include <string.h>

#include "cli/common/console.h"
#include "cli/common/data.h"
#include "cli/common/device.h"
#include "cli/run/call.h"
#include "mxjit_bmm.h"
#include "mxjit_moe.h"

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
    for (int i = 0; i < cli_product_count(problem); i++) {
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

static mxjit_expert_terms upload_terms(uploads *all, const cli_call *call, int product) {
    const cli_weights *weights = &call->products[product];
    cli_extents extents = cli_extents_of(&call->problem, product);
    return (mxjit_expert_terms){
        upload(all, weights->global_scale, MXJIT_F32, extents.global_scales),
        upload(all, weights->bias, call->problem.bias, extents.biases),
        upload(all, weights->x_global_scale, MXJIT_F32, extents.x_global_scales),
    };
}

static mxjit_layer load_layer(uploads *all, const cli_call *call, const mxjit_plan *plan) {
    mxjit_layer layer = {.size = sizeof layer};
    if (call->checkpoint) {
        cli_must(mxjit_checkpoint_load(call->checkpoint, call->layer, plan, &layer));
        all->buffers[all->count++] = layer.memory;
        return layer;
    }
    void *packed = allocate(all, mxjit_packed_bytes(plan));
    layer.weights = cli_repack(all->device, plan, &call->problem, call->products, packed);
    layer.terms = upload_terms(all, call, 0);
    if (cli_product_count(&call->problem) > 1)
        layer.w2_terms = upload_terms(all, call, 1);
    return layer;
}

void cli_call_compute(cli_call *call, mxjit_device *device, const mxjit_plan *plan) {
    const mxjit_problem *problem = &call->problem;
    int64_t y_count = cli_call_rows(call) * mx_y_columns(problem);
    size_t y_bytes = cli_bytes(problem->y, y_count);
    call->y = cli_allocate(y_bytes, 1);
    memset(call->y, 0xFF, y_bytes); /* NaN, so that no check passes what was never written */

    uploads all = {.device = device};
    mxjit_layer layer = load_layer(&all, call, plan);
    void *x = upload(&all, call->x, problem->x, cli_call_rows(call) * problem->k);
    void *y = upload(&all, call->y, problem->y, y_count);
    size_t workspace_bytes = mxjit_workspace_bytes(plan, call->m);
    void *workspace = allocate(&all, workspace_bytes);

#define OF_EVERY_OP                                                                                \
    .size = sizeof args, .m = call->m, .x = x, .weights = layer.weights, .y = y,                   \
    .workspace = workspace, .workspace_bytes = workspace_bytes
#define TERMS                                                                                      \
    .global_scale = layer.terms.global_scale, .bias = layer.terms.bias,                            \
    .x_global_scale = layer.terms.x_global_scale
    if (problem->op == MXJIT_MOE) {
        int64_t pairs = call->m * problem->top_k;
        mxjit_moe_args args = {OF_EVERY_OP, .w13 = layer.terms, .w2 = layer.w2_terms};
        args.topk_ids = upload(&all, call->topk_ids, MXJIT_F32, pairs);
        args.topk_weights = upload(&all, call->topk_weights, MXJIT_F32, pairs);
        args.expert_map = upload(&all, call->expert_map, MXJIT_F32, call->expert_map_count);
        args.expert_map_count = call->expert_map_count;
        cli_must(mxjit_moe(plan, &args));
    } else if (problem->op == MXJIT_BMM) {
        mxjit_bmm_args args = {OF_EVERY_OP, TERMS};
        cli_must(mxjit_bmm(plan, &args));
    } else {
        mxjit_gemm_args args = {OF_EVERY_OP, TERMS};
        cli_must(mxjit_gemm(plan, &args));
    }
    cli_must(mxjit_synchronize(device, NULL));
    if (y_bytes > 0)
        cli_must(mxjit_download(device, call->y, y, y_bytes));
    free_uploads(&all);
}
