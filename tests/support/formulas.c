#include "tests/support/formulas.h"

#include <math.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "tests/support/harness.h"

static real least(real a, real b) {
    return isnan(a) || isnan(b) ? NAN : fminl(a, b);
}

static real clamp(real v, real limit) {
    return least(-least(-v, limit), limit);
}

static real sigmoid(real v) {
    return v < 0 ? expl(v) / (1 + expl(v)) : 1 / (1 + expl(-v));
}

static real relu(real v) {
    return -least(-v, 0);
}

static real gelu_tanh(real v) {
    return v * (1 + tanhl(sqrtl(2 / M_PIl) * (v + 0.044715L * v * v * v))) / 2;
}

/* The text, its formula, and the magnitude that the manual measures its error by. */
#define FUNCTIONS(X)                                                                               \
    X("silu(gate)", g *sigmoid(g), fabsl(g))                                                       \
    X("gelu(gate)", g *erfcl(-g / sqrtl(2)) / 2, fabsl(g))                                         \
    X("gelu_tanh(gate)", gelu_tanh(g), fabsl(g))                                                   \
    X("relu(gate)", relu(g), 0)                                                                    \
    X("relu2(gate)", relu(g) * relu(g), fabsl(y))                                                  \
    X("square(gate)", g *g, fabsl(y))                                                              \
    X("abs(gate)", fabsl(g), 0)                                                                    \
    X("sigmoid(gate)", sigmoid(g), y * (1 + fabsl(g) / 4))                                         \
    X("tanh(gate)", tanhl(g), 2 * fabsl(y))                                                        \
    X("erf(gate)", erfl(g), 2 * fabsl(y))                                                          \
    X("normal_cdf(gate)", erfcl(-g / sqrtl(2)) / 2, 1)                                             \
    X("softplus(gate)", g > 50 ? g : log1pl(expl(g)), y * (1 + relu(-g) / 4))                      \
    X("-gate^3", -g * g * g, fabsl(y))                                                             \
    X("exp(gate)", expl(g), y * (1 + fabsl(g) / 4))                                                \
    X("sqrt(gate)", sqrtl(g), y)                                                                   \
    X("gate / up", g / u, fabsl(y))                                                                \
    X("min(gate, up)", least(g, u), 0)                                                             \
    X("max(gate, up)", -least(-g, -u), 0)                                                          \
    X("silu", g *sigmoid(g) * u, fabsl(g * u))                                                     \
    X("swigluoai", least(g, 7) * sigmoid(1.702L * least(g, 7)) * (clamp(u, 7) + 1), 8 * fabsl(g))  \
    X("swigluoai(0.5, 3)", least(g, 3) * sigmoid(least(g, 3) / 2) * (clamp(u, 3) + 1),             \
      4 * fabsl(g))                                                                                \
    X("swiglu_clamp", least(g, 10) * sigmoid(least(g, 10)) * clamp(u, 10), fabsl(g * u))           \
    X("swiglustep", least(g *sigmoid(g), 7) * clamp(u, 7), fabsl(g * u))                           \
    X("situ", 4 * tanhl(g / 4) * sigmoid(g) * 25 * tanhl(u / 25), 5 * fabsl(g * u))

#define TEXT_OF(text, formula, magnitude) text,
const char *const formula_texts[] = {FUNCTIONS(TEXT_OF)};
const int formula_count = MX_COUNT(formula_texts);

enum { TOTAL_FUNCTIONS = 12 }; /* the first ones, which are finite wherever the gate is small */

real formula_value(int function, real g, real u, real *allowed) {
    real y = 0;
    int index = 0;
#define EVALUATE(text, formula, magnitude)                                                         \
    if (index++ == function)                                                                       \
        y = (formula), *allowed = 0x1p-19 * (magnitude) + 0x1p-120;
    FUNCTIONS(EVALUATE)
    return y;
}

float draw_operand(dice *d) {
    return dice_one_in(d, 2) ? 4 * dice_normal(d) : ldexpf(dice_normal(d), dice_between(d, -24, 6));
}

static const char *within(term t, int binds) {
    return t.binds < binds ? test_format("(%s)", t.text) : t.text;
}

static term call(int function, term argument) {
    real allowed;
    const char *name = formula_texts[function];
    return (term){test_format("%.*s(%s)", (int)strcspn(name, "("), name, argument.text), 3,
                  formula_value(function, argument.value, 0, &allowed)};
}

term draw_term(dice *d, int depth, bool is_tame, real g, real u) {
    if (depth == 0)
        return dice_one_in(d, 2) ? (term){"gate", 3, g} : (term){"up", 3, u};
    term a = draw_term(d, depth - 1, is_tame, g, u);
    real number = DICE_PICK(d, -30, -7, -1, 1, 3, 10, 17) / 10.L;
    term b = {test_format("%Lg", number), 3, number};
    if (!dice_one_in(d, 3))
        b = draw_term(d, dice_between(d, 0, depth - 1), is_tame, g, u);
    int kind = dice_between(d, 0, is_tame ? 7 : 9);
    if (kind >= 5 && kind <= 7)
        return call(dice_between(d, 0, TOTAL_FUNCTIONS - 1), a);
    if (kind == 9)
        return call(TOTAL_FUNCTIONS + dice_between(d, 1, 2), a);
    if (dice_one_in(d, 2)) {
        term first = b;
        b = a, a = first;
    }
    switch (kind) {
    case 0: return (term){test_format("%s + %s", a.text, within(b, 2)), 1, a.value + b.value};
    case 1: return (term){test_format("%s-%s", a.text, within(b, 2)), 1, a.value - b.value};
    case 2: return (term){test_format("%s*%s", within(a, 2), within(b, 3)), 2, a.value * b.value};
    case 3: return (term){test_format("min(%s,%s)", a.text, b.text), 3, least(a.value, b.value)};
    case 4:
        return (term){test_format("-%s/(1+(%s)^2)", within(a, 2), b.text), 2,
                      -a.value / (1 + b.value * b.value)};
    default: /* a zero has no certain sign, so dividing by one has no value */
        return (term){test_format("%s/%s", within(a, 2), within(b, 3)), 2,
                      b.value == 0 ? NAN : a.value / b.value};
    }
}
