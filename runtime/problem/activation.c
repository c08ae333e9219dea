#include "runtime/problem/activation.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/c_locale.h"
#include "runtime/base/status.h"
#include "runtime/expression/expression.h"
#include "runtime/problem/fields.h"

#define OF_GATE(function) {function, function "(gate) * up", function "(gate)"}

static const struct {
    const char *name;
    const char *gated, *ungated; /* where b is swiglu_limit */
} named[] = {
    [MXJIT_ACTIVATION_NONE] = {"none", NULL, "gate"},
    [MXJIT_ACTIVATION_SILU] = OF_GATE("silu"),
    [MXJIT_ACTIVATION_GELU] = OF_GATE("gelu"),
    [MXJIT_ACTIVATION_GELU_TANH] = OF_GATE("gelu_tanh"),
    [MXJIT_ACTIVATION_RELU2] = OF_GATE("relu2"),
    [MXJIT_ACTIVATION_SWIGLU_OAI] = {"swigluoai", "swigluoai(1.702, b)", NULL},
};

/* The one name that says where the gate is, too. */
static const char ungated_relu2[] = "relu2_no_mul";

static bool is_word(const char *text, const char *word) {
    static const char spaces[] = " \t\n\v\f\r";
    text += strspn(text, spaces);
    size_t length = strlen(word);
    locale_t host = mx_enter_c_locale();
    bool starts = strncasecmp(text, word, length) == 0;
    mx_leave_c_locale(host);
    return starts && !text[length + strspn(text + length, spaces)];
}

/* Any other text counts as an expression. */
static mxjit_status find_name(mxjit_op op, const char *text, mxjit_activation *activation) {
    *activation = MXJIT_ACTIVATION_NONE;
    while (*activation < MXJIT_ACTIVATION_EXPRESSION && !is_word(text, named[*activation].name))
        (*activation)++;
    if (op == MXJIT_MOE && !*activation) /* which would be taken for the default */
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "a MoE layer needs an activation, if only 'gate * up' or 'gate'");
    return MXJIT_OK;
}

static void set_named(mxjit_problem *problem, mxjit_activation activation) {
    problem->activation = activation;
    memset(problem->expression, 0, sizeof problem->expression);
}

static mxjit_status parse(mx_expression *graph, bool expands, const char *text) {
    graph->expands = expands;
    graph->count = 0;
    return mx_expression_parse(graph, text, NULL);
}

static mxjit_status check_length(const char *text) {
    if (strnlen(text, MXJIT_EXPRESSION_BYTES) < MXJIT_EXPRESSION_BYTES)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                   "the activation is too long at position %d: the limit is %d characters",
                   MXJIT_EXPRESSION_BYTES, MXJIT_EXPRESSION_BYTES - 1);
}

static mxjit_status check_size(const mxjit_problem *problem) {
    MX_TRY(mx_check_given("the problem", problem));
    if (problem->size < offsetof(mxjit_problem, expression) + sizeof problem->expression)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "mxjit_problem.size is %zu; set it to sizeof(mxjit_problem)", problem->size);
    return MXJIT_OK;
}

mxjit_status mxjit_problem_set_activation(mxjit_problem *problem, const char *text) {
    MX_TRY(check_size(problem));
    MX_TRY(mx_check_given("the activation", text));
    MX_TRY(check_length(text));
    mxjit_activation activation;
    MX_TRY(find_name(problem->op, text, &activation));
    char expression[MXJIT_EXPRESSION_BYTES] = {0}; /* the text may be the problem's own */
    if (activation == MXJIT_ACTIVATION_EXPRESSION) {
        mx_expression graph;
        MX_TRY(is_word(text, ungated_relu2) ? MXJIT_OK : parse(&graph, true, text));
        (void)snprintf(expression, sizeof expression, "%s", text);
    }
    if (is_word(text, ungated_relu2) && problem->gate == MXJIT_GATE_FIRST)
        problem->gate = MXJIT_GATE_NONE;
    problem->activation = activation;
    memcpy(problem->expression, expression, sizeof expression);
    return MXJIT_OK;
}

const char *mx_activation_text(const mxjit_problem *problem) {
    if (problem->expression[0])
        return problem->expression;
    return (unsigned)problem->activation < MX_COUNT(named) ? named[problem->activation].name : NULL;
}

const char *mxjit_problem_activation(const mxjit_problem *problem) {
    return check_size(problem) == MXJIT_OK ? mx_activation_text(problem) : NULL;
}

mxjit_status mx_activation_format(mxjit_problem *problem, const char *format, ...) {
    char text[MXJIT_EXPRESSION_BYTES + 1];
    va_list list;
    va_start(list, format);
    locale_t host = mx_enter_c_locale();
    (void)vsnprintf(text, sizeof text, format, list);
    mx_leave_c_locale(host);
    va_end(list);
    return mxjit_problem_set_activation(problem, text);
}

void mx_activation_clear(mxjit_problem *problem) {
    set_named(problem, MXJIT_ACTIVATION_NONE);
    problem->gate = MXJIT_GATE_FIRST;
    problem->swiglu_limit = 0;
}

static const char *definition(const mxjit_problem *problem, mxjit_activation activation) {
    return mx_is_gated(problem) ? named[activation].gated : named[activation].ungated;
}

