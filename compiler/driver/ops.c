#include "compiler/driver/ops.h"

#include "compiler/driver/cast_ops.h"
#include "compiler/driver/group_ops.h"
#include "compiler/driver/scaled_ops.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"

mx_kernel_spec mx_repack_spec(const mx_device_facts *device, const mxjit_problem *problem) {
    /* Only what the layout depends on, so that problems which differ in the rest share a kernel. */
    mx_kernel_spec spec = {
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
        mx_repack_as_codes(device, problem, &spec);
    return spec;
}

mx_kernel_spec mx_product_spec(const char *role, const mxjit_problem *problem,
                               const mx_config *config) {
    static mx_template *const loops[] = {[MX_LOOP_DIRECT] = mx_emit_direct_loop,
                                         [MX_LOOP_SPECIALIZED] = mx_emit_specialized_loop,
                                         [MX_LOOP_PIPELINED] = mx_emit_pipelined_loop,
                                         [MX_LOOP_STREAMED] = mx_emit_streamed_loop,
                                         [MX_LOOP_TENSOR] = mx_emit_tensor_loop};
    return (mx_kernel_spec){
        .role = role, .emit = loops[config->loop], .problem = *problem, .config = config};
}

static mx_chain gemm_repack(const mx_device_facts *device, const mxjit_problem *problem) {
    return (mx_chain){.count = 1, .kernels = {mx_repack_spec(device, problem)}};
}

static mx_chain gemm_chain(const mx_device_facts *device, const mxjit_problem *problem,
                           const mx_config *config) {
    if (mx_multiplies_codes(device, problem))
        return mx_scaled_chain(device, problem, config);
    mx_kernel_spec product = mx_product_spec("gemm", problem, config);
    if (!problem->acts)
        return (mx_chain){.count = 1, .kernels = {product}};
    mx_kernel_spec round = mx_round_x_spec(&product);
    return (mx_chain){.count = 2, .kernels = {round, product}, .main = 1};
}

const mx_op *mx_op_of(const mxjit_problem *problem) {
    static const mx_op ops[] = {
        [MXJIT_GEMM] = {gemm_repack, gemm_chain},
        [MXJIT_BMM] = {gemm_repack, mx_grouped_chain},
        [MXJIT_GROUPED] = {gemm_repack, mx_grouped_chain},
        [MXJIT_MASKED] = {gemm_repack, mx_grouped_chain},
        [MXJIT_MOE] = {mx_moe_repack, mx_moe_chain},
        [MXJIT_QUANTIZE] = {mx_cast_repack, mx_cast_chain},
        [MXJIT_DEQUANTIZE] = {mx_cast_repack, mx_cast_chain},
    };
    return &ops[problem->op];
}
