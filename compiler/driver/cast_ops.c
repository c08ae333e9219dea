#include "compiler/driver/cast_ops.h"

#include "runtime/problem/acts.h"

mx_chain mx_cast_repack(const mx_device_facts *device, const mxjit_problem *problem) {
    (void)device, (void)problem;
    return (mx_chain){0};
}

mx_chain mx_cast_chain(const mx_device_facts *device, const mxjit_problem *problem,
                       const mx_config configs[]) {
    (void)device, (void)configs;
    mx_kernel_spec spec = {.role = "quantize", .emit = mx_emit_quantize, .problem = *problem};
    if (problem->op == MXJIT_DEQUANTIZE) {
        spec.role = "dequantize";
        spec.emit = mx_emit_dequantize;
    } else if (problem->quantize_flags & MXJIT_QUANTIZE_COLUMNWISE) {
        spec.role = "quantize_both_ways";
        spec.emit = mx_emit_quantize_both_ways;
    }
    return (mx_chain){.count = 1, .kernels = {spec}};
}

mx_kernel_spec mx_round_x_spec(mx_kernel_spec *product) {
    const mxjit_problem *problem = &product->problem;
    mx_kernel_spec round = {.role = "round_x",
                            .emit = mx_emit_round_x,
                            .problem = {.op = MXJIT_QUANTIZE,
                                        .x = problem->x,
                                        .y = mx_compute_type(problem),
                                        .flags = problem->flags & MXJIT_PROBLEM_UNALIGNED,
                                        .acts = problem->acts,
                                        .acts_block = problem->acts_block,
                                        .scale_rule = problem->scale_rule}};
    int64_t row_bytes = problem->k * mx_format_bits(mx_operand_format(problem)) / 8;
    mx_amount region = mx_reserve(&product->bindings, (mx_amount){.per_m = row_bytes});
    if (problem->flags & MXJIT_PROBLEM_FP8) {
        round.role = "fold_x";
        round.emit = mx_emit_fold_x;
        /* A tile reads the factors of all its tokens, those past M too. */
        mx_amount factors = {.fixed = 4 * MX_MAX_TILE_M, .per_m = 4};
        mx_bind(&product->bindings, MX_IN_TOKEN_FACTORS, MX_IN_WORKSPACE,
                mx_reserve(&product->bindings, factors));
    }
    round.bindings = product->bindings;
    mx_bind_number(&round.bindings, MX_IN_COLUMNS, (mx_amount){.fixed = problem->k});
    mx_bind(&round.bindings, MX_IN_Y, MX_IN_WORKSPACE, region);
    mx_bind_number(&round.bindings, MX_IN_Y_STRIDE, (mx_amount){.fixed = row_bytes});
    mx_bind(&product->bindings, MX_IN_X, MX_IN_WORKSPACE, region);
    mx_bind_number(&product->bindings, MX_IN_X_STRIDE, (mx_amount){.fixed = row_bytes});
    /* The first step admits the product only once nothing can be writing the weights. */
    mx_bind_number(&product->bindings, MX_IN_CONSTANT_WEIGHTS, (mx_amount){.fixed = 1});
    return round;
}
