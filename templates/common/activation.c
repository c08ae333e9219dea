/* runtime/reference/activation.c says how accurate each of these operations must be. */
#include "templates/common/activation.h"

#include <math.h>

#include "runtime/base/arithmetic.h"
#include "runtime/expression/expression.h"
#include "runtime/problem/activation.h"

/* An operand is v * slope, so that the slope can join another constant. */
typedef struct {
    value v;
    double slope;
} scaled;

static value real(const context *c, double number) {
    return ir_float(c->ir, (float)number);
}

/* True for a NaN too. */
static value exceeds(const context *c, value v, double size) {
    value limit = reinterpret(real(c, size), IR_I32);
    return lt(limit, reinterpret(absolute(v), IR_I32));
}

static value is_negative(value v) {
    return lt(INT32_MAX, reinterpret(v, IR_I32));
}

/* The highest power's term comes first. */
static value polynomial(const context *c, value v, double factor, int count, const double terms[]) {
    value sum = real(c, factor * terms[0]);
    for (int i = 1; i < count; i++)
        sum = fmadd(sum, v, real(c, factor * terms[i]));
    return sum;
}

static value odd_polynomial(const context *c, value v, double factor, int count,
                            const double terms[]) {
    return mul(polynomial(c, mul(v, v), factor, count, terms), v);
}

static value exponential(const context *c, value v, double slope) {
    return c->isa->exp2(mul(v, real(c, slope * M_LOG2E)));
}

static value sigmoid(const context *c, value v, double slope) {
    return c->isa->reciprocal(add(exponential(c, v, -slope), 1));
}

/* The reciprocal takes and gives no subnormals, so the divisor is first moved away from the ends of
 * f32's range. Unlike IEEE division, this needs no branch. */
static value divide(const context *c, value a, value b) {
    value shift = pick(exceeds(c, b, 0x1p64), real(c, 0x1p-24), real(c, 0x1p24));
    return mul(mul(a, c->isa->reciprocal(mul(b, shift))), shift);
}

/* Near zero the subtraction would cancel, so there it is Taylor's series. */
static value hyperbolic_tangent(const context *c, value v, scaled parts) {
    static const double terms[] = {-17. / 315, 2. / 15, -1. / 3, 1};
    value near = odd_polynomial(c, v, 1, MX_COUNT(terms), terms);
    value far = fmadd(sigmoid(c, parts.v, 2 * parts.slope), real(c, 2), real(c, -1));
    return pick(exceeds(c, v, 0.25), far, near);
}

/* The normal distribution beyond |v| * slope: Abramowitz and Stegun's 26.2.17, good to 7.5e-8. */
static value normal_tail(const context *c, value v, double slope) {
    static const double terms[] = {1.330274429, -1.821255978, 1.781477937, -0.356563782,
                                   0.319381530};
    value t = c->isa->reciprocal(fmadd(absolute(v), real(c, 0.2316419 * slope), real(c, 1)));
    value series = polynomial(c, t, 1 / sqrt(2 * M_PI), MX_COUNT(terms), terms);
    return mul(mul(series, t), exponential(c, mul(v, v), -slope * slope / 2));
}

static value normal_cdf(const context *c, value v) {
    value tail = normal_tail(c, v, 1);
    return pick(is_negative(v), tail, sub(1, tail));
}

static value error_function(const context *c, value v) {
    static const double terms[] = {-1. / 42, 1. / 10, -1. / 3, 1};
    value near = odd_polynomial(c, v, M_2_SQRTPI, MX_COUNT(terms), terms);
    value size = fmadd(normal_tail(c, v, M_SQRT2), real(c, -2), real(c, 1));
    return pick(exceeds(c, v, 0.25), pick(is_negative(v), mul(size, -1), size), near);
}

/* max(v, 0) + log(1 + t), where t = e^-|v|. That logarithm is 2 atanh(t / (2 + t)), whose series
 * keeps its precision as t goes to zero. */
static value softplus(const context *c, value v) {
    static const double terms[] = {1. / 13, 1. / 11, 1. / 9, 1. / 7, 1. / 5, 1. / 3, 1};
    value t = exponential(c, absolute(v), -1);
    value ratio = mul(t, c->isa->reciprocal(add(t, 2)));
    return add(odd_polynomial(c, ratio, 2, MX_COUNT(terms), terms), most(v, real(c, 0)));
}

/* A slope that is far from 1 stays where it is, since joining it could leave f32's range. */
static scaled split_slope(const mx_expression *graph, const value values[], int index) {
    const mx_expression_node *node = &graph->nodes[index];
    double slope = graph->nodes[node->operands[1]].number;
    if (node->op == MX_OP_MULTIPLY && fabs(slope) > 0x1p-64 && fabs(slope) < 0x1p64)
        return (scaled){values[node->operands[0]], slope};
    return (scaled){values[index], 1};
}

