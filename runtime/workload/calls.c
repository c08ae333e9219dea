#include "runtime/workload/calls.h"

#include "runtime/plan.h"
#include "runtime/status.h"

/* What the arguments of every op have. */
#define COMMON_ARGUMENTS(call)                                                                     \
    .size = sizeof args, .stream = (call)->stream, .m = (call)->m, .x = (call)->drawn->x.device,   \
    .weights = (call)->weights, .y = (call)->drawn->y.device, .workspace = (call)->workspace,      \
    .workspace_bytes = (call)->workspace_bytes, .flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS

static mxjit_status launch_gemm(const mx_drawn_call *call) {
    const struct mx_drawn_product *product = call->drawn->products;
    mxjit_gemm_args args = {COMMON_ARGUMENTS(call), .x_scales = call->drawn->x_scales.device,
                            .x_global_scale = product->x_global_scale.device,
                            .global_scale = product->global_scale.device,
                            .bias = product->bias.device};
    return mxjit_gemm(call->plan, &args);
}

mxjit_status mx_launch_drawn(const mx_drawn_call *call) {
    return launch_gemm(call);
}

mxjit_status mx_check_drawn(const mx_drawn_call *call, int64_t budget, mxjit_check_report *report) {
    const struct mx_drawn_product *product = call->drawn->products;
    mxjit_check_args args = {.size = sizeof args,
                             .m = call->m,
                             .x = call->drawn->x.host,
                             .codes = product->codes.host,
                             .scales = product->scales.host,
                             .global_scale = product->global_scale.host,
                             .bias = product->bias.host,
                             .y = call->drawn->y.host,
                             .budget = budget,
                             .x_scales = call->drawn->x_scales.host,
                             .x_global_scale = product->x_global_scale.host};
    return mxjit_host_check(&call->plan->problem, &args, report);
}
