/* Interval arithmetic: each node gets the range of what a kernel may hold there. */
#include "runtime/reference/activation.h"

#include <float.h>
#include <math.h>

/* Both ends are NaN if the kernel's value is sure to be. */
typedef struct {
    double low, high;
    bool may_be_nan; /* and then the ends say nothing */
} range;

static const range anything = {-INFINITY, INFINITY, true};

static range between(double low, double high) {
    return (range){low, high, false};
}

/* What the templates promise of each operation. A row of zeros is exact. */
typedef struct {
    double operand;  /* the relative error of the operand, as the approximation sees it */
    double relative; /* of the result */
    double absolute; /* but never more than half of the result */
} accuracy;

static const accuracy accuracies[MX_OPERATION_COUNT] = {
    [MX_OP_ADD] = {0, 0x1p-24},
    [MX_OP_SUBTRACT] = {0, 0x1p-24},
    [MX_OP_MULTIPLY] = {0, 0x1p-24},
    [MX_OP_MULTIPLY_ADD] = {0, 0x1p-24},
    [MX_OP_DIVIDE] = {0, 0x1p-22},
    [MX_OP_SQRT] = {0x1p-24, 0x1p-22},
    [MX_OP_EXP] = {0x1p-22, 0x1p-21},
    [MX_OP_SIGMOID] = {0x1p-22, 0x1p-21},
    [MX_OP_TANH] = {0, 0x1p-18},
    [MX_OP_ERF] = {0, 0x1p-18},
    [MX_OP_NORMAL_CDF] = {0x1p-22, 0, 0x1p-20},
    [MX_OP_SOFTPLUS] = {0x1p-22, 0x1p-20},
};

static double overflowed(double v) {
    return isinf((float)v) ? copysign(INFINITY, v) : v;
}

/* Moves an end up or down, but not past zero. A subnormal may count as zero. */
static double move_end(double end, double direction, double relative, double absolute) {
    if (relative + absolute == 0 || end == 0 || !isfinite(end))
        return end;
    double reach = relative * fabs(end) + fmin(absolute, fabs(end) / 2) + FLT_MIN;
    double moved = end + direction * reach;
    return (moved > 0) == (end > 0) ? overflowed(moved) : 0;
}

static range widen(range r, double relative, double absolute) {
    r.low = move_end(r.low, -1, relative, absolute);
    r.high = move_end(r.high, 1, relative, absolute);
    return r;
}

static bool holds_zero(range r) {
    return r.low <= 0 && r.high >= 0;
}

static bool holds_infinity(range r) {
    return isinf(r.low) || isinf(r.high);
}

/* For an operation that is monotonic in each operand. */
static range at_corners(mx_operation op, range a, range b) {
    range result = between(INFINITY, -INFINITY);
    bool is_point = a.low == a.high && b.low == b.high;
    for (int corner = 0; corner < 1 << mx_operations[op].operands; corner++) {
        double ends[MX_MAX_ARITY] = {corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low};
        double v = mx_operate(op, ends);
        if (isnan(v))
            return is_point || (op == MX_OP_SQRT && a.high < 0) ? between(NAN, NAN) : anything;
        result.low = fmin(result.low, v);
        result.high = fmax(result.high, v);
    }
    return result;
}

static range magnitude(range r) {
    return between(fmax(fmax(r.low, -r.high), 0), fmax(-r.low, r.high));
}

static range product(const mx_expression_node *node, range a, range b) {
    if (node->operands[0] == node->operands[1])
        a = b = magnitude(a);
    range result = at_corners(MX_OP_MULTIPLY, a, b);
    bool meets_zero_and_infinity =
        (holds_zero(a) && holds_infinity(b)) || (holds_infinity(a) && holds_zero(b));
    return meets_zero_and_infinity && !isnan(result.low) ? anything : result;
}

/* If the operation were exact. No operand is NaN. */
static range exact_range(const mx_expression_node *node, const range operands[MX_MAX_ARITY]) {
    range a = operands[0], b = operands[1];
    switch (node->op) {
    case MX_OP_ABS: return magnitude(a);
    case MX_OP_MULTIPLY: return product(node, a, b);
    case MX_OP_MULTIPLY_ADD:
        a = product(node, a, b);
        return a.may_be_nan || isnan(a.low) ? a : at_corners(MX_OP_ADD, a, operands[2]);
    case MX_OP_DIVIDE:
        /* A zero may have either sign. */
        if (holds_zero(b))
            return (range){-INFINITY, INFINITY,
                           holds_zero(a) || (holds_infinity(a) && holds_infinity(b))};
        return at_corners(node->op, a, b);
    default: return at_corners(node->op, a, b);
    }
}

static range range_of(const mx_expression_node *node, const range ranges[]) {
    const accuracy *promised = &accuracies[node->op];
    range operands[MX_MAX_ARITY] = {0};
    bool may_be_nan = false;
    for (int i = 0; i < mx_operations[node->op].operands; i++) {
        operands[i] = widen(ranges[node->operands[i]], promised->operand, 0);
        if (isnan(operands[i].low))
            return operands[i];
        may_be_nan |= operands[i].may_be_nan;
    }
    return may_be_nan ? anything
                      : widen(exact_range(node, operands), promised->relative, promised->absolute);
}

static range range_around(mx_bounded number) {
    if (!isfinite(number.value) && !isinf(number.error))
        return between(number.value, number.value);
    if (!isfinite(number.error))
        return anything;
    return between(overflowed(number.value - number.error),
                   overflowed(number.value + number.error));
}

mx_bounded mx_reference_activate(const mx_expression *graph, const mx_bounded rows[]) {
    if (graph->nodes[graph->root].op == MX_OP_GATE)
        return rows[0];
    double values[MX_MAX_EXPRESSION_NODES] = {0};
    range ranges[MX_MAX_EXPRESSION_NODES];
    for (int i = 0; i <= graph->root; i++) {
        const mx_expression_node *node = &graph->nodes[i];
        const int *from = node->operands;
        if (node->op == MX_OP_NUMBER) {
            double held = (float)node->number;
            values[i] = node->number;
            ranges[i] = between(fmin(values[i], held), fmax(values[i], held));
        } else if (node->op == MX_OP_GATE || node->op == MX_OP_UP) {
            values[i] = overflowed(rows[node->op == MX_OP_UP].value);
            ranges[i] = range_around(rows[node->op == MX_OP_UP]);
        } else {
            double operands[] = {values[from[0]], values[from[1]], values[from[2]]};
            values[i] = overflowed(mx_operate(node->op, operands));
            ranges[i] = range_of(node, ranges);
        }
    }
    double value = values[graph->root];
    range r = ranges[graph->root];
    if (isnan(r.low) || (isinf(r.low) && r.low == r.high))
        return (mx_bounded){r.low, 0};
    return (mx_bounded){value, isfinite(value) ? fmax(r.high - value, value - r.low) : INFINITY};
}
