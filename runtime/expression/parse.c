/* Reading an expression, by recursive descent. Each step returns a node, or -1 after a mistake. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/c_locale.h"
#include "runtime/base/status.h"
#include "runtime/expression/expression.h"

/* Whole activations, with the numbers that a and b stand for unless others are given. */
static const struct {
    const char *name;
    const char *definition;
    int arguments;
    double usual[MX_MAX_ARITY];
} presets[] = {
    {"swigluoai",
     "min(gate, b) * sigmoid(a * min(gate, b)) * (clamp(up, -b, b) + 1)",
     2,
     {1.702, 7}},
    {"swigluoai_uninterleave", "swigluoai(a, b)", 2, {1.702, 7}},
    {"swiglu_clamp", "silu(min(gate, a)) * clamp(up, -a, a)", 1, {10}},
    {"swiglustep", "min(silu(gate), a) * clamp(up, -a, a)", 1, {7}},
    {"situ", "a * tanh(gate / a) * sigmoid(gate) * (b * tanh(up / b))", 2, {4, 25}},
};

typedef struct {
    mx_expression *e;
    const char *at;
    const int *arguments; /* of a definition; NULL in a user's text */
    int depth;
    const char *mistake; /* where the first one is */
    char reason[320];
} parser;

__attribute__((format(printf, 3, 4))) static int fail(parser *p, const char *where,
                                                      const char *format, ...) {
    if (p->mistake)
        return -1;
    p->mistake = where;
    va_list list;
    va_start(list, format);
    (void)vsnprintf(p->reason, sizeof p->reason, format, list);
    va_end(list);
    return -1;
}

static const char *skip_spaces(parser *p) {
    while (isspace((unsigned char)*p->at))
        p->at++;
    return p->at;
}

static bool accept(parser *p, const char *token) {
    bool found = strncmp(skip_spaces(p), token, strlen(token)) == 0;
    p->at += found ? strlen(token) : 0;
    return found;
}

static int expected(parser *p, const char *what) {
    unsigned char next = (unsigned char)*skip_spaces(p);
    if (!next)
        return fail(p, p->at, "expected %s, but the text ends", what);
    if (!isprint(next))
        return fail(p, p->at, "expected %s, and not a character that is not plain ASCII", what);
    return fail(p, p->at, "expected %s, and not '%c'", what, next);
}

/* Looks at a node that was just made for the text at `where`. */
static int checked(parser *p, const char *where, int node) {
    if (node < 0)
        return fail(p, where, "it has more than %d numbers and operations",
                    MX_MAX_EXPRESSION_NODES);
    double number = p->e->nodes[node].number;
    /* A swiglu_limit may be any f32. */
    if (number != 0 && !isnormal((float)number) && !p->arguments)
        return fail(p, where, "this gives %g, which is not a normal f32 number", number);
    return node;
}

static int apply(parser *p, const char *where, mx_operation op, int a, int b) {
    return checked(p, where, mx_expression_apply(p->e, op, (int[MX_MAX_ARITY]){a, b}));
}

static int parse_sum(parser *p);

static int expand(parser *p, const char *where, const char *definition, const int arguments[]) {
    parser inner = {.e = p->e, .at = definition, .arguments = arguments};
    int node = parse_sum(&inner);
    return node < 0 ? fail(p, where, "%s", inner.reason) : checked(p, where, node);
}

static bool parse_arguments(parser *p, const char *name, int count, int arguments[MX_MAX_ARITY]) {
    const char *opening = skip_spaces(p);
    if (!accept(p, "(")) {
        expected(p, "'(' after the name of a function");
        return false;
    }
    int given = 0;
    do {
        int node = parse_sum(p);
        if (node < 0)
            return false;
        if (given < MX_MAX_ARITY)
            arguments[given] = node;
        given++;
    } while (accept(p, ","));
    if (!accept(p, ")"))
        expected(p, "an operator, ',' or ')'");
    else if (given != count)
        fail(p, opening, "%s takes %d argument%s, not %d", name, count, count > 1 ? "s" : "",
             given);
    return !p->mistake;
}

static int parse_call(parser *p, const char *where, mx_operation op) {
    const mx_operation_traits *traits = &mx_operations[op];
    int operands[MX_MAX_ARITY] = {0};
    if (traits->operands && !parse_arguments(p, traits->name, traits->operands, operands))
        return -1;
    if (traits->definition && p->e->expands)
        return expand(p, where, traits->definition, operands);
    return checked(p, where, mx_expression_apply(p->e, op, operands));
}

static int parse_preset(parser *p, const char *where, int index) {
    const char *name = presets[index].name;
    int arguments[MX_MAX_ARITY] = {0};
    bool are_given = *skip_spaces(p) == '(';
    if (are_given && !parse_arguments(p, name, presets[index].arguments, arguments))
        return -1;
    for (int i = 0; i < presets[index].arguments; i++) {
        if (!are_given)
            arguments[i] = checked(p, where, mx_expression_number(p->e, presets[index].usual[i]));
        if (arguments[i] < 0 || p->e->nodes[arguments[i]].number <= 0)
            return fail(p, where, "the arguments of %s must be positive numbers", name);
    }
    return expand(p, where, presets[index].definition, arguments);
}

