/* Host values and kernel parameters: the builder's side of the launch recipe. */
#include "compiler/ir/module.h"

static value host_value(mx_ir *ir, mx_node_rule rule) {
    mx_recipe *recipe = &ir->recipe;
    int index = 0;
    for (; index < recipe->node_count; index++) {
        const mx_node_rule *known = &recipe->nodes[index];
        if (known->op == rule.op && known->left == rule.left && known->right == rule.right &&
            known->literal == rule.literal)
            break;
    }
    if (index == MX_MAX_NODES) {
        ir_fail(ir, "the launch recipe has too many nodes");
        index = 0;
    } else if (index == recipe->node_count) {
        recipe->nodes[recipe->node_count++] = rule;
    }
    return (value){.type = IR_HOST, .ir = ir, .number = index};
}

static mx_node node_of(mx_ir *ir, value v) {
    if (v.type == IR_LITERAL)
        v = host_value(ir, (mx_node_rule){.op = MX_NODE_CONSTANT, .literal = v.number});
    if (v.type != IR_HOST)
        ir_fail(ir, "a device value is used on the host");
    return (mx_node)v.number;
}

static value callers_input(mx_ir *ir, mx_input input) {
    return host_value(ir, (mx_node_rule){.op = MX_NODE_INPUT, .literal = input});
}

static value amount(mx_ir *ir, mx_amount a) {
    return a.per_m ? add(mul(callers_input(ir, MX_IN_M), a.per_m), a.fixed) : VALUE(a.fixed);
}

value launch_input(mx_ir *ir, mx_input input) {
    const mx_binding *binding = &ir->bindings->inputs[input];
    if (!binding->is_bound && input == MX_IN_WORKSPACE)
        return add(callers_input(ir, input), amount(ir, ir->bindings->reserved));
    if (!binding->is_bound)
        return callers_input(ir, input);
    value offset = amount(ir, binding->offset);
    return binding->has_base ? add(callers_input(ir, binding->base), offset) : offset;
}

value ir_apply_on_host(mx_ir *ir, ir_operator op, value a, value b) {
    mx_node_rule rule = {.op = MX_NODE_ADD};
    switch (op) {
    case IR_ADD: break;
    case IR_SUB: rule.op = MX_NODE_SUB; break;
    case IR_MUL: rule.op = MX_NODE_MUL; break;
    case IR_DIV: rule.op = MX_NODE_DIV; break;
    case IR_MIN: rule.op = MX_NODE_MIN; break;
    case IR_MAX: rule.op = MX_NODE_MAX; break;
    case IR_LT: rule.op = MX_NODE_LESS; break;
    case IR_REM: return sub(a, mul(quot(a, b), b));
    default: ir_fail(ir, "an operator is not available on the host");
    }
    rule.left = node_of(ir, a);
    rule.right = node_of(ir, b);
    return host_value(ir, rule);
}

static LLVMValueRef stand_in(mx_ir *ir, ir_type type) {
    return LLVMBuildFreeze(ir->entry, LLVMGetPoison(ir_llvm_type(ir, type)), "");
}

value parameter(value host, ir_type type) {
    if (host.type == IR_LITERAL)
        return host;
    mx_ir *ir = host.ir;
    mx_recipe *recipe = &ir->recipe;
    mx_node node = node_of(ir, host);
    ir_type passed = type == IR_GLOBAL ? IR_GLOBAL : IR_I64;
    int index = 0;
    while (index < recipe->parameter_count && recipe->parameters[index] != node)
        index++;
    if (index == MX_MAX_PARAMETERS) {
        ir_fail(ir, "the kernel has too many parameters");
        return convert(ir_wrap(ir, passed, stand_in(ir, passed)), type);
    }
    if (index == recipe->parameter_count) {
        recipe->parameters[recipe->parameter_count++] = node;
        ir->parameters[index] = stand_in(ir, passed);
    }
    return convert(ir_wrap(ir, passed, ir->parameters[index]), type);
}

value tensor_parameter(mx_ir *ir, const ir_tensor *tensor) {
    LLVMValueRef map = stand_in(ir, IR_GENERIC);
    if (ir->recipe.tensor_map_count == MX_MAX_TENSOR_MAPS) {
        ir_fail(ir, "the kernel has too many tensor maps");
        return ir_wrap(ir, IR_GENERIC, map);
    }
    mx_tensor_map_rule rule = {
        .rank = (uint8_t)tensor->rank,
        .element_bytes = (uint8_t)tensor->element_bytes,
        .stored_bits = (uint8_t)tensor->stored_bits,
        .swizzle_bytes = (uint8_t)tensor->swizzle_bytes,
        .address = node_of(ir, tensor->address),
    };
    for (int i = 0; i < tensor->rank; i++) {
        rule.extent[i] = node_of(ir, tensor->extent[i]);
        rule.stride[i] = node_of(ir, tensor->stride[i]);
        rule.box[i] = node_of(ir, tensor->box[i]);
    }
    ir->tensor_maps[ir->recipe.tensor_map_count] = map;
    ir->recipe.tensor_maps[ir->recipe.tensor_map_count++] = rule;
    return ir_wrap(ir, IR_GENERIC, map);
}

void set_launch(mx_ir *ir, const ir_launch *launch) {
    ir->recipe.blocks = node_of(ir, launch->blocks);
    ir->recipe.workspace_bytes =
        node_of(ir, add(launch->workspace_bytes, amount(ir, ir->bindings->reserved)));
    ir->recipe.threads = launch->threads;
    ir->recipe.shared_bytes = launch->shared_bytes;
    ir->recipe.overlaps = launch->overlaps;
    ir->occupancy = launch->occupancy;
    ir->accumulator_registers = launch->accumulator_registers;
    ir->cluster_blocks = launch->cluster_blocks;
}
