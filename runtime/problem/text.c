#include "runtime/problem/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/fields.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/problem.h"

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
    memcpy(least->expression, problem->expression, sizeof least->expression);
    for (const mxjit_field *field = mx_problem_fields; field->name; field++)
        mx_field_set(field, least, mx_field_get(field, problem));
    if (!resolves_to(least, problem))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the problem has a field that packs cannot name");
    for (const mxjit_field *field = mx_problem_fields; field->name; field++) {
        mxjit_problem without = *least;
        mx_field_set(field, &without, 0);
        if (mx_field_get(field, least) != 0 && resolves_to(&without, problem))
            *least = without;
    }
    return MXJIT_OK;
}

enum { NUMBER_BYTES = 32 };

static const char *spell_value(const mxjit_field *field, const mxjit_problem *problem,
                               char number[NUMBER_BYTES]) {
    double value = mx_field_get(field, problem);
    if (field->kind == MXJIT_FIELD_ACTIVATION)
        return mx_activation_text(problem);
    if (field->kind == MXJIT_FIELD_CHOICE)
        return field->choice((int)value);
    if (field->kind == MXJIT_FIELD_FLAG || isinf(value))
        return isinf(value) ? "math.huge" : "true";
    (void)snprintf(number, NUMBER_BYTES, field->kind == MXJIT_FIELD_FLOAT ? "%.9g" : "%.0f", value);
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
    for (const mxjit_field *field = mx_problem_fields; field->name; field++) {
        if (mx_field_get(field, problem) == 0)
            continue;
        char number[NUMBER_BYTES];
        bool is_text = field->kind == MXJIT_FIELD_CHOICE || field->kind == MXJIT_FIELD_ACTIVATION;
        const char *quote = is_text ? marks->quote : "";
        used += snprintf(text + used, (size_t)(bytes - used), "%s%s%s%s%s%s", before, field->name,
                         marks->equals, quote, spell_value(field, problem, number), quote);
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
