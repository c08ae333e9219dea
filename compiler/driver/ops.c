#include "compiler/driver/ops.h"

#include "compiler/driver/moe.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/groups.h"

static void add_repack(mx_chain *chain) {
    mx_chain_repack(chain, chain->problem);
}

static void add_unpack(mx_chain *chain) {
    mx_chain_unpack(chain, chain->problem);
}

static void add_product(mx_chain *chain, const mx_config configs[]) {
    const mxjit_problem *problem = chain->problem;
    const mx_op_traits *op = mx_traits_of(problem->op);
    if (op->has_experts) {
        mx_chain_bind_tile_list(chain, MX_IN_TILE_LIST);
        mx_chain_bind_number(chain, MX_IN_TILE_TOKENS, configs->tile_m);
        mx_chain_add(chain, (mx_kernel_spec){
                                .role = "list", .emit = mx_emit_tile_list, .problem = *problem});
        chain->awaits_routing = true;
    }
    chain->awaits_routing |=
        problem->segments != 0; /* whose ends the last kernel may have written */
    if (mx_converts_x(problem))
        mx_chain_stage(chain, problem, problem->segments ? MX_PLACE_DENSE : MX_PLACE_AS_OP,
                       configs);
    chain->main = chain->count;
    mx_chain_product(chain, op->name, problem, MX_PLACE_AS_OP, configs, true);
}

static const char *tiled_role(const mxjit_problem *problem) {
    if (problem->activation)
        return mx_is_backward(problem) ? "quantize_gradient" : "quantize_activation";
    return mx_has_source(problem) ? "quantize_gathered" : "quantize_both_ways";
}

static void add_cast(mx_chain *chain, const mx_config configs[]) {
    (void)configs;
    const mxjit_problem *problem = chain->problem;
    mx_kernel_spec spec = {.role = "quantize", .emit = mx_emit_quantize, .problem = *problem};
    if (problem->op == MXJIT_DEQUANTIZE) {
        spec.role = "dequantize";
        spec.emit = mx_emit_dequantize;
    } else if (problem->quantize_flags & MXJIT_QUANTIZE_COLUMNWISE || mx_has_source(problem)) {
        spec.role = tiled_role(problem);
        spec.emit = mx_emit_quantize_both_ways;
    }
    mx_chain_add(chain, spec);
}

static const struct {
    void (*add_repack)(mx_chain *chain); /* NULL if there are no weights */
    void (*add_unpack)(mx_chain *chain);
    void (*add_launch)(mx_chain *chain, const mx_config configs[]);
} ops[] = {
    [MXJIT_GEMM] = {add_repack, add_unpack, add_product},
    [MXJIT_BMM] = {add_repack, add_unpack, add_product},
    [MXJIT_GROUPED] = {add_repack, add_unpack, add_product},
    [MXJIT_MASKED] = {add_repack, add_unpack, add_product},
    [MXJIT_MOE] = {mx_add_moe_repack, mx_add_moe_unpack, mx_add_moe_layer},
    [MXJIT_QUANTIZE] = {NULL, NULL, add_cast},
    [MXJIT_DEQUANTIZE] = {NULL, NULL, add_cast},
};

mx_chain mx_repack_chain(const mx_device_facts *device, const mxjit_problem *problem) {
    mx_chain chain = {.device = device, .problem = problem};
    if (ops[problem->op].add_repack)
        ops[problem->op].add_repack(&chain);
    return chain;
}

mx_chain mx_launch_chain(const mx_device_facts *device, const mxjit_problem *problem,
                         const mx_config configs[]) {
    mx_chain chain = {.device = device, .problem = problem};
    if (problem->flags & MXJIT_PROBLEM_UNPACK)
        ops[problem->op].add_unpack(&chain);
    else
        ops[problem->op].add_launch(&chain, configs);
    return chain;
}
