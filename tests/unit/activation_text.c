/* The language of activations: canonical forms, which packs hold, and mistakes. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/plan/manifest.h"
#include "runtime/problem/activation.h"
#include "runtime/problem/text.h"
#include "tests/support/dice.h"
#include "tests/support/harness.h"

static mxjit_problem experts(void) {
    return (mxjit_problem){.size = sizeof(mxjit_problem),
                           .op = MXJIT_MOE,
                           .weights = MXJIT_MXFP4,
                           .n = 64,
                           .k = 128,
                           .groups = 2,
                           .top_k = 1};
}

static void put(char field[MXJIT_EXPRESSION_BYTES], const char *text) {
    (void)snprintf(field, MXJIT_EXPRESSION_BYTES, "%s", text);
}

static mxjit_status resolve(const char *text, mxjit_problem *problem) {
    mxjit_status status = mxjit_problem_set_activation(problem, text);
    return status == MXJIT_OK ? mxjit_problem_resolve(problem, problem) : status;
}

static const char *canonical(const char *text) {
    mxjit_problem problem = experts();
    ASSERT_OK(resolve(text, &problem));
    return test_format("%s", mxjit_problem_activation(&problem));
}

/* Stored packs and records hold the second column. */
static const char *const forms[][2] = {
    {"swiglu_clamp", "silu(min(gate,10))*clamp(up,-10,10)"},
    {" clamp( UP , -1e1, +10.0 )\n* SiLU(min(10, (gate)))", "silu(min(gate,10))*clamp(up,-10,10)"},
    {"swiglustep(16)", "min(silu(gate),16)*clamp(up,-16,16)"},
    {"situ", "tanh(gate/4)*4*sigmoid(gate)*(tanh(up/25)*25)"},
    {"swigluoai(1.5, 7)", "sigmoid(min(gate,7)*1.5)*min(gate,7)*(clamp(up,-7,7)+1)"},
    {"gate - (up - 1) - (gate + up)", "gate-(up-1)-(gate+up)"},
    {"gate / (up * 2) / 3", "gate/(up*2)/3"},
    {"-gate**2 + (-up)^3", "-gate^2+(-up)^3"},
    {"(gate^2)^3 - -(up*gate)", "(gate^2)^3--(gate*up)"},
    {"gate^2^2 * 2^-1", "gate^4*0.5"},
    {"gate * sqrt(2 / pi)", "gate*0.7978846"},
    {"gate * .1 + up * 0.100000001", "gate*0.1+up*0.1"},
    {"max(1e-7, gate) - 3e38", "max(gate,1e-07)-3e+38"},
    {"gate * (up * gate)", "gate*up*gate"},
    {"silu(gate)", "silu(gate)"},
    {"up * silu(gate)", "silu"},
    {"gate * sigmoid(gate) * up", "silu"},
    {"square(max(gate, 0)) * up", "relu2"},
    {"gelu(gate) * up", "gelu"},
    {" GELU_tanh ", "gelu_tanh"},
    {"swigluoai_uninterleave", "swigluoai"},
};

LOOP_TEST(a_canonical_form_never_changes_and_is_its_own, MX_COUNT(forms)) {
    ck_assert_str_eq(canonical(forms[_i][0]), forms[_i][1]);
    ck_assert_str_eq(canonical(forms[_i][1]), forms[_i][1]);
}

static const char *line_of(mxjit_problem problem) {
    char line[MX_PROBLEM_LINE_BYTES];
    ASSERT_OK(mxjit_problem_resolve(&problem, &problem));
    ASSERT_OK(mx_problem_line(&problem, line));
    return test_format("%s", line);
}

TEST(a_line_holds_the_expression_and_reads_back) {
    mxjit_problem problem = experts();
    put(problem.expression, "up * relu(gate)");
    const char *line = "moe { weights = \"mxfp4\", n = 64, k = 128, groups = 2, top_k = 1, "
                       "activation = \"relu(gate)*up\" }";
    ck_assert_str_eq(line_of(problem), line);
    mxjit_manifest *manifest;
    ASSERT_OK(mxjit_manifest_create(&manifest));
    ASSERT_OK(mxjit_manifest_add_script(manifest, line, "m.lua", NULL));
    ck_assert_str_eq(line_of(manifest->items[0].problem), line);
    ASSERT_REFUSED(mxjit_manifest_add_script(manifest, "\nmoe { activation = 'up +' }", "m", NULL),
                   MXJIT_BAD_FILE, "m:2: the activation is wrong at position 5");
    mxjit_manifest_destroy(manifest);
}

