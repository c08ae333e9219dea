#include "runtime/checkpoint/kinds.h"

#include "runtime/base/status.h"
#include "runtime/checkpoint/stored.h"

static mxjit_status refuse_setting(const mx_setting *setting, const char *where, const char *name,
                                   const char *advice) {
    return MX_FAIL(MXJIT_UNSUPPORTED,
                   "the scheme of '%s' is not supported: %s, '%.100s' is %.200s%s", name, where,
                   setting->key, setting->value, advice);
}

/* Refuses weights that are not block-scaled, and says what they are. */
static mxjit_status read_weights(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                 const char *name, mx_scheme *scheme, mxjit_layer_kind *kind) {
    bool stored = checkpoint->shards.count > 0;
    *kind = stored ? mx_stored_kind(checkpoint, name) : MXJIT_LAYER_PLAIN;
    if (stored && *kind == MXJIT_LAYER_PLAIN)
        return MXJIT_UNSUPPORTED;
    if (module->place == MX_LOST && !module->scaled) {
        *kind = MXJIT_LAYER_PLAIN;
        return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' is not quantized", module->name);
    }
    mxjit_layer_kind looks = *kind;
    *kind = MXJIT_LAYER_BLOCK_SCALED;
    if (!stored && !module->linear)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "'%s' is quantized by the config, but only the weights give its shapes",
                       name);
    const mx_rule *rule;
    MX_TRY(mx_rule_of(&checkpoint->schemes, name, &rule));
    *scheme = rule ? rule->scheme : stored ? checkpoint->schemes.sole : (mx_scheme){0};
    if (checkpoint->options.flags & MXJIT_CHECKPOINT_WEIGHT_ONLY)
        scheme->acts = (mx_quantizer){0};
    const mx_quantizer *weights = &scheme->weights;
    if (weights->refused.key) {
        *kind = weights->refused.other_format ? MXJIT_LAYER_OTHER_FORMAT : *kind;
        return refuse_setting(&weights->refused, "for its weights", name, "");
    }
    if (!weights->format) {
        *kind = looks;
        return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' is not quantized%s", name,
                       stored ? " by the config, yet its weights are no plain floats" : "");
    }
    *kind = MXJIT_LAYER_OTHER_FORMAT;
    if (weights->tile_rows && stored && !mx_stored_has_exponents(checkpoint, name))
        return MXJIT_UNSUPPORTED;
    if (weights->needs_proof && (!stored || scheme->acts.refused.key))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "'%s' is FP8 in blocks, with float scales by the config%s", name,
                       stored ? "; it can still run weight-only" : "");
    *kind = MXJIT_LAYER_BLOCK_SCALED;
    return MXJIT_OK;
}

mxjit_layer_kind mx_matrix_kind(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                const char *name) {
    mxjit_layer_kind kind;
    (void)read_weights(checkpoint, module, name, &(mx_scheme){0}, &kind);
    return kind;
}

mxjit_status mx_matrix_scheme(const mxjit_checkpoint *checkpoint, const mx_module *module,
                              const char *name, mx_scheme *scheme) {
    const mx_schemes *schemes = &checkpoint->schemes;
    MX_TRY(read_weights(checkpoint, module, name, scheme, &(mxjit_layer_kind){0}));
    if (schemes->unknown.key)
        return refuse_setting(&schemes->unknown, "in the quantization config", name, "");
    if (schemes->rotation && !(checkpoint->options.flags & MXJIT_CHECKPOINT_ROTATES))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "'%s' needs its caller's help: the '%s' rotates values at run time", name,
                       schemes->rotation);
    if (scheme->acts.refused.key)
        return refuse_setting(&scheme->acts.refused, "for its activations", name,
                              "; it can still run weight-only");
    return MXJIT_OK;
}
