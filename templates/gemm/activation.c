#include "templates/gemm/activation.h"

#include <math.h>

#include "runtime/base/arithmetic.h"
#include "runtime/problem/groups.h"

static value real(const context *c, double number) {
    return ir_float(c->ir, (float)number);
}

/* v / (1 + e^(-slope * z)) */
static value times_sigmoid(const context *c, value v, double slope, value z) {
    value power = c->isa->exp2(mul(z, real(c, -slope * M_LOG2E)));
    return mul(v, c->isa->reciprocal(add(power, 1)));
}

static value silu(const context *c, value v) {
    return times_sigmoid(c, v, 1, v);
}

/* The normal distribution's tail is Abramowitz and Stegun's 26.2.17, good to 7.5e-8. */
static value gelu(const context *c, value v) {
    static const double terms[] = {1.330274429, -1.821255978, 1.781477937, -0.356563782,
                                   0.319381530};
    value size = reinterpret(band(reinterpret(v, IR_I32), INT32_MAX), IR_F32);
    value t = c->isa->reciprocal(fmadd(size, real(c, 0.2316419), real(c, 1)));
    value series = real(c, terms[0] / sqrt(2 * M_PI));
    for (int i = 1; i < MX_COUNT(terms); i++)
        series = fmadd(series, t, real(c, terms[i] / sqrt(2 * M_PI)));
    value tail = mul(mul(series, t), c->isa->exp2(mul(mul(v, v), real(c, -M_LOG2E / 2))));
    return mul(v, pick(lt(INT32_MAX, reinterpret(v, IR_I32)), tail, sub(1, tail)));
}

/* (1 + tanh z) / 2 is the sigmoid of 2z. */
static value gelu_tanh(const context *c, value v) {
    value z = mul(v, fmadd(mul(v, v), real(c, 0.044715), real(c, 1)));
    return times_sigmoid(c, v, 2 * sqrt(M_2_PI), z);
}

static value relu2(const context *c, value v) {
    value positive = most(v, real(c, 0));
    return mul(positive, positive);
}

static value clamped_swish(const context *c, value v) {
    value gate = least(v, real(c, c->blueprint->problem.swiglu_limit));
    return times_sigmoid(c, gate, 1.702, gate);
}

static value clamped_plus_one(const context *c, value v) {
    float limit = c->blueprint->problem.swiglu_limit;
    return add(clamp(v, real(c, -limit), real(c, limit)), 1);
}

value activate(const context *c, const value rows[]) {
    typedef value function(const context *, value);
    static const struct {
        function *gate;
        function *up;
    } activations[] = {
        [MXJIT_ACTIVATION_SILU] = {silu},
        [MXJIT_ACTIVATION_GELU] = {gelu},
        [MXJIT_ACTIVATION_GELU_TANH] = {gelu_tanh},
        [MXJIT_ACTIVATION_RELU2] = {relu2},
        [MXJIT_ACTIVATION_SWIGLU_OAI] = {clamped_swish, clamped_plus_one},
    };
    const mxjit_problem *problem = &c->blueprint->problem;
    function *of_gate = activations[problem->activation].gate;
    function *of_up = activations[problem->activation].up;
    value gate = of_gate ? of_gate(c, rows[0]) : rows[0];
    return mx_is_gated(problem) ? mul(gate, of_up ? of_up(c, rows[1]) : rows[1]) : gate;
}
