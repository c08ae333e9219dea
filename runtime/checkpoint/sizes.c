#include "runtime/checkpoint/sizes.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/families.h"

enum { MAX_SIZE = (1 << 30) - 1, KEY_BYTES = 128 };

/* ---- Keys ---- */

static json_object *follow(const json_object *object, const char *path) {
    char key[KEY_BYTES];
    int length = (int)strcspn(path, ".");
    (void)snprintf(key, sizeof key, "%.*s", length, path);
    json_object *member = mx_json_get(object, key);
    return path[length] ? follow(member, path + length + 1) : member;
}

static json_object *look_up(const mx_sizes *sizes, const char *key) {
    bool only_own = *key == '^';
    MX_JSON_EACH(entry, mx_json_get(sizes->config, "per_layer_config")) {
        if (strtol(entry->k, NULL, 10) == sizes->layer && follow(entry->v, key + only_own))
            return follow(entry->v, key + only_own);
    }
    return only_own ? NULL : follow(sizes->config, key);
}

/* Step writes its list as the string "3,4,5". */
static bool holds(json_object *list, int64_t wanted) {
    for (size_t i = 0; i < mx_json_length(list); i++)
        if (mx_json_number(mx_json_at(list, i)) == (double)wanted)
            return true;
    const char *at = mx_json_string(list);
    for (char *end; *(at += strcspn(at, "0123456789")); at = end)
        if (strtol(at, &end, 10) == wanted)
            return true;
    return false;
}

static bool is_among(json_object *value, const char *words) {
    char number[32];
    (void)snprintf(number, sizeof number, "%g", mx_json_number(value));
    const char *word = *mx_json_string(value) ? mx_json_string(value) : number;
    return mx_is_among(word, strlen(word), words);
}

static double as_number(const json_object *value) {
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    double number = mx_json_number(value);
    return isnan(number) && json_object_is_type(value, json_type_object) ? 1 : number;
}

/* Leaves `value` as it is if the config lacks the key. */
static mxjit_status read_key(const mx_sizes *sizes, char *key, int64_t *value) {
    char *argument = key + strcspn(key, "=@#"), test = *argument;
    *argument++ = 0;
    json_object *found = look_up(sizes, key);
    const char *letters = mx_json_string(found);
    size_t layer = (size_t)sizes->layer;
    if (found && test == '#') {
        *value = (int64_t)(mx_json_length(found) + strlen(letters));
    } else if (found && test == '@') {
        MX_TRY(mx_evaluate(sizes, argument, value));
        *value = holds(found, *value);
    } else if (test == '=' && layer < strlen(letters)) {
        *value = mx_is_among(letters + layer, 1, argument);
    } else {
        if (json_object_is_type(found, json_type_array))
            found = mx_json_at(found, layer);
        double number = test == '=' ? is_among(found, argument) : as_number(found);
        if (found && !(number >= 0 && number <= MAX_SIZE && number == (double)(int64_t)number))
            return MX_FAIL(MXJIT_BAD_FILE, "the config's '%s' must be a whole number from 0 to %d",
                           key, MAX_SIZE);
        *value = found ? (int64_t)number : *value;
    }
    return MXJIT_OK;
}

/* ---- Sizes ---- */

static const mx_size *size_in(const mx_size *table, const char *name, size_t length) {
    for (; table && table->name; table++)
        if (mx_is_among(name, length, table->name))
            return table;
    return NULL;
}

static const mx_size *size_named(const mx_sizes *sizes, const char *name, size_t length) {
    return size_in(sizes->own, name, length) ?: size_in(mx_usual_sizes, name, length);
}

static mxjit_status read_size(const mx_sizes *sizes, const mx_size *size, int64_t *value) {
    *value = -1;
    for (const char *at = size->keys; *at && *value < 0; at += strspn(at, " ")) {
        char key[KEY_BYTES];
        int length = (int)strcspn(at, " ");
        (void)snprintf(key, sizeof key, "%.*s", length, at);
        MX_TRY(read_key(sizes, key, value));
        at += length;
    }
    if (*value >= 0)
        return MXJIT_OK;
    if (size->otherwise)
        return mx_evaluate(sizes, size->otherwise, value);
    return MX_FAIL(MXJIT_UNSUPPORTED, "'%.*s' is missing from the config",
                   (int)strcspn(size->keys, " =@#"), size->keys);
}

/* ---- Formulas ---- */

static size_t factor_length(const char *factor) {
    return strcspn(factor, "+-*/%<");
}

static mxjit_status read_factor(const mx_sizes *sizes, const char *factor, int64_t *value) {
    size_t length = factor_length(factor);
    if (*factor == '!') {
        MX_TRY(read_factor(sizes, factor + 1, value));
        *value = !*value;
    } else if (isdigit((unsigned char)*factor)) {
        *value = strtol(factor, NULL, 10);
    } else if (mx_is_among(factor, length, "layer")) {
        *value = sizes->layer;
    } else {
        const mx_size *size = size_named(sizes, factor, length);
        return size ? read_size(sizes, size, value)
                    : MX_FAIL(MXJIT_INVALID_ARGUMENT, "no size is named '%s'", factor);
    }
    return MXJIT_OK;
}

/* What zero multiplies is not read, so a condition can guard keys that may be missing. */
static mxjit_status read_term(const mx_sizes *sizes, const char *term, int64_t *value) {
    MX_TRY(read_factor(sizes, term, value));
    for (const char *at = term + factor_length(term); *at && !strchr("+-", *at);
         at += 1 + factor_length(at + 1)) {
        int64_t factor = 0;
        if (*value != 0 || *at == '<')
            MX_TRY(read_factor(sizes, at + 1, &factor));
        if (*at == '*' || *at == '<')
            *value = *at == '*' ? *value * factor : *value < factor;
        else if (factor != 0)
            *value = *at == '/' ? *value / factor : *value % factor;
        else
            *value = 0;
        if (*value > MAX_SIZE)
            return MX_FAIL(MXJIT_UNSUPPORTED, "by the config, %s is over %d", term, MAX_SIZE);
    }
    return MXJIT_OK;
}

mxjit_status mx_evaluate(const mx_sizes *sizes, const char *formula, int64_t *value) {
    MX_TRY(read_term(sizes, formula, value));
    for (const char *at = formula; (at = strpbrk(at, "+-")); at++) {
        int64_t term;
        MX_TRY(read_term(sizes, at + 1, &term));
        *value = mx_min(mx_max(*at == '+' ? *value + term : *value - term, 0), MAX_SIZE);
    }
    return MXJIT_OK;
}

mxjit_status mx_evaluate_terms(const mx_sizes *sizes, const char *formula,
                               mx_term terms[MX_MAX_TERMS], int *count) {
    *count = 0;
    for (const char *at = formula; at && *count < MX_MAX_TERMS; at = strchr(at, '+')) {
        at += *at == '+';
        mx_term *term = &terms[(*count)++];
        size_t first = factor_length(at);
        const mx_size *unit = size_named(sizes, at, first);
        *term = (mx_term){.repeats = unit && unit->repeats};
        if (at[first] == '*')
            MX_TRY(read_factor(sizes, at, &term->units));
        mxjit_status status = read_term(sizes, at, &term->extent);
        if (status == MXJIT_UNSUPPORTED && !strchr(formula, '+'))
            term->extent = 0;
        else
            MX_TRY(status);
    }
    return MXJIT_OK;
}