TEST(what_has_a_released_name_keeps_its_line) {
    mxjit_problem named = experts(), spelt = experts();
    named.activation = MXJIT_ACTIVATION_SWIGLU_OAI;
    named.swiglu_limit = 7.1F;
    put(spelt.expression,
        "(1 + clamp(up, -7.1, 7.1)) * (min(gate, 7.1) * sigmoid(1.702 * min(gate, 7.1)))");
    ck_assert_str_eq(line_of(spelt), line_of(named));

    named = spelt = experts();
    named.activation = MXJIT_ACTIVATION_RELU2;
    named.gate = MXJIT_GATE_NONE;
    put(spelt.expression, "relu2_no_mul");
    ck_assert_str_eq(line_of(spelt), line_of(named));
    spelt.gate = MXJIT_GATE_NONE;
    put(spelt.expression, "relu(gate)^2");
    ck_assert_str_eq(line_of(spelt), line_of(named));
}

static const char *const mistakes[][2] = {
    {"", "position 1: expected a number, a name or '(', but the text ends"},
    {"silu(gate) *", "position 13: expected a number"},
    {"silu(gate", "position 10: expected an operator, ',' or ')', but the text ends"},
    {"(gate", "position 6: expected an operator or ')'"},
    {"gate)", "position 5: expected an operator, and not ')'"},
    {"2 gate", "position 3: expected an operator"},
    {"1.5f * gate", "position 4: expected an operator, and not 'f'"},
    {"sliu(gate) * up", "position 1: 'sliu' is none of: pi gate up min"},
    {"gate * a", "position 8: 'a' is none of"},
    {"gate * inf", "position 8: 'inf' is none of"},
    {"silu * up", "position 6: expected '(' after the name of a function"},
    {"min(gate, 1,5)", "position 4: min takes 2 arguments, not 3"},
    {"clamp(up, 7)", "position 6: clamp takes 3 arguments, not 2"},
    {"gate · up", "position 6: expected an operator, and not a character that is not plain ASCII"},
    {"gate^0.5", "position 5: an exponent must be a whole number from 1 to 16"},
    {"2^gate", "position 2: an exponent must be"},
    {"gate * 1e39", "position 8: this gives 1e+39, which is not a normal f32 number"},
    {"gate * 1e-999", "position 8: this number is too small"},
    {"gate + 1/0", "position 9: this gives inf"},
    {"situ(gate, 2)", "position 1: the arguments of situ must be positive numbers"},
    {"swiglustep(-1)", "position 1: the arguments of swiglustep must be positive numbers"},
    {"none", "a MoE layer needs an activation"},
    {"silu(3)", "the activation reads neither gate nor up"},
};

LOOP_TEST(a_mistake_gets_its_position_and_reason, MX_COUNT(mistakes)) {
    mxjit_problem problem = experts();
    ASSERT_REFUSED(resolve(mistakes[_i][0], &problem), MXJIT_INVALID_ARGUMENT, mistakes[_i][1]);
}

#define REFUSES(text, change, complaint)                                                           \
    do {                                                                                           \
        mxjit_problem p = experts();                                                               \
        put(p.expression, text);                                                                   \
        change;                                                                                    \
        ASSERT_REFUSED(mxjit_problem_resolve(&p, &p), MXJIT_INVALID_ARGUMENT, complaint);          \
    } while (0)

TEST(fields_that_contradict_the_expression_are_refused) {
    REFUSES("gate * up", p.gate = MXJIT_GATE_NONE, "reads up, but the problem has no gate");
    REFUSES("gelu(gate)", (p.op = MXJIT_GROUPED, p.top_k = 0), "never reads up");
    REFUSES("none", (void)0, "a MoE layer needs an activation");
    REFUSES("situ", p.gate = MXJIT_GATE_NONE, "reads up");
    REFUSES("swiglu_clamp", p.swiglu_limit = 7, "only swigluoai takes swiglu_limit");
    REFUSES("gate * up", p.activation = MXJIT_ACTIVATION_GELU, "both the activation gelu and");
    REFUSES("", p.activation = MXJIT_ACTIVATION_EXPRESSION, "position 1");
    REFUSES("relu2_no_mul", p.gate = MXJIT_GATE_SECOND, "relu2_no_mul has no gate");
    REFUSES("", memset(p.expression, '1', sizeof p.expression), "the limit is 511 characters");
}

