/* What a quantization config says of each layer, as an ordered list of rules. */
#ifndef MX_RUNTIME_CHECKPOINT_SCHEMES_H
#define MX_RUNTIME_CHECKPOINT_SCHEMES_H

#include "runtime/checkpoint/json_file.h"
#include "runtime/checkpoint/pattern.h"

/* How one operand is quantized. */
typedef struct {
    mxjit_type format; /* MXJIT_NONE if it is not, or if `foreign` is set */
    int32_t block;
    mxjit_scale_rule scale_rule;
    const char *foreign; /* the key of a setting that we cannot honour, */
    const json_t *value; /* and its value */
} mx_quantizer;

typedef struct {
    mx_quantizer weights;
    mx_quantizer acts;
} mx_scheme;

typedef struct {
    mx_pattern pattern;
    mx_scheme scheme;
} mx_rule;

/* A tool that writes checkpoints. The strings after its name end the names of tensors. */
typedef struct {
    const char *name;
    const char *global_scale;
    const char *x_global_scale;
    bool divisors;    /* the two are reciprocals of our multipliers */
    bool says_packed; /* codes of fewer than 8 bits are "weight_packed" */
    bool splits_gate; /* stores an interleaved gate and up as two matrices */
} mx_method;

/* Points into the config, which must outlive it. The first rule that matches a name decides. */
typedef struct {
    const mx_method *method; /* NULL if the model is not quantized */
    mx_rule *rules;
    size_t count;
    size_t capacity;
} mx_schemes;

/* `config` is the quantization config, or NULL. Free the result whether or not this succeeds. */
mxjit_status mx_schemes_read(json_t *config, mx_schemes *schemes);
mxjit_status mx_schemes_add(mx_schemes *schemes, const char *pattern, bool children,
                            mx_scheme scheme);
void mx_schemes_free(mx_schemes *schemes);

mxjit_status mx_scheme_of(const mx_schemes *schemes, const char *name, mx_scheme *scheme);

/* Refuses a foreign quantizer, quoting its setting. `operand` is "weights" or "activations". */
mxjit_status mx_quantizer_check(const mx_quantizer *quantizer, const char *operand,
                                const char *layer);

#endif
