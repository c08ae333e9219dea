/* Python's expressions are respelt for the C library's matcher. It has no lookahead, with which
 * configs say "all but", so an expression is cut into a chain at each of those. */
#include "runtime/checkpoint/pattern.h"

#include <ctype.h>
#include <fnmatch.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/status.h"

/* The matcher's work grows with the product of the counts in {m,n}, and can double with each group
 * that repeats. */
enum { MAX_LENGTH = 2048, MAX_GROWTH = 1000, MAX_LOOKAHEADS = 3 };

struct mx_expression {
    regex_t regex;
    enum { CONSUMES, MUST_FOLLOW, MUST_NOT_FOLLOW } role;
    mx_expression *next;
};

typedef struct {
    const char *from;
    char *to;
    long growth;
    bool alternatives; /* met a | outside all groups */
    char posix[6 * MAX_LENGTH];
} speller;

static bool take(speller *s, const char *prefix) {
    bool found = strncmp(s->from, prefix, strlen(prefix)) == 0;
    s->from += found ? strlen(prefix) : 0;
    return found;
}

static void put(speller *s, const char *text) {
    s->to = stpcpy(s->to, text);
}

static bool spell_set(speller *s) {
    put(s, take(s, "^") ? "[^" : "[");
    bool dash = false; /* a literal one must come last */
    while (!take(s, "]")) {
        if (take(s, "\\d"))
            put(s, "0-9");
        else if (take(s, "\\w"))
            put(s, "A-Za-z0-9_");
        else if (take(s, "\\-"))
            dash = true;
        else if (take(s, "\\."))
            put(s, ".");
        else if (strchr("\\[", *s->from)) /* the end, too */
            return false;
        else
            *s->to++ = *s->from++;
    }
    put(s, dash ? "-]" : "]");
    return true;
}

static bool spell_escape(speller *s) {
    if (take(s, "d"))
        put(s, "[0-9]");
    else if (take(s, "D"))
        put(s, "[^0-9]");
    else if (*s->from && strchr("wWsSb.^$*+?()[{|\\", *s->from))
        put(s, (char[]){'\\', *s->from++, 0});
    else if (ispunct((unsigned char)*s->from))
        *s->to++ = *s->from++;
    else
        return false;
    return true;
}

static bool spell_repeat(speller *s) {
    size_t length = *s->from == '{' ? strspn(s->from + 1, "0123456789,") + 2 : 1;
    if (*s->from == '{' && (length > 7 || s->from[length - 1] != '}'))
        return false;
    if (*s->from == '{') {
        const char *comma = memchr(s->from, ',', length);
        long least = strtol(s->from + 1, NULL, 10), most = comma ? strtol(comma + 1, NULL, 10) : 0;
        s->growth *= 1 + (most > least ? most : least);
    } else if (s->to[-1] == ')' && *s->from != '?') {
        s->growth *= 2;
    }
    s->to = mempcpy(s->to, s->from, length);
    s->from += length;
    take(s, "?"); /* laziness does not change whether there is a match */
    return s->growth <= MAX_GROWTH && !(*s->from && strchr("*+?{", *s->from));
}

/* Stops at the end, at a lookahead, or at a parenthesis that it did not open. */
static bool spell(speller *s) {
    bool sound = true;
    for (int depth = 0; sound && *s->from;) {
        bool lookahead = !strncmp(s->from, "(?!", 3) || !strncmp(s->from, "(?=", 3);
        if (lookahead || (*s->from == ')' && depth == 0))
            return depth == 0;
        if (take(s, "(?:") || take(s, "(")) {
            put(s, "(");
            depth++;
            sound = *s->from != '?';
        } else if (take(s, "[")) {
            sound = spell_set(s);
        } else if (take(s, "\\")) {
            sound = spell_escape(s);
        } else if (strchr("*+?{", *s->from)) {
            sound = spell_repeat(s);
        } else {
            depth -= *s->from == ')';
            s->alternatives |= *s->from == '|' && depth == 0;
            *s->to++ = *s->from++;
        }
    }
    return sound;
}

/* Compiles the next link of the chain. One that a lookahead follows must match all of its span. */
static bool compile_link(speller *s, int lookaheads, mx_expression *link) {
    link->role = take(s, "(?!") ? MUST_NOT_FOLLOW : take(s, "(?=") ? MUST_FOLLOW : CONSUMES;
    s->to = stpcpy(s->posix, "^(");
    s->alternatives = false;
    if (!spell(s))
        return false;
    if (link->role != CONSUMES && (!take(s, ")") || lookaheads == MAX_LOOKAHEADS))
        return false;
    /* A chain cannot express alternatives of which only one has the lookahead. */
    if (link->role == CONSUMES &&
        (*s->from == ')' || (s->alternatives && (lookaheads || *s->from))))
        return false;
    put(s, link->role == CONSUMES && *s->from ? ")$" : ")");
    return regcomp(&link->regex, s->posix, REG_EXTENDED | REG_NOSUB) == 0;
}

static mxjit_status compile_chain(const char *source, mx_pattern *pattern) {
    speller s = {.from = source, .growth = 1};
    mx_expression **end = &pattern->expression;
    int lookaheads = 0;
    do {
        mx_expression *link = calloc(1, sizeof *link);
        if (!link)
            return MX_OUT_OF_MEMORY();
        if (strlen(source) > MAX_LENGTH || !compile_link(&s, lookaheads, link)) {
            free(link);
            return MX_FAIL(MXJIT_UNSUPPORTED,
                           "the pattern '%.200s' is malformed, or beyond the expressions that "
                           "mxjit reads",
                           pattern->text);
        }
        lookaheads += link->role != CONSUMES;
        *end = link;
        end = &link->next;
    } while (*s.from);
    return MXJIT_OK;
}

mxjit_status mx_pattern_compile(const char *text, bool children, mx_pattern *pattern) {
    *pattern = (mx_pattern){.text = text, .wild = strpbrk(text, "*?[") != 0, .children = children};
    mxjit_status status = strncmp(text, "re:", 3) ? MXJIT_OK : compile_chain(text + 3, pattern);
    if (status != MXJIT_OK)
        mx_pattern_free(pattern);
    return status;
}

void mx_pattern_free(mx_pattern *pattern) {
    while (pattern->expression) {
        mx_expression *link = pattern->expression;
        pattern->expression = link->next;
        regfree(&link->regex);
        free(link);
    }
}

static bool chain_matches(const mx_expression *link, const char *rest) {
    if (!link)
        return true;
    if (link->role != CONSUMES || !link->next)
        return (regexec(&link->regex, rest, 0, NULL, 0) == 0) != (link->role == MUST_NOT_FOLLOW) &&
               chain_matches(link->next, rest);
    for (regoff_t length = 0; length <= (regoff_t)strlen(rest); length++)
        if (regexec(&link->regex, rest, 0, &(regmatch_t){0, length}, REG_STARTEND) == 0 &&
            chain_matches(link->next, rest + length))
            return true;
    return false;
}

bool mx_pattern_matches(const mx_pattern *pattern, const char *name) {
    if (pattern->expression)
        return chain_matches(pattern->expression, name);
    if ((pattern->wild ? fnmatch(pattern->text, name, 0) : strcmp(pattern->text, name)) == 0)
        return true;
    const char *dot = pattern->children ? strrchr(name, '.') : NULL;
    if (!dot)
        return false;
    char parent[MX_LAYER_NAME_BYTES];
    (void)snprintf(parent, sizeof parent, "%.*s", (int)(dot - name), name);
    return mx_pattern_matches(pattern, parent);
}
