#include "runtime/program/recipe.h"

#include "runtime/base/arithmetic.h"

static int64_t floor_divide(int64_t a, int64_t b) {
    if (b == 0)
        return 0;
    if (b == -1) /* the lowest number would trap */
        return (int64_t)(0 - (uint64_t)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t apply(mx_node_op op, int64_t a, int64_t b) {
    switch (op) {
    case MX_NODE_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case MX_NODE_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case MX_NODE_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case MX_NODE_DIV: return floor_divide(a, b);
    case MX_NODE_MIN: return mx_min(a, b);
    case MX_NODE_MAX: return mx_max(a, b);
    case MX_NODE_LESS: return a < b;
    default: return 0;
    }
}

void mx_recipe_evaluate(const mx_recipe *recipe, const int64_t inputs[MX_INPUT_COUNT],
                        int64_t values[MX_MAX_NODES]) {
    for (int i = 0; i < recipe->node_count; i++) {
        const mx_node_rule *node = &recipe->nodes[i];
        if (node->op == MX_NODE_CONSTANT)
            values[i] = node->literal;
        else if (node->op == MX_NODE_INPUT)
            values[i] = inputs[node->literal];
        else
            values[i] = apply((mx_node_op)node->op, values[node->left], values[node->right]);
    }
}
