#include "runtime/checkpoint/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <fnmatch.h>
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/status.h"

/* An expression can backtrack for exponential time. Real ones take a few thousand steps. */
enum { MAX_STEPS = 200000 };

mxjit_status mx_pattern_compile(const char *text, bool children, mx_pattern *pattern) {
    *pattern = (mx_pattern){.text = text, .literal = strcspn(text, "*?[\\"), .children = children};
    if (strncmp(text, "re:", 3) != 0)
        return MXJIT_OK;
    int error;
    PCRE2_SIZE place;
    pattern->expression = pcre2_compile((PCRE2_SPTR)text + 3, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                        &error, &place, NULL);
    /* Python reads {,n} as a repeat, and PCRE2 before 10.43 as plain text. */
    if (pattern->expression && !strstr(text, "{,"))
        return MXJIT_OK;
    PCRE2_UCHAR reason[128] = "write {,n} as {0,n}";
    if (!pattern->expression)
        pcre2_get_error_message(error, reason, sizeof reason);
    mx_pattern_free(pattern);
    return MX_FAIL(MXJIT_UNSUPPORTED, "cannot read the pattern '%.200s': %s", text, reason);
}

void mx_pattern_free(mx_pattern *pattern) {
    pcre2_code_free(pattern->expression);
    pattern->expression = NULL;
}

static mxjit_status match_expression(const mx_pattern *pattern, const char *name, bool *matches) {
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int result = PCRE2_ERROR_NOMEMORY;
    if (data && limits) {
        pcre2_set_match_limit(limits, MAX_STEPS);
        result = pcre2_match(pattern->expression, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0,
                             data, limits);
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(data);
    *matches = result >= 0;
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH)
        return MXJIT_OK;
    if (result == PCRE2_ERROR_NOMEMORY)
        return MX_OUT_OF_MEMORY();
    return MX_FAIL(MXJIT_BAD_FILE, "the pattern '%.200s' takes over %d steps to match '%s'",
                   pattern->text, MAX_STEPS, name);
}

mxjit_status mx_pattern_match(const mx_pattern *pattern, const char *name, bool *matches) {
    if (pattern->expression)
        return match_expression(pattern, name, matches);
    *matches = false;
    if (strncmp(pattern->text, name, pattern->literal) != 0)
        return MXJIT_OK;
    char stem[MX_LAYER_NAME_BYTES];
    (void)snprintf(stem, sizeof stem, "%s", name);
    for (char *end = stem + strlen(stem); end && !*matches;
         end = pattern->children ? strrchr(stem, '.') : NULL) {
        *end = 0;
        *matches = fnmatch(pattern->text, stem, 0) == 0;
    }
    return MXJIT_OK;
}
