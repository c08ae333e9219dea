/* The reference of activations: its values, and bounds that are neither too narrow nor too wide. */
#include <math.h>

#include "runtime/base/arithmetic.h"
#include "runtime/reference/activation.h"
#include "tests/support/formulas.h"
#include "tests/support/harness.h"

static mx_expression graph_of(const char *text) {
    mxjit_problem problem = {.size = sizeof problem,
                             .op = MXJIT_MOE,
                             .weights = MXJIT_MXFP4,
                             .n = 32,
                             .k = 32,
                             .groups = 1,
                             .top_k = 1};
    ASSERT_OK(mxjit_problem_set_activation(&problem, text));
    ASSERT_OK(mxjit_problem_resolve(&problem, &problem));
    mx_expression graph;
    mx_activation_graph(&problem, &graph);
    return graph;
}

static bool allows(mx_bounded bound, double got) {
    if (isinf(bound.error))
        return true;
    if (!isfinite(bound.value))
        return isnan(bound.value) ? isnan(got) : got == bound.value;
    return fabs(got - bound.value) <= bound.error;
}

LOOP_TEST(each_function_is_its_formula_and_keeps_a_nan, formula_count) {
    mx_expression graph = graph_of(formula_texts[_i]);
    dice d = {test_seed()};
    for (int turn = 0; turn < 2000; turn++) {
        double g = turn == 0 ? NAN : draw_operand(&d), u = turn == 1 ? NAN : draw_operand(&d);
        real allowed, expected = formula_value(_i, g, u, &allowed);
        mx_bounded bound = mx_reference_activate(&graph, (mx_bounded[]){{g, 0}, {u, 0}});
        bool is_right = isfinite((float)expected)
                            ? fabsl(bound.value - expected) <= 0x1p-26 * allowed + 0x1p-120 &&
                                  bound.error <= 1.01 * allowed + 0x1p-110
                            : bound.error == 0 && allows(bound, (float)expected);
        if (!is_right)
            ck_abort_msg("%s of %.9g and %.9g is %.9g +- %.3g, and not %.9Lg +- %.3Lg",
                         formula_texts[_i], g, u, bound.value, bound.error, expected, allowed);
    }
}

TEST(the_reference_says_what_becomes_of_infinities_and_overflow) {
    static const struct {
        const char *text;
        double gate, up, expected;
    } cases[] = {
        {"silu", INFINITY, -2, -INFINITY},
        {"silu", -INFINITY, 1, NAN},
        {"silu", -1e30, 1, 0},
        {"silu", 1e30, 1e30, INFINITY},
        {"silu", 0, INFINITY, NAN},
        {"gelu", -1e30, 1, 0},
        {"gelu_tanh", -1e30, 1, 0},
        {"relu2", 1e20, 1, INFINITY},
        {"situ", INFINITY, -INFINITY, -100},
        {"swiglustep", INFINITY, INFINITY, 49},
        {"sqrt(gate)", -1, 0, NAN},
        {"exp(gate) / exp(up)", 100, 99, NAN},
        {"gate / up", 3e38, 3e38, 1},
        {"1 / (1 + exp(gate))", 200, 0, 0},
    };
    for (int i = 0; i < MX_COUNT(cases); i++) {
        mx_expression graph = graph_of(cases[i].text);
        mx_bounded bound =
            mx_reference_activate(&graph, (mx_bounded[]){{cases[i].gate, 0}, {cases[i].up, 0}});
        ck_assert_msg(bound.error < 1e-3 && allows(bound, cases[i].expected), "case %d: %g +- %g",
                      i, bound.value, bound.error);
    }
}

TEST(a_result_without_a_bound_still_has_its_value) {
    mx_expression graph = graph_of("gate / up");
    mx_bounded pole = mx_reference_activate(&graph, (mx_bounded[]){{1, 0}, {0, 1e-9}});
    ck_assert(pole.value == INFINITY && pole.error == INFINITY);
    pole = mx_reference_activate(&graph, (mx_bounded[]){{0, 0}, {0, 1e-9}});
    ck_assert(isnan(pole.value) && pole.error == INFINITY);
}

LOOP_TEST(the_reference_gives_the_formula_and_bounds_its_neighbours, test_options.full ? 40 : 4) {
    dice d = {test_seed()};
    int bounded = 0, tight = 0, all = 300;
    for (int turn = 0; turn < all; turn++) {
        dice shape = {dice_bits(&d)};
        double g = 3 * dice_normal(&d), u = 3 * dice_normal(&d), doubt = 0x1p-10;
        term centre = draw_term(&(dice){shape.state}, 4, false, g, u);
        mx_expression graph = graph_of(centre.text);
        mx_bounded bound = mx_reference_activate(&graph, (mx_bounded[]){{g, doubt}, {u, doubt}});
        if (isnan(centre.value) || isinf(bound.error) || fabs(bound.value) > 1e6)
            continue;
        bounded++;
        real farthest = 0;
        for (int i = 0; i < 9; i++) {
            int along_g = i / 3 - 1, along_u = i % 3 - 1;
            term near =
                draw_term(&(dice){shape.state}, 4, false, g + doubt * along_g, u + doubt * along_u);
            farthest = fmaxl(farthest, fabsl(near.value - bound.value));
        }
        ck_assert_msg(fabsl(centre.value - bound.value) <= 1e-9 * (1 + fabs(bound.value)) &&
                          farthest <= bound.error + 1e-15,
                      "%s of %.9g and %.9g is %.9Lg +- %.3Lg, and not %.9g +- %.3g", centre.text, g,
                      u, centre.value, farthest, bound.value, bound.error);
        tight += bound.error <= 4 * farthest + 1e-6;
    }
    ck_assert_int_gt(bounded, all * 3 / 4);
    ck_assert_int_gt(tight, bounded * 3 / 4);
}
