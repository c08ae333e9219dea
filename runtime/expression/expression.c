#include "runtime/expression/expression.h"

#include <math.h>
#include <string.h>

#include "runtime/base/arithmetic.h"

const mx_operation_traits mx_operations[] = {
    [MX_OP_GATE] = {"gate", 0},
    [MX_OP_UP] = {"up", 0},
    [MX_OP_NUMBER] = {NULL, 0},
    [MX_OP_ADD] = {"+", 2, MX_SUM, .commutes = true},
    [MX_OP_SUBTRACT] = {"-", 2, MX_SUM},
    [MX_OP_MULTIPLY] = {"*", 2, MX_PRODUCT, .commutes = true},
    [MX_OP_MULTIPLY_ADD] = {NULL, 3},
    [MX_OP_DIVIDE] = {"/", 2, MX_PRODUCT},
    [MX_OP_MIN] = {"min", 2, .commutes = true},
    [MX_OP_MAX] = {"max", 2, .commutes = true},
    [MX_OP_ABS] = {"abs", 1},
    [MX_OP_SQRT] = {"sqrt", 1},
    [MX_OP_EXP] = {"exp", 1},
    [MX_OP_SIGMOID] = {"sigmoid", 1},
    [MX_OP_TANH] = {"tanh", 1},
    [MX_OP_ERF] = {"erf", 1},
    [MX_OP_NORMAL_CDF] = {"normal_cdf", 1},
    [MX_OP_SOFTPLUS] = {"softplus", 1},
    [MX_OP_NEGATE] = {"-", 1, MX_SIGNED},
    [MX_OP_POWER] = {"^", 2, MX_RAISED},
    [MX_OP_CLAMP] = {"clamp", 3, .definition = "min(max(a, b), c)"},
    [MX_OP_RELU] = {"relu", 1, .definition = "max(a, 0)"},
    [MX_OP_RELU2] = {"relu2", 1, .definition = "relu(a)^2"},
    [MX_OP_SILU] = {"silu", 1, .definition = "a * sigmoid(a)"},
    [MX_OP_GELU] = {"gelu", 1, .definition = "a * normal_cdf(a)"},
    /* (1 + tanh z) / 2 is the sigmoid of 2z. */
    [MX_OP_GELU_TANH] = {"gelu_tanh", 1,
                         .definition = "a * sigmoid(sqrt(8 / pi) * (a * (1 + 0.044715 * a^2)))"},
    [MX_OP_SQUARE] = {"square", 1, .definition = "a^2"},
};

double mx_operate(mx_operation op, const double operands[MX_MAX_ARITY]) {
    double a = operands[0], b = operands[1];
    switch (op) {
    case MX_OP_ADD: return a + b;
    case MX_OP_SUBTRACT: return a - b;
    case MX_OP_MULTIPLY: return a * b;
    case MX_OP_MULTIPLY_ADD: return a * b + operands[2];
    case MX_OP_DIVIDE: return a / b;
    case MX_OP_MIN: return a < b || isnan(a) ? a : b;
    case MX_OP_MAX: return a > b || isnan(a) ? a : b;
    case MX_OP_ABS: return fabs(a);
    case MX_OP_SQRT: return sqrt(a);
    case MX_OP_EXP: return exp(a);
    case MX_OP_SIGMOID: return 1 / (1 + exp(-a));
    case MX_OP_TANH: return tanh(a);
    case MX_OP_ERF: return erf(a);
    case MX_OP_NORMAL_CDF: return erfc(-a * M_SQRT1_2) / 2;
    case MX_OP_SOFTPLUS: return fmax(a, 0) + log1p(exp(-fabs(a)));
    case MX_OP_NEGATE: return -a;
    default: return pow(a, b);
    }
}

static int find_or_add(mx_expression *e, const mx_expression_node *node) {
    for (int i = 0; i < e->count; i++) {
        const mx_expression_node *old = &e->nodes[i];
        if (old->op == node->op && old->number == node->number &&
            memcmp(old->operands, node->operands, sizeof node->operands) == 0)
            return i;
    }
    if (e->count == MX_MAX_EXPRESSION_NODES)
        return -1;
    e->nodes[e->count] = *node;
    return e->count++;
}

int mx_expression_number(mx_expression *e, double number) {
    return find_or_add(e, &(mx_expression_node){MX_OP_NUMBER, .number = number == 0 ? 0 : number});
}

/* The taller goes first, so that a chain such as a*b*c needs no parentheses. */
static bool goes_before(const mx_expression *e, int first, int second) {
    const mx_expression_node *a = &e->nodes[first], *b = &e->nodes[second];
    if (a->height != b->height)
        return a->height > b->height;
    if (a->op != b->op)
        return a->op < b->op;
    for (int i = 0; i < mx_operations[a->op].operands; i++)
        if (a->operands[i] != b->operands[i])
            return goes_before(e, a->operands[i], b->operands[i]);
    return a->number < b->number;
}

#define APPLY(e, op, ...) mx_expression_apply(e, op, (int[MX_MAX_ARITY]){__VA_ARGS__})

static int multiply_out(mx_expression *e, int base, int exponent) {
    if (exponent == 1)
        return base;
    int half = multiply_out(e, base, exponent / 2);
    int square = APPLY(e, MX_OP_MULTIPLY, half, half);
    return exponent % 2 ? APPLY(e, MX_OP_MULTIPLY, square, base) : square;
}

/* Here and not in the templates, so that the reference overflows where kernels do. */
static int add_expanded(mx_expression *e, const mx_expression_node *node) {
    const int *operands = node->operands;
    double second = e->nodes[operands[1]].number;
    if (node->op == MX_OP_NEGATE)
        return APPLY(e, MX_OP_MULTIPLY, operands[0], mx_expression_number(e, -1));
    if (node->op == MX_OP_POWER)
        return multiply_out(e, operands[0], (int)second);
    if (node->op == MX_OP_DIVIDE && second != 0 && isnormal((float)(1 / second)))
        return APPLY(e, MX_OP_MULTIPLY, operands[0], mx_expression_number(e, 1 / second));
    for (int i = 0; node->op == MX_OP_ADD && i < 2; i++) {
        const mx_expression_node *term = &e->nodes[operands[i]];
        if (term->op == MX_OP_MULTIPLY)
            return APPLY(e, MX_OP_MULTIPLY_ADD, term->operands[0], term->operands[1],
                         operands[1 - i]);
    }
    return find_or_add(e, node);
}

int mx_expression_apply(mx_expression *e, mx_operation op, const int operands[MX_MAX_ARITY]) {
    const mx_operation_traits *traits = &mx_operations[op];
    mx_expression_node node = {op, .reads_up = op == MX_OP_UP};
    double numbers[MX_MAX_ARITY] = {0};
    bool folds = traits->operands > 0 && !traits->definition;
    for (int i = 0; i < traits->operands; i++) {
        if (operands[i] < 0)
            return -1;
        const mx_expression_node *operand = &e->nodes[operands[i]];
        node.operands[i] = operands[i];
        node.height = (int)mx_max(node.height, operand->height + 1);
        node.reads_up |= operand->reads_up;
        numbers[i] = operand->number;
        folds &= operand->op == MX_OP_NUMBER;
    }
    if (folds)
        return mx_expression_number(e, mx_operate(op, numbers));
    if (traits->commutes && goes_before(e, operands[1], operands[0])) {
        node.operands[0] = operands[1];
        node.operands[1] = operands[0];
    }
    return e->expands && traits->operands > 0 ? add_expanded(e, &node) : find_or_add(e, &node);
}
