#include "compiler/ops.h"

#include "compiler/cast_ops.h"
#include "compiler/group_ops.h"
#include "compiler/scaled_ops.h"
#include "runtime/acts.h"
#include "runtime/groups.h"

mx_order mx_order_repack(const mx_device_facts *device, const mxjit_problem *problem) {
    /* Only what the layout depends on, so that problems which differ in the rest share a kernel. */
    mx_order order = {
        .role = "repack",
        .emit = mx_emit_repack,
        .problem = {.weights = problem->weights,
                    .block = problem->block,
                    .x = mx_compute_type(problem),
                    .y = mx_compute_type(problem),
                    .flags = problem->flags & MXJIT_PROBLEM_FP8,
                    .n = problem->n,
                    .k = problem->k,
                    .op = problem->groups > 1 || mx_is_gated(problem) ? MXJIT_GROUPED : MXJIT_GEMM,
                    .groups = problem->groups,
                    .activation =
                        mx_is_gated(problem) ? MXJIT_ACTIVATION_SILU : MXJIT_ACTIVATION_NONE,
                    .gate = mx_is_gated(problem) ? problem->gate : MXJIT_GATE_FIRST}};
    if (mx_multiplies_codes(device, problem))
        mx_repack_as_codes(device, problem, &order);
    return order;
}

mx_order mx_order_product(const char *role, const mxjit_problem *problem, const mx_config *config) {
    static mx_template *const loops[] = {[MX_LOOP_DIRECT] = mx_emit_direct_loop,
                                         [MX_LOOP_SPECIALIZED] = mx_emit_specialized_loop,
                                         [MX_LOOP_PIPELINED] = mx_emit_pipelined_loop,
                                         [MX_LOOP_STREAMED] = mx_emit_streamed_loop,
                                         [MX_LOOP_TENSOR] = mx_emit_tensor_loop};
    return (mx_order){
        .role = role, .emit = loops[config->loop], .problem = *problem, .config = config};
}

static mx_orders gemm_repack(const mx_device_facts *device, const mxjit_problem *problem) {
    return (mx_orders){.count = 1, .orders = {mx_order_repack(device, problem)}};
}

static mx_orders gemm_route(const mx_device_facts *device, const mxjit_problem *problem,
                            const mx_config *config) {
    if (mx_multiplies_codes(device, problem))
        return mx_scaled_route(device, problem, config);
    mx_order product = mx_order_product("gemm", problem, config);
    if (!problem->acts)
        return (mx_orders){.count = 1, .orders = {product}};
    mx_order round = mx_order_round_x(&product);
    return (mx_orders){.count = 2, .orders = {round, product}, .main = 1};
}

const mx_op *mx_op_of(const mxjit_problem *problem) {
    static const mx_op ops[] = {
        [MXJIT_GEMM] = {gemm_repack, gemm_route},
        [MXJIT_BMM] = {gemm_repack, mx_grouped_route},
        [MXJIT_GROUPED] = {gemm_repack, mx_grouped_route},
        [MXJIT_MASKED] = {gemm_repack, mx_grouped_route},
        [MXJIT_MOE] = {mx_moe_repack, mx_moe_route},
        [MXJIT_QUANTIZE] = {mx_cast_repack, mx_cast_route},
        [MXJIT_DEQUANTIZE] = {mx_cast_repack, mx_cast_route},
    };
    return &ops[problem->op];
}