static bool is_name(const char *name, const char *word, size_t length) {
    return name && strlen(name) == length && strncasecmp(name, word, length) == 0;
}

static int unknown_name(parser *p, const char *word, int length) {
    char known[sizeof p->reason] = "pi";
    for (int i = 0; i < MX_OPERATION_COUNT + MX_COUNT(presets); i++) {
        const char *name =
            i < MX_OPERATION_COUNT ? mx_operations[i].name : presets[i - MX_OPERATION_COUNT].name;
        size_t used = strlen(known);
        if (name && isalpha((unsigned char)*name))
            (void)snprintf(known + used, sizeof known - used, " %s", name);
    }
    return fail(p, word, "'%.*s' is none of: %s", (int)mx_min(length, 32), word, known);
}

static int parse_name(parser *p) {
    const char *word = p->at;
    while (isalnum((unsigned char)*p->at) || *p->at == '_')
        p->at++;
    size_t length = (size_t)(p->at - word);
    if (p->arguments && length == 1)
        return p->arguments[*word - 'a'];
    if (is_name("pi", word, length))
        return checked(p, word, mx_expression_number(p->e, M_PI));
    for (int op = 0; op < MX_OPERATION_COUNT; op++)
        if (is_name(mx_operations[op].name, word, length))
            return parse_call(p, word, op);
    for (int i = 0; i < MX_COUNT(presets); i++)
        if (is_name(presets[i].name, word, length))
            return parse_preset(p, word, i);
    return unknown_name(p, word, (int)length);
}

static int parse_operand(parser *p) {
    const char *where = skip_spaces(p);
    if (isalpha((unsigned char)*where))
        return parse_name(p);
    if (isdigit((unsigned char)where[*where == '.'])) {
        char *end;
        errno = 0;
        double number = strtod(where, &end);
        p->at = end;
        if (errno && number == 0)
            return fail(p, where, "this number is too small");
        return checked(p, where, mx_expression_number(p->e, number));
    }
    if (!accept(p, "("))
        return expected(p, "a number, a name or '('");
    int node = parse_sum(p);
    return node < 0 || accept(p, ")") ? node : expected(p, "an operator or ')'");
}

static int parse_signed(parser *p);

static int parse_power(parser *p) {
    int base = parse_operand(p);
    const char *where = skip_spaces(p);
    if (base < 0 || !(accept(p, "^") || accept(p, "**")))
        return base;
    int exponent = parse_signed(p);
    if (exponent < 0)
        return -1;
    const mx_expression_node *nodes = p->e->nodes;
    double power = nodes[exponent].number;
    bool folds = nodes[base].op == MX_OP_NUMBER && nodes[exponent].op == MX_OP_NUMBER;
    if (!folds && !(power >= 1 && power <= MX_MAX_POWER && power == floor(power)))
        return fail(p, where, "an exponent must be a whole number from 1 to %d", MX_MAX_POWER);
    return apply(p, where, MX_OP_POWER, base, exponent);
}

/* All recursion passes through here. */
static int parse_signed(parser *p) {
    const char *where = skip_spaces(p);
    if (p->depth > MX_MAX_NESTING)
        return fail(p, where, "it nests more than %d deep", MX_MAX_NESTING);
    p->depth++;
    int node = accept(p, "-")   ? apply(p, where, MX_OP_NEGATE, parse_signed(p), 0)
               : accept(p, "+") ? parse_signed(p)
                                : parse_power(p);
    p->depth--;
    return node;
}

static int parse_chain(parser *p, int (*parse_term)(parser *), mx_operation one,
                       mx_operation other) {
    int node = parse_term(p);
    while (node >= 0) {
        const char *where = skip_spaces(p);
        mx_operation op = *where == *mx_operations[one].name ? one : other;
        if (!accept(p, mx_operations[op].name))
            break;
        node = apply(p, where, op, node, parse_term(p));
    }
    return node;
}

static int parse_product(parser *p) {
    return parse_chain(p, parse_signed, MX_OP_MULTIPLY, MX_OP_DIVIDE);
}

static int parse_sum(parser *p) {
    return parse_chain(p, parse_product, MX_OP_ADD, MX_OP_SUBTRACT);
}

mxjit_status mx_expression_parse(mx_expression *e, const char *text, const double arguments[2]) {
    int nodes[MX_MAX_ARITY] = {0};
    parser p = {.e = e, .at = text, .arguments = arguments ? nodes : NULL};
    locale_t host = mx_enter_c_locale();
    for (int i = 0; arguments && i < 2; i++)
        nodes[i] = checked(&p, text, mx_expression_number(e, arguments[i]));
    e->root = p.mistake ? -1 : parse_sum(&p);
    if (*skip_spaces(&p))
        expected(&p, "an operator");
    mx_leave_c_locale(host);
    if (!p.mistake)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the activation is wrong at position %d: %s",
                   (int)(p.mistake - text) + 1, p.reason);
}
