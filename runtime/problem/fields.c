#include "runtime/problem/fields.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/formats.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/problem.h"

#define NAMED_BY(function, names)                                                                  \
    static const char *function(int value) {                                                       \
        return value < MX_COUNT(names) ? (names)[value] : NULL;                                    \
    }

NAMED_BY(global_scale_name, mx_global_scale_names)
NAMED_BY(scale_rule_name, mx_scale_rule_names)
NAMED_BY(activation_name, mx_activation_names)
NAMED_BY(gate_name, mx_gate_names)
NAMED_BY(rounding_name, mx_rounding_names)

static const char *type_name(int value) {
    return mxjit_type_name((mxjit_type)value);
}

#define AT(field, kind_) .name = #field, .kind = (kind_), .offset = offsetof(mxjit_problem, field)
#define CHOICE(field, names) {AT(field, MX_FIELD_CHOICE), .choice = (names)}
#define FLAG(name, bit) {name, MX_FIELD_FLAG, offsetof(mxjit_problem, flags), .flag = (bit)}
#define QUANTIZE_FLAG(name, bit)                                                                   \
    {name, MX_FIELD_FLAG, offsetof(mxjit_problem, quantize_flags), .flag = (bit)}

/* A row may be added anywhere, but none may be renamed or moved. */
const mx_problem_field mx_problem_fields[] = {
    CHOICE(weights, type_name),
    {AT(block, MX_FIELD_INT32)},
    CHOICE(x, type_name),
    CHOICE(y, type_name),
    CHOICE(bias, type_name),
    CHOICE(global_scale, global_scale_name),
    {AT(n, MX_FIELD_INT64)},
    {AT(k, MX_FIELD_INT64)},
    CHOICE(acts, type_name),
    {AT(acts_block, MX_FIELD_INT32)},
    CHOICE(scale_rule, scale_rule_name),
    {AT(groups, MX_FIELD_INT32)},
    {AT(top_k, MX_FIELD_INT32)},
    CHOICE(activation, activation_name),
    CHOICE(gate, gate_name),
    {AT(swiglu_limit, MX_FIELD_FLOAT)},
    FLAG("unaligned", MXJIT_PROBLEM_UNALIGNED),
    FLAG("batch_invariant", MXJIT_PROBLEM_BATCH_INVARIANT),
    FLAG("fp8", MXJIT_PROBLEM_FP8),
    FLAG("y_scale", MXJIT_PROBLEM_Y_SCALE),
    FLAG("weight_on_input", MXJIT_PROBLEM_WEIGHT_ON_INPUT),
    FLAG("accumulate", MXJIT_PROBLEM_ACCUMULATE),
    CHOICE(rounding, rounding_name),
    QUANTIZE_FLAG("columnwise", MXJIT_QUANTIZE_COLUMNWISE),
    QUANTIZE_FLAG("hadamard", MXJIT_QUANTIZE_HADAMARD),
    QUANTIZE_FLAG("plain_zeros", MXJIT_QUANTIZE_PLAIN_ZEROS),
    QUANTIZE_FLAG("as_acts", MXJIT_QUANTIZE_AS_ACTS),
    {AT(min_m, MX_FIELD_INT64)},
    {AT(max_m, MX_FIELD_INT64)},
    {0},
};

double mx_field_get(const mx_problem_field *field, const mxjit_problem *problem) {
    const void *at = (const char *)problem + field->offset;
    switch (field->kind) {
    case MX_FIELD_INT64: return (double)*(const int64_t *)at;
    case MX_FIELD_FLOAT: return *(const float *)at;
    case MX_FIELD_FLAG: return (*(const uint32_t *)at & field->flag) != 0;
    default: return *(const int32_t *)at;
    }
}

void mx_field_set(const mx_problem_field *field, mxjit_problem *problem, double value) {
    void *at = (char *)problem + field->offset;
    uint32_t *flags = at;
    switch (field->kind) {
    case MX_FIELD_INT64: *(int64_t *)at = (int64_t)value; break;
    case MX_FIELD_FLOAT: *(float *)at = (float)value; break;
    case MX_FIELD_FLAG: *flags = value != 0 ? *flags | field->flag : *flags & ~field->flag; break;
    default: *(int32_t *)at = (int32_t)value;
    }
}

