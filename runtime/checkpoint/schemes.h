/* What a quantization config says of each layer, as an ordered list of rules. */
#ifndef MX_RUNTIME_CHECKPOINT_SCHEMES_H
#define MX_RUNTIME_CHECKPOINT_SCHEMES_H

#include "runtime/checkpoint/json_file.h"
#include "runtime/checkpoint/pattern.h"

/* A setting that we cannot honour. */
typedef struct {
    const char *key;   /* NULL if there is none */
    const char *value; /* as JSON */
    bool other_format; /* it names a format that is plainly not block-scaled, such as int4 */
} mx_setting;

/* How one operand is quantized. */
typedef struct {
    mxjit_type format; /* MXJIT_NONE if it is not, or if a setting is refused */
    int32_t block;
    mxjit_scale_rule scale_rule;
    mx_setting refused;
    /* FP8 with one scale for each tile is MXFP8, if the scales are powers of two. */
    int32_t tile_rows, tile_columns;
    bool needs_proof; /* the config does not say that they are */
} mx_quantizer;

typedef struct {
    mx_quantizer weights;
    mx_quantizer acts;
} mx_scheme;

typedef struct {
    mx_pattern pattern;
    mx_scheme scheme;
    bool implied; /* by the method, and not written in the config */
} mx_rule;

/* A tool that writes checkpoints. The strings after its name end the names of tensors. */
typedef struct {
    const char *names; /* values of quant_method */
    const char *global_scale;
    const char *x_global_scale;
    bool divisors;    /* the two are reciprocals of our multipliers */
    bool says_packed; /* codes of fewer than 8 bits are "weight_packed" */
    bool splits_gate; /* stores an interleaved gate and up as two matrices */
    bool children;    /* the pattern "a.b" also picks "a.b.c" */
    bool tails;       /* the name "b.c" also picks "a.b.c" */
} mx_method;

/* Points into the config, which must outlive it. The first rule that matches a name decides. */
typedef struct {
    const mx_method *method; /* NULL if the model is not quantized */
    mx_rule *rules;
    size_t count;
    size_t capacity;
    json_object *by_name; /* the index of the first rule for each plain name */
    size_t *wild;         /* the indices of the other rules */
    size_t wild_count;
    bool tells_experts_apart;

    mx_setting unknown;   /* of the whole config */
    const char *rotation; /* the key that asks for rotations at run time, or NULL */
    bool swaps_nibbles;   /* the first of two FP4 codes is the high one */
    bool spares_routers;  /* and the output layer, though no rule says so */
    mx_scheme sole;       /* of quantized tensors that no rule names, if the config has but one */
} mx_schemes;

/* `model` is the whole config, and `config` its quantization config or NULL. Free the result
 * whether or not this succeeds. */
mxjit_status mx_schemes_read(const json_object *model, json_object *config, mx_schemes *schemes);
void mx_schemes_free(mx_schemes *schemes);

mxjit_status mx_schemes_add(mx_schemes *schemes, const char *pattern, mx_scheme scheme);

/* Gives NULL if no rule matches. */
mxjit_status mx_rule_of(const mx_schemes *schemes, const char *name, const mx_rule **rule);

/* Whether some pattern holds the text. */
bool mx_schemes_mention(const mx_schemes *schemes, const char *text);

#endif