static value operate(const context *c, const mx_expression *graph, const mx_expression_node *node,
                     const value values[]) {
    value a = values[node->operands[0]], b = values[node->operands[1]];
    scaled parts = split_slope(graph, values, node->operands[0]);
    switch (node->op) {
    case MX_OP_ADD: return add(a, b);
    case MX_OP_SUBTRACT: return sub(a, b);
    case MX_OP_MULTIPLY: return mul(a, b);
    case MX_OP_MULTIPLY_ADD: return fmadd(a, b, values[node->operands[2]]);
    case MX_OP_DIVIDE: return divide(c, a, b);
    case MX_OP_MIN: return least(a, b);
    case MX_OP_MAX: return most(a, b);
    case MX_OP_ABS: return absolute(a);
    case MX_OP_SQRT: return c->isa->square_root(a);
    case MX_OP_EXP: return exponential(c, parts.v, parts.slope);
    case MX_OP_SIGMOID: return sigmoid(c, parts.v, parts.slope);
    case MX_OP_TANH: return hyperbolic_tangent(c, a, parts);
    case MX_OP_ERF: return error_function(c, a);
    case MX_OP_NORMAL_CDF: return normal_cdf(c, a);
    default: return softplus(c, a);
    }
}

/* Fills in the value of every node, and returns the last, which is the root's. */
static value evaluate(const context *c, const mx_expression *graph, const value rows[],
                      value values[]) {
    value result = {0};
    for (int i = 0; i <= graph->root; i++) {
        const mx_expression_node *node = &graph->nodes[i];
        if (node->op == MX_OP_NUMBER)
            values[i] = real(c, node->number);
        else if (node->op == MX_OP_GATE || node->op == MX_OP_UP)
            values[i] = rows[node->op == MX_OP_UP];
        else
            values[i] = operate(c, graph, node, values);
        result = values[i];
    }
    return result;
}

value activate(const context *c, const value rows[]) {
    mx_expression graph;
    mx_activation_graph(&c->blueprint->problem, &graph);
    value values[MX_MAX_EXPRESSION_NODES] = {0};
    return evaluate(c, &graph, rows, values);
}

/* ---- Gradients ------------------------------------------------------------------------------- */

/* From the gradient of a node's result to that of one operand. A tie goes to the first. */
static value pass_back(const context *c, const mx_expression_node *node, int operand,
                       const value values[], value result, value gradient) {
    value a = values[node->operands[0]], b = values[node->operands[1]];
    switch (node->op) {
    case MX_OP_ADD: return gradient;
    case MX_OP_SUBTRACT: return operand ? mul(gradient, -1) : gradient;
    case MX_OP_MULTIPLY:
    case MX_OP_MULTIPLY_ADD: return operand == 2 ? gradient : mul(gradient, operand ? a : b);
    case MX_OP_DIVIDE: return divide(c, operand ? mul(mul(gradient, -1), result) : gradient, b);
    case MX_OP_MIN:
    case MX_OP_MAX: {
        value is_first = eq(reinterpret(result, IR_I32), reinterpret(a, IR_I32));
        return pick(bxor(is_first, operand), gradient, real(c, 0));
    }
    case MX_OP_ABS: return pick(is_negative(a), mul(gradient, -1), gradient);
    case MX_OP_SQRT: return divide(c, gradient, add(result, result));
    case MX_OP_EXP: return mul(gradient, result);
    case MX_OP_SIGMOID: return mul(gradient, mul(result, sub(1, result)));
    case MX_OP_TANH: return mul(gradient, mul(sub(1, result), add(result, 1)));
    case MX_OP_ERF: return mul(mul(gradient, real(c, M_2_SQRTPI)), exponential(c, mul(a, a), -1));
    case MX_OP_NORMAL_CDF:
        return mul(mul(gradient, real(c, 1 / sqrt(2 * M_PI))), exponential(c, mul(a, a), -0.5));
    default: return mul(gradient, sigmoid(c, a, 1));
    }
}

value activate_backward(const context *c, value gradient, value rows[2]) {
    mx_expression graph;
    mx_activation_graph(&c->blueprint->problem, &graph);
    value values[MX_MAX_EXPRESSION_NODES] = {0};
    value result = evaluate(c, &graph, rows, values);
    value gradients[MX_MAX_EXPRESSION_NODES] = {0};
    rows[0] = rows[1] = real(c, 0);
    for (int i = graph.root; i >= 0; i--) {
        const mx_expression_node *node = &graph.nodes[i];
        if (i == graph.root)
            gradients[i] = gradient;
        if (!gradients[i].ir)
            continue;
        if (node->op == MX_OP_GATE || node->op == MX_OP_UP)
            rows[node->op == MX_OP_UP] = gradients[i];
        for (int j = 0; j < mx_operations[node->op].operands; j++) {
            value *sum = &gradients[node->operands[j]];
            value share = pass_back(c, node, j, values, values[i], gradients[i]);
            *sum = sum->ir ? add(*sum, share) : share;
        }
    }
    return result;
}