void mx_activation_graph(const mxjit_problem *problem, mx_expression *graph) {
    graph->expands = true;
    graph->count = 0;
    if (problem->activation == MXJIT_ACTIVATION_EXPRESSION)
        (void)mx_expression_parse(graph, problem->expression, NULL);
    else
        (void)mx_expression_parse(graph, definition(problem, problem->activation),
                                  (double[]){0, problem->swiglu_limit});
}

/* An expression that has a name takes it, and so finds the packs and records made under it. */
static void prefer_name(mxjit_problem *problem, mx_expression *graph) {
    int root = graph->root, count = graph->count;
    if (count >
        MX_MAX_EXPRESSION_NODES / 2) /* too large for any, and they might not fit beside it */
        return;
    for (int activation = MXJIT_ACTIVATION_SILU; activation < MX_COUNT(named); activation++) {
        const char *text = definition(problem, activation);
        bool has_limit = activation == MXJIT_ACTIVATION_SWIGLU_OAI;
        for (int i = 0; text && i < (has_limit ? count : 1); i++) {
            double limit = has_limit ? graph->nodes[i].number : 0;
            if (has_limit && limit <= 0)
                continue;
            graph->count = count;
            (void)mx_expression_parse(graph, text, (double[]){0, limit});
            if (graph->root == root) {
                set_named(problem, activation);
                problem->swiglu_limit = (float)limit;
                return;
            }
        }
    }
}

static mxjit_status respell(mxjit_problem *problem, mx_expression *graph) {
    /* The first round leaves the numbers as f32 has them, which may change their order. */
    for (int round = 0; round < 2; round++) {
        MX_TRY(parse(graph, false, problem->expression));
        if (!mx_expression_spell(graph, problem->expression))
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "it is longer than the limit of %d characters",
                           MXJIT_EXPRESSION_BYTES - 1);
    }
    return parse(graph, true, problem->expression);
}

static mxjit_status resolve_expression(mxjit_problem *problem) {
    mx_expression graph;
    MX_TRY(parse(&graph, true, problem->expression));
    const mx_expression_node *root = &graph.nodes[graph.root];
    if (root->op == MX_OP_NUMBER)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the activation reads neither gate nor up");
    if (root->reads_up && !mx_is_gated(problem))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the activation reads up, but the problem has no gate, and so no up");
    /* Half of the weights would go unused, and with one matrix no shape shows the slip. */
    if (!root->reads_up && mx_is_gated(problem) && problem->op != MXJIT_MOE)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the activation never reads up; multiply by up, or set the gate to none");
    if (problem->swiglu_limit != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "only swigluoai takes swiglu_limit; an expression holds its own numbers");
    if (respell(problem, &graph) != MXJIT_OK)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "once the activation is in canonical form, %s",
                       mxjit_last_error());
    prefer_name(problem, &graph);
    return MXJIT_OK;
}

/* The field `expression` may hold a name, too. */
static mxjit_status resolve_text(mxjit_problem *problem) {
    if (problem->activation && problem->activation != MXJIT_ACTIVATION_EXPRESSION)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the problem has both the activation %s and an expression",
                       named[problem->activation].name);
    MX_TRY(check_length(problem->expression));
    if (is_word(problem->expression, ungated_relu2)) {
        if (problem->gate != MXJIT_GATE_FIRST && problem->gate != MXJIT_GATE_NONE)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has no gate", ungated_relu2);
        problem->gate = MXJIT_GATE_NONE;
        set_named(problem, MXJIT_ACTIVATION_RELU2);
        return MXJIT_OK;
    }
    MX_TRY(find_name(problem->op, problem->expression, &problem->activation));
    return problem->activation == MXJIT_ACTIVATION_EXPRESSION ? resolve_expression(problem)
                                                              : MXJIT_OK;
}

static mxjit_status resolve_limit(mxjit_problem *problem) {
    if (problem->activation != MXJIT_ACTIVATION_SWIGLU_OAI) {
        if (problem->swiglu_limit != 0)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT, "only swigluoai takes swiglu_limit");
        return MXJIT_OK;
    }
    if (!mx_is_gated(problem))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "swigluoai needs a gate");
    if (problem->swiglu_limit == 0)
        problem->swiglu_limit = 7;
    if (isnan(problem->swiglu_limit) || problem->swiglu_limit < 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "swiglu_limit is %g, but must be positive",
                       problem->swiglu_limit);
    return MXJIT_OK;
}

mxjit_status mx_activation_resolve(mxjit_problem *problem) {
    if ((unsigned)problem->activation > MXJIT_ACTIVATION_EXPRESSION)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%d names no activation", (int)problem->activation);
    if ((unsigned)problem->gate >= (unsigned)MX_COUNT(mx_gate_names))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%d names no place for a gate", (int)problem->gate);
    if (problem->expression[0] || problem->activation == MXJIT_ACTIVATION_EXPRESSION)
        MX_TRY(resolve_text(problem));
    if (problem->op == MXJIT_MOE && !problem->activation)
        problem->activation = MXJIT_ACTIVATION_SILU;
    if (problem->activation != MXJIT_ACTIVATION_EXPRESSION)
        set_named(problem, problem->activation);
    if (!problem->activation && problem->gate && problem->gate != MXJIT_GATE_NONE)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "a gate needs an activation");
    if (!problem->activation)
        problem->gate = MXJIT_GATE_FIRST; /* so that one problem has one name */
    return resolve_limit(problem);
}
