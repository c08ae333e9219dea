#include "runtime/workload/calls.h"

#include "mxjit_bmm.h"
#include "mxjit_moe.h"
#include "runtime/base/status.h"
#include "runtime/launch/plan.h"

/* What the arguments of every op have. */
#define COMMON_ARGUMENTS(call)                                                                     \
    .size = sizeof args, .stream = (call)->stream, .m = (call)->m, .x = (call)->drawn->x.device,   \
    .weights = (call)->weights, .y = (call)->drawn->y.device, .workspace = (call)->workspace,      \
    .workspace_bytes = (call)->workspace_bytes, .flags = (call)->flags

static mxjit_status launch_gemm(const mx_drawn_call *call) {
    const struct mx_drawn_product *product = call->drawn->products;
    mxjit_gemm_args args = {COMMON_ARGUMENTS(call), .x_scales = call->drawn->x_scales.device,
                            .x_global_scale = product->x_global_scale.device,
                            .global_scale = product->global_scale.device,
                            .bias = product->bias.device};
    return mxjit_gemm(call->plan, &args);
}

static mxjit_status launch_bmm(const mx_drawn_call *call) {
    const struct mx_drawn_product *product = call->drawn->products;
    mxjit_bmm_args args = {COMMON_ARGUMENTS(call), .y_scale = call->drawn->y_scale.device,
                           .x_global_scale = product->x_global_scale.device,
                           .global_scale = product->global_scale.device,
                           .bias = product->bias.device};
    return mxjit_bmm(call->plan, &args);
}

static mxjit_expert_terms terms_of(const struct mx_drawn_product *product) {
    return (mxjit_expert_terms){product->global_scale.device, product->bias.device,
                                product->x_global_scale.device};
}

static mxjit_status launch_grouped(const mx_drawn_call *call) {
    mxjit_grouped_args args = {COMMON_ARGUMENTS(call), .counts = call->drawn->counts.device,
                               .terms = terms_of(call->drawn->products)};
    return mxjit_grouped(call->plan, &args);
}

static mxjit_status launch_moe(const mx_drawn_call *call) {
    const mx_drawn *drawn = call->drawn;
    int64_t first = call->first_token * call->plan->problem.top_k;
    mxjit_moe_args args = {
        COMMON_ARGUMENTS(call), .topk_ids = (const int32_t *)drawn->topk_ids.device + first,
        .topk_weights = (const float *)drawn->topk_weights.device + first,
        .w13 = terms_of(&drawn->products[0]), .w2 = terms_of(&drawn->products[1])};
    return mxjit_moe(call->plan, &args);
}

mxjit_status mx_launch_drawn(const mx_drawn_call *call) {
    static mxjit_status (*const launches[])(const mx_drawn_call *) = {
        [MXJIT_GEMM] = launch_gemm,      [MXJIT_BMM] = launch_bmm, [MXJIT_GROUPED] = launch_grouped,
        [MXJIT_MASKED] = launch_grouped, [MXJIT_MOE] = launch_moe,
    };
    return launches[call->plan->problem.op](call);
}

mxjit_status mx_check_drawn(const mx_drawn_call *call, int64_t budget, mxjit_check_report *report) {
    const mx_drawn *drawn = call->drawn;
    const struct mx_drawn_product *first = &drawn->products[0], *second = &drawn->products[1];
    mxjit_check_args args = {.size = sizeof args,
                             .m = call->m,
                             .x = drawn->x.host,
                             .x_scales = drawn->x_scales.host,
                             .x_global_scale = first->x_global_scale.host,
                             .codes = first->codes.host,
                             .scales = first->scales.host,
                             .global_scale = first->global_scale.host,
                             .bias = first->bias.host,
                             .y = drawn->y.host,
                             .y_before = drawn->y_before.host,
                             .budget = budget,
                             .y_scale = drawn->y_scale.host,
                             .counts = drawn->counts.host,
                             .topk_ids = drawn->topk_ids.host,
                             .topk_weights = drawn->topk_weights.host,
                             .w2_codes = second->codes.host,
                             .w2_scales = second->scales.host,
                             .w2_global_scale = second->global_scale.host,
                             .w2_bias = second->bias.host,
                             .w2_x_global_scale = second->x_global_scale.host};
    return mxjit_host_check(&call->plan->problem, &args, report);
}