static const char *nested(const char *opening, const char *closing, int depth) {
    const char *text = "gate";
    for (int i = 0; i < depth; i++)
        text = test_format("%s%s%s", opening, text, closing);
    return text;
}

TEST(the_limits_are_those_of_the_manual) {
    mxjit_problem problem = experts();
    ASSERT_OK(resolve(nested("silu(", ")", 32), &problem));
    ASSERT_REFUSED(resolve(nested("(", ")", 33), &problem), MXJIT_INVALID_ARGUMENT,
                   "position 34: it nests more than 32 deep");
    ASSERT_REFUSED(resolve(nested("-", "", 400), &problem), MXJIT_INVALID_ARGUMENT, "nests");
    ASSERT_OK(resolve(nested("", "+up", 169), &problem)); /* 511 characters */
    ASSERT_REFUSED(resolve(nested("", " ", 508), &problem), MXJIT_INVALID_ARGUMENT,
                   "position 512: the limit is 511 characters");
    ASSERT_REFUSED(resolve(nested("gelu_tanh(", ")^15", 30), &problem), MXJIT_INVALID_ARGUMENT,
                   "more than 256 numbers and operations");
    ASSERT_REFUSED(resolve(nested("", "*pi", 100), &problem), MXJIT_INVALID_ARGUMENT,
                   "in canonical form, it is longer than the limit of 511");
}

TEST(numbers_ignore_a_locale_with_a_decimal_comma) {
    const char *source = "LC_NUMERIC\\ndecimal_point \",\"\\nthousands_sep \"\"\\ngrouping -1\\n"
                         "END LC_NUMERIC\\n";
    (void)test_shell(NULL, "printf '%s' | localedef -c -i /dev/stdin %s 2>&1", source,
                     test_scratch_path("comma"));
    setenv("LOCPATH", test_scratch_path(""), 1);
    bool is_set = setlocale(LC_NUMERIC, "comma");
    unsetenv("LOCPATH");
    if (!is_set)
        test_skip("localedef cannot make a locale here");
    mxjit_problem problem = experts();
    ASSERT_OK(mx_activation_format(&problem, "min(gate,%g)", 1.5));
    const char *spelt = canonical(problem.expression), *host = test_format("%g", 1.5);
    (void)setlocale(LC_NUMERIC, "C");
    ck_assert_str_eq(spelt, "min(gate,1.5)");
    ck_assert_str_eq(host, "1,5");
}

TEST(garbled_text_is_refused_with_a_position_or_has_a_stable_form) {
    static const char *const pieces[] = {"gate", "up", "(", ")",    ",",    "-",
                                         "*",    "^",  "/", "+",    "1e38", "min(",
                                         ".5",   "0",  " ", "situ", "\xff", "e"};
    dice d = {test_seed()};
    int accepted = 0;
    for (int turn = 0; turn < (test_options.full ? 300000 : 10000); turn++) {
        char text[MXJIT_EXPRESSION_BYTES] = {0};
        put(text, forms[dice_between(&d, 0, MX_COUNT(forms) - 1)][0]);
        for (int edits = dice_between(&d, 1, 3); edits > 0; edits--) {
            const char *piece = pieces[dice_between(&d, 0, MX_COUNT(pieces) - 1)];
            char *at = text + dice_between(&d, 0, (int)strlen(text));
            const char *rest = at + dice_between(&d, 0, (int)strnlen(at, 2));
            memmove(at + strlen(piece), rest, strlen(rest) + 1);
            memcpy(at, piece, strlen(piece)); // NOLINT(bugprone-not-null-terminated-result)
        }
        mxjit_problem problem = experts(), again = experts();
        if (resolve(text, &problem) != MXJIT_OK) {
            const char *reason = mxjit_last_error();
            if (!strstr(reason, "at position ") && !strstr(reason, "reads neither"))
                ck_abort_msg("%s: %s", text, reason);
            continue;
        }
        accepted++;
        ASSERT_OK(resolve(mxjit_problem_activation(&problem), &again));
        ck_assert_str_eq(mxjit_problem_activation(&again), mxjit_problem_activation(&problem));
    }
    ck_assert_int_gt(accepted, 200);
}
