/* A config may name tens of thousands of layers one by one, so plain names are hashed. */
#include "runtime/checkpoint/schemes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/status.h"

static mxjit_status make_room(mx_schemes *schemes) {
    if (schemes->count < schemes->capacity)
        return MXJIT_OK;
    size_t capacity = 2 * schemes->capacity + 8;
    mx_rule *rules = realloc(schemes->rules, capacity * sizeof *rules);
    schemes->rules = rules ?: schemes->rules;
    size_t *wild = realloc(schemes->wild, capacity * sizeof *wild);
    schemes->wild = wild ?: schemes->wild;
    schemes->by_name = schemes->by_name ?: json_object_new_object();
    if (!rules || !wild || !schemes->by_name)
        return MX_OUT_OF_MEMORY();
    schemes->capacity = capacity;
    return MXJIT_OK;
}

mxjit_status mx_schemes_add(mx_schemes *schemes, const char *pattern, mx_scheme scheme) {
    MX_TRY(make_room(schemes));
    mx_rule *rule = &schemes->rules[schemes->count];
    *rule = (mx_rule){.scheme = scheme};
    MX_TRY(
        mx_pattern_compile(pattern, schemes->method && schemes->method->children, &rule->pattern));
    size_t index = schemes->count++;
    const char *experts = strstr(pattern, "experts");
    schemes->tells_experts_apart |= experts && strpbrk(experts, "0123456789");
    if (rule->pattern.expression || pattern[rule->pattern.literal])
        schemes->wild[schemes->wild_count++] = index;
    else if (!mx_json_get(schemes->by_name, pattern))
        return mx_json_put(schemes->by_name, pattern, index);
    return MXJIT_OK;
}

void mx_schemes_free(mx_schemes *schemes) {
    for (size_t i = 0; i < schemes->count; i++)
        mx_pattern_free(&schemes->rules[i].pattern);
    free(schemes->rules);
    free(schemes->wild);
    json_object_put(schemes->by_name);
}

static size_t earlier(const mx_schemes *schemes, const char *name, size_t index) {
    const json_object *found = mx_json_get(schemes->by_name, name);
    size_t own = found ? (size_t)json_object_get_int64(found) : index;
    return own < index ? own : index;
}

static size_t first_by_name(const mx_schemes *schemes, const char *name) {
    const mx_method *method = schemes->method;
    size_t first = earlier(schemes, name, schemes->count);
    for (const char *dot = name; method && (dot = strchr(dot, '.')); dot++) {
        char parent[MX_LAYER_NAME_BYTES];
        (void)snprintf(parent, sizeof parent, "%.*s", (int)(dot - name), name);
        first = method->children ? earlier(schemes, parent, first) : first;
        first = method->tails ? earlier(schemes, dot + 1, first) : first;
    }
    return first;
}

mxjit_status mx_rule_of(const mx_schemes *schemes, const char *name, const mx_rule **rule) {
    size_t first = first_by_name(schemes, name);
    for (size_t i = 0; i < schemes->wild_count && schemes->wild[i] < first; i++) {
        bool matches;
        MX_TRY(mx_pattern_match(&schemes->rules[schemes->wild[i]].pattern, name, &matches));
        first = matches ? schemes->wild[i] : first;
    }
    *rule = first < schemes->count ? &schemes->rules[first] : NULL;
    return MXJIT_OK;
}

bool mx_schemes_mention(const mx_schemes *schemes, const char *text) {
    for (size_t i = 0; i < schemes->count; i++) {
        char plain[MX_LAYER_NAME_BYTES], *end = plain; /* without an expression's escapes */
        for (const char *at = schemes->rules[i].pattern.text; *at && end < plain + sizeof plain - 1;
             at++)
            if (*at != '\\')
                *end++ = *at;
        *end = 0;
        if (strstr(plain, text))
            return true;
    }
    return false;
}