uint32_t mx_known_flags(size_t offset) {
    uint32_t known = 0;
    for (const mx_problem_field *field = mx_problem_fields; field->name; field++)
        known |= field->offset == offset ? field->flag : 0;
    return known;
}

/* Leaves the last error alone, since a problem may be spelt out on the way to reporting one. */
static bool resolves_to(const mxjit_problem *given, const mxjit_problem *wanted) {
    mxjit_problem resolved;
    char last_error[MX_MESSAGE_BYTES];
    (void)snprintf(last_error, sizeof last_error, "%s", mxjit_last_error());
    if (mx_problem_resolve(given, &resolved) != MXJIT_OK) {
        mx_set_error("%s", last_error);
        return false;
    }
    resolved.size = wanted->size;
    return memcmp((const char *)&resolved, (const char *)wanted, sizeof resolved) == 0;
}

/* Copies what the table knows, so that a field without a row cannot go unnoticed. */
static mxjit_status leave_out_defaults(const mxjit_problem *problem, mxjit_problem *least) {
    *least = (mxjit_problem){.size = sizeof *least, .op = problem->op};
    for (const mx_problem_field *field = mx_problem_fields; field->name; field++)
        mx_field_set(field, least, mx_field_get(field, problem));
    if (!resolves_to(least, problem))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the problem has a field that packs cannot name");
    for (const mx_problem_field *field = mx_problem_fields; field->name; field++) {
        mxjit_problem without = *least;
        mx_field_set(field, &without, 0);
        if (mx_field_get(field, least) != 0 && resolves_to(&without, problem))
            *least = without;
    }
    return MXJIT_OK;
}

enum { NUMBER_BYTES = 32 };

static const char *spell_value(const mx_problem_field *field, double value,
                               char number[NUMBER_BYTES]) {
    if (field->kind == MX_FIELD_CHOICE)
        return field->choice((int)value);
    if (field->kind == MX_FIELD_FLAG || isinf(value))
        return isinf(value) ? "math.huge" : "true";
    (void)snprintf(number, NUMBER_BYTES, field->kind == MX_FIELD_FLOAT ? "%.9g" : "%.0f", value);
    char *comma = strchr(number, ','); /* the host's locale must not show */
    if (comma)
        *comma = '.';
    return number;
}

typedef struct {
    const char *opening, *between, *equals, *quote, *closing;
} punctuation;

static const punctuation as_description = {" ", " ", "=", "", ""};
static const punctuation as_lua = {" { ", ", ", " = ", "\"", " }"};

static void spell(const mxjit_problem *problem, const punctuation *marks, char *text, int bytes) {
    int used = snprintf(text, (size_t)bytes, "%s", mx_traits_of(problem->op)->name);
    const char *before = marks->opening;
    for (const mx_problem_field *field = mx_problem_fields; field->name; field++) {
        double value = mx_field_get(field, problem);
        if (value == 0)
            continue;
        char number[NUMBER_BYTES];
        const char *quote = field->kind == MX_FIELD_CHOICE ? marks->quote : "";
        used += snprintf(text + used, (size_t)(bytes - used), "%s%s%s%s%s%s", before, field->name,
                         marks->equals, quote, spell_value(field, value, number), quote);
        used = (int)mx_min(used, bytes - 1);
        before = marks->between;
    }
    (void)snprintf(text + used, (size_t)(bytes - used), "%s", marks->closing);
}

void mx_problem_describe(const mxjit_problem *problem, char text[MX_PROBLEM_TEXT_BYTES]) {
    mxjit_problem any_m = *problem;
    any_m.min_m = any_m.max_m = 0;
    spell(&any_m, &as_description, text, MX_PROBLEM_TEXT_BYTES);
}

mxjit_status mx_problem_line(const mxjit_problem *problem, char line[MX_PROBLEM_LINE_BYTES]) {
    mxjit_problem least;
    MX_TRY(leave_out_defaults(problem, &least));
    spell(&least, &as_lua, line, MX_PROBLEM_LINE_BYTES);
    return MXJIT_OK;
}

mxjit_status mx_problem_identity(const mxjit_problem *problem, char line[MX_PROBLEM_LINE_BYTES]) {
    mxjit_problem least;
    MX_TRY(leave_out_defaults(problem, &least));
    least.min_m = least.max_m = 0;
    spell(&least, &as_lua, line, MX_PROBLEM_LINE_BYTES);
    return MXJIT_OK;
}
