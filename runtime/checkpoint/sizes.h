/* A model's sizes, by names of our own, and formulas over them.
 *
 * A formula joins terms with + and -, and never goes below zero. A term joins factors with
 * * / % and <, from left to right. A factor is a number or a size's name, with ! before it for
 * "not". As a condition, a formula holds unless it is zero. `layer` is the index of the decoder
 * layer.
 *
 * A size has keys, of which the first that the config has counts. A dot in a key leads into an
 * object. `per_layer_config` prevails, and from a list the layer takes its own element.
 *     key       the number, or 1 for true or an object
 *     key=a|b   1 if the value is a or b; a string stands for a list of its letters
 *     key@F     1 if the list holds the value of the formula F
 *     key#      the length of the list
 *     ^key      only in `per_layer_config` */
#ifndef MX_RUNTIME_CHECKPOINT_SIZES_H
#define MX_RUNTIME_CHECKPOINT_SIZES_H

#include "runtime/checkpoint/json_file.h"

enum { MX_MAX_DEPTH = 1024, MX_MAX_TERMS = 5 };

typedef struct {
    const char *name;
    const char *keys;      /* separated by spaces */
    const char *otherwise; /* a formula; NULL if the config must have one of the keys */
    bool repeats;          /* heads that neighbouring ranks both hold, if ranks outnumber them */
} mx_size;

/* One decoder layer of a model. */
typedef struct {
    const json_object *config; /* of the language model */
    const mx_size *own;        /* its family's, which prevail; NULL, or ends with a NULL name */
    int64_t layer;             /* MX_MAX_DEPTH for a layer that the config's lists do not cover */
} mx_sizes;

/* MXJIT_UNSUPPORTED if a key is missing, and MXJIT_BAD_FILE if its value is no size. */
mxjit_status mx_evaluate(const mx_sizes *sizes, const char *formula, int64_t *value);

/* A term such as "heads*head" is an extent in `units` pieces that ranks must not cut. */
typedef struct {
    int64_t extent; /* 0 if the config does not give all its factors */
    int64_t units;  /* the first factor; 0 if that is the only one */
    bool repeats;
} mx_term;

/* The terms of a sum of products. */
mxjit_status mx_evaluate_terms(const mx_sizes *sizes, const char *formula,
                               mx_term terms[MX_MAX_TERMS], int *count);

#endif
