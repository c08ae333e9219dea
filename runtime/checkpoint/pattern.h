/* The patterns with which a config picks layers by name. */
#ifndef MX_RUNTIME_CHECKPOINT_PATTERN_H
#define MX_RUNTIME_CHECKPOINT_PATTERN_H

#include <stdbool.h>

#include "mxjit.h"

enum { MX_LAYER_NAME_BYTES = 256 }; /* of a layer or a tensor, with its zero */

typedef struct {
    const char *text; /* not owned */
    size_t literal;   /* how many bytes come before its first wildcard */
    bool children;
    void *expression; /* compiled by PCRE2 */
} mx_pattern;

/* `text` is a name, with the shell's wildcards if it likes, or "re:" and a Python expression that
 * must match the start of a name. With `children`, "a.b" also picks "a.b.c". */
mxjit_status mx_pattern_compile(const char *text, bool children, mx_pattern *pattern);
void mx_pattern_free(mx_pattern *pattern);

/* Fails if an expression takes too many steps. */
mxjit_status mx_pattern_match(const mx_pattern *pattern, const char *name, bool *matches);

#endif
