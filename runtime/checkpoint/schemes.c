/* One reader for each tool's config. A setting that we do not know spoils only the layers that it
 * applies to, since models mix our formats with others. */
#include "runtime/checkpoint/schemes.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/formats.h"

static const mx_scheme unquantized;

static mx_quantizer foreign(const json_t *settings, const char *key) {
    return (mx_quantizer){.foreign = key, .value = json_object_get(settings, key)};
}

static mx_quantizer usual(mxjit_type format, mxjit_scale_rule rule) {
    return (mx_quantizer){.format = format, .block = mxjit_type_block(format), .scale_rule = rule};
}

static mx_quantizer grouped(const json_t *settings, mxjit_type format, mxjit_scale_rule rule) {
    mx_quantizer quantizer = usual(format, rule);
    int64_t block = quantizer.block;
    if (mx_json_count(settings, "group_size", &block) != MXJIT_OK || !mx_is_power_of_two(block) ||
        block < MX_MIN_BLOCK || block > MX_MAX_BLOCK)
        return foreign(settings, "group_size");
    quantizer.block = (int32_t)block;
    return quantizer;
}

/* Gives each pattern of `owner[key]` the scheme. */
static mxjit_status add_list(mx_schemes *schemes, const json_t *owner, const char *key,
                             bool children, mx_scheme scheme) {
    const json_t *list = mx_json_get(owner, key);
    if (json_is_string(list))
        return mx_schemes_add(schemes, json_string_value(list), children, scheme);
    if (list && !json_is_array(list))
        return MX_FAIL(MXJIT_BAD_FILE, "'%s' must be a list", key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *pattern = json_string_value(json_array_get(list, i));
        if (!pattern)
            return MX_FAIL(MXJIT_BAD_FILE, "'%s' must be a list of names", key);
        MX_TRY(mx_schemes_add(schemes, pattern, children, scheme));
    }
    return MXJIT_OK;
}

/* ---- compressed-tensors ---- */

static mx_quantizer ct_quantizer(const json_t *group, const char *operand, bool dynamic) {
    const json_t *settings = mx_json_get(group, operand);
    if (!settings)
        return unquantized.acts;
    double bits = json_number_value(json_object_get(settings, "num_bits"));
    bool two_levels = mx_json_is(settings, "strategy", "tensor_group");
    const char *scales = mx_json_text(settings, "scale_dtype");
    if (!mx_json_is(settings, "type", "float"))
        return foreign(settings, "type");
    if (!two_levels && !mx_json_is(settings, "strategy", "group"))
        return foreign(settings, "strategy");
    if (bits != 4 && (bits != 8 || two_levels))
        return foreign(settings, "num_bits");
    if (json_is_false(json_object_get(settings, "symmetric")))
        return foreign(settings, "symmetric");
    /* Eight bits in groups are MXFP8 only with these scales: with wider ones they are FP8. */
    if ((*scales || bits == 8) && !strstr(scales, two_levels ? "float8_e4m3fn" : "uint8"))
        return foreign(settings, "scale_dtype");
    if (dynamic && !(two_levels ? mx_json_is(settings, "dynamic", "local")
                                : json_is_true(json_object_get(settings, "dynamic"))))
        return foreign(settings, "dynamic");
    if (bits == 8)
        return grouped(settings, MXJIT_MXFP8_E4M3, MXJIT_SCALE_EVEN_175);
    return grouped(settings, two_levels ? MXJIT_NVFP4 : MXJIT_MXFP4, MXJIT_SCALE_EVEN);
}

static mx_scheme ct_scheme(const json_t *group) {
    mx_scheme scheme = {ct_quantizer(group, "weights", false),
                        ct_quantizer(group, "input_activations", true)};
    if (mx_json_get(group, "output_activations"))
        scheme.acts = foreign(group, "output_activations");
    return scheme;
}

/* A target is a name, an expression or a class, and they prevail in that order. */
enum { BY_NAME, BY_EXPRESSION, BY_CLASS, TARGET_KINDS };

static mxjit_status ct_add_targets(mx_schemes *schemes, const char *name, const json_t *group,
                                   int kind) {
    const json_t *targets = json_object_get(group, "targets");
    if (!json_is_array(targets))
        return MX_FAIL(MXJIT_BAD_FILE, "the config group '%s' has no list of 'targets'", name);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        if (!target)
            return MX_FAIL(MXJIT_BAD_FILE, "the 'targets' of '%s' must be names", name);
        bool linear = strcmp(target, "Linear") == 0;
        if (kind == (linear ? BY_CLASS : strncmp(target, "re:", 3) ? BY_NAME : BY_EXPRESSION))
            MX_TRY(mx_schemes_add(schemes, linear ? "*" : target, false, ct_scheme(group)));
    }
    return MXJIT_OK;
}

/* Whether some transform is left for run time, rather than folded into the weights. */
static bool ct_transforms_online(json_t *config) {
    const char *name;
    json_t *group;
    json_object_foreach(mx_json_get(mx_json_get(config, "transform_config"), "config_groups"), name,
                        group) {
        const json_t *uses = json_object_get(group, "apply");
        for (size_t i = 0; i < json_array_size(uses); i++)
            if (strncmp(mx_json_text(json_array_get(uses, i), "location"), "weight_", 7) != 0)
                return true;
    }
    return false;
}

static mxjit_status read_ct(json_t *config, mx_schemes *schemes) {
    const json_t *sparsity = mx_json_get(config, "sparsity_config");
    if (mx_json_get(sparsity, "format") && !mx_json_is(sparsity, "format", "dense"))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the 'sparsity_config' has the weights stored sparse");
    if (ct_transforms_online(config))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the 'transform_config' rotates values at run time");
    json_t *groups = json_object_get(config, "config_groups"), *group;
    if (!json_is_object(groups))
        return MX_FAIL(MXJIT_BAD_FILE, "'config_groups' is missing");
    MX_TRY(add_list(schemes, config, "ignore", false, unquantized));
    const char *name;
    for (int kind = 0; kind < TARGET_KINDS; kind++)
        json_object_foreach(groups, name, group) {
            MX_TRY(ct_add_targets(schemes, name, group, kind));
        }
    return MXJIT_OK;
}

/* ---- ModelOpt ---- */

static mx_scheme modelopt_scheme(const json_t *settings) {
    static const struct {
        const char *name;
        mxjit_type format;
        mxjit_scale_rule rule;
        bool acts;
    } algorithms[] = {{"NVFP4", MXJIT_NVFP4, MXJIT_SCALE_EVEN, true},
                      {"W4A16_NVFP4", MXJIT_NVFP4, MXJIT_SCALE_EVEN, false},
                      {"MXFP8", MXJIT_MXFP8_E4M3, MXJIT_SCALE_RCEIL, true}};
    const json_t *group = mx_json_get(mx_json_get(settings, "config_groups"), "group_0");
    bool weight_only = group && !mx_json_get(group, "input_activations");
    for (int i = 0; i < MX_COUNT(algorithms); i++) {
        if (strcasecmp(mx_json_text(settings, "quant_algo"), algorithms[i].name) != 0)
            continue;
        mx_quantizer both = grouped(group ? mx_json_get(group, "weights") : settings,
                                    algorithms[i].format, algorithms[i].rule);
        return (mx_scheme){both, algorithms[i].acts && !weight_only ? both : unquantized.acts};
    }
    return (mx_scheme){.weights = foreign(settings, "quant_algo")};
}

static mxjit_status read_modelopt(json_t *config, mx_schemes *schemes) {
    if (mx_json_get(config, "quantization"))
        config = mx_json_get(config, "quantization");
    MX_TRY(add_list(schemes, config, "ignore", true, unquantized));
    MX_TRY(add_list(schemes, config, "exclude_modules", true, unquantized));
    json_t *layers = mx_json_get(config, "quantized_layers"), *settings;
    const char *name;
    json_object_foreach(layers, name, settings) {
        MX_TRY(mx_schemes_add(schemes, name, true, modelopt_scheme(settings)));
    }
    if (layers && mx_json_is(config, "quant_algo", "MIXED_PRECISION"))
        return MXJIT_OK;
    return mx_schemes_add(schemes, "*", false, modelopt_scheme(config));
}

/* ---- Quark ---- */

static mx_quantizer quark_quantizer(const json_t *owner, const char *operand, bool dynamic) {
    static const mx_word dtypes[] = {{"fp4", MXJIT_MXFP4},           {"fp6_e2m3", MXJIT_MXFP6_E2M3},
                                     {"fp6_e3m2", MXJIT_MXFP6_E3M2}, {"fp8_e4m3", MXJIT_MXFP8_E4M3},
                                     {"fp8_e5m2", MXJIT_MXFP8_E5M2}, {0}};
    static const mx_word rules[] = {{"even", MXJIT_SCALE_EVEN},
                                    {"", MXJIT_SCALE_EVEN},
                                    {"floor", MXJIT_SCALE_FLOOR},
                                    {"ceil", MXJIT_SCALE_CEIL},
                                    {0}};
    const json_t *settings = mx_json_get(owner, operand);
    if (!settings)
        return unquantized.acts;
    if (!json_is_object(settings)) /* a list of stages */
        return foreign(owner, operand);
    int format = mx_json_word(settings, "dtype", dtypes);
    int rule = dynamic ? mx_json_word(settings, "scale_calculation_mode", rules) : 0;
    if (format < 0)
        return foreign(settings, "dtype");
    if (!mx_json_is(settings, "qscheme", "per_group"))
        return foreign(settings, "qscheme");
    if (!mx_json_is(settings, "scale_format", "e8m0"))
        return foreign(settings, "scale_format");
    if (rule < 0)
        return foreign(settings, "scale_calculation_mode");
    if (dynamic && !json_is_true(json_object_get(settings, "is_dynamic")))
        return foreign(settings, "is_dynamic");
    if (dynamic && mx_json_get(settings, "round_method") &&
        !mx_json_is(settings, "round_method", "half_even"))
        return foreign(settings, "round_method");
    return grouped(settings, (mxjit_type)format, (mxjit_scale_rule)rule);
}

static mxjit_status quark_add(mx_schemes *schemes, const json_t *config, const char *pattern,
                              const json_t *settings) {
    mx_scheme scheme = {quark_quantizer(settings, "weight", false),
                        quark_quantizer(settings, "input_tensors", true)};
    /* Quark states the KV cache's format as that of these layers' outputs; it is attention's job.
     */
    const json_t *cached = mx_json_get(mx_json_get(config, "export"), "kv_cache_group");
    bool rounds_output = mx_json_get(settings, "output_tensors") != NULL;
    for (size_t i = 0; i < json_array_size(cached); i++) {
        const char *layers = json_string_value(json_array_get(cached, i));
        rounds_output &= !layers || strcmp(layers, pattern) != 0;
    }
    if (rounds_output)
        scheme.acts = foreign(settings, "output_tensors");
    if (mx_json_get(settings, "bias"))
        scheme.weights = foreign(settings, "bias");
    return mx_schemes_add(schemes, pattern, false, scheme);
}

static mxjit_status read_quark(json_t *config, mx_schemes *schemes) {
    const json_t *algorithms = mx_json_get(config, "algo_config");
    for (size_t i = 0; i < json_array_size(algorithms); i++) {
        const json_t *algorithm = json_array_get(algorithms, i);
        if (json_is_true(json_object_get(algorithm, "online_r1_rotation")) ||
            json_is_true(json_object_get(algorithm, "r4")))
            return MX_FAIL(MXJIT_UNSUPPORTED, "the 'algo_config' rotates values at run time");
    }
    MX_TRY(add_list(schemes, config, "exclude", false, unquantized));
    const char *pattern;
    json_t *settings;
    json_object_foreach(mx_json_get(config, "layer_quant_config"), pattern, settings) {
        MX_TRY(quark_add(schemes, config, pattern, settings));
    }
    settings = mx_json_get(mx_json_get(config, "layer_type_quant_config"), "Linear");
    if (!settings)
        settings = mx_json_get(config, "global_quant_config");
    if (!json_is_object(settings))
        return MX_FAIL(MXJIT_BAD_FILE, "'global_quant_config' is missing");
    return quark_add(schemes, config, "*", settings);
}

/* ---- gpt-oss ---- */

static mxjit_status read_gpt_oss(json_t *config, mx_schemes *schemes) {
    MX_TRY(add_list(schemes, config, "modules_to_not_convert", true, unquantized));
    mx_scheme scheme = {.weights = usual(MXJIT_MXFP4, MXJIT_SCALE_EVEN)};
    return mx_schemes_add(schemes, "*.experts", true, scheme);
}

/* ---- All of them ---- */

static const struct {
    mx_method method;
    mxjit_status (*read)(json_t *config, mx_schemes *schemes);
} methods[] = {
    {{"compressed-tensors", ".weight_global_scale", ".input_global_scale", true, true, true},
     read_ct},
    {{"modelopt", ".weight_scale_2", .x_global_scale = ".input_scale"}, read_modelopt},
    {{"modelopt_fp4", ".weight_scale_2", .x_global_scale = ".input_scale"}, read_modelopt},
    {{.name = "quark"}, read_quark},
    {{.name = "mxfp4"}, read_gpt_oss},
};

mxjit_status mx_schemes_read(json_t *config, mx_schemes *schemes) {
    *schemes = (mx_schemes){0};
    if (!config)
        return MXJIT_OK;
    const char *name = mx_json_text(config, "quant_method");
    if (!*name) /* hf_quant_config.json says only this */
        name = mx_json_text(mx_json_get(config, "producer"), "name");
    for (int i = 0; i < MX_COUNT(methods); i++) {
        if (strcmp(methods[i].method.name, name) == 0) {
            schemes->method = &methods[i].method;
            return methods[i].read(config, schemes);
        }
    }
    return MX_FAIL(MXJIT_UNSUPPORTED,
                   "the quant_method is '%.100s', and mxjit reads compressed-tensors, modelopt, "
                   "quark and mxfp4",
                   name);
}

mxjit_status mx_schemes_add(mx_schemes *schemes, const char *pattern, bool children,
                            mx_scheme scheme) {
    if (schemes->count == schemes->capacity) {
        size_t capacity = 2 * schemes->capacity + 8;
        mx_rule *rules = realloc(schemes->rules, capacity * sizeof *rules);
        if (!rules)
            return MX_OUT_OF_MEMORY();
        schemes->rules = rules;
        schemes->capacity = capacity;
    }
    mx_rule *rule = &schemes->rules[schemes->count];
    rule->scheme = scheme;
    MX_TRY(mx_pattern_compile(pattern, children, &rule->pattern));
    schemes->count++;
    return MXJIT_OK;
}

void mx_schemes_free(mx_schemes *schemes) {
    for (size_t i = 0; i < schemes->count; i++)
        mx_pattern_free(&schemes->rules[i].pattern);
    free(schemes->rules);
}

mxjit_status mx_scheme_of(const mx_schemes *schemes, const char *name, mx_scheme *scheme) {
    bool found = false;
    for (size_t i = 0; i < schemes->count && !found; i++) {
        MX_TRY(mx_pattern_match(&schemes->rules[i].pattern, name, &found));
        *scheme = schemes->rules[i].scheme;
    }
    if (!found)
        *scheme = unquantized;
    return MXJIT_OK;
}

mxjit_status mx_quantizer_check(const mx_quantizer *quantizer, const char *operand,
                                const char *layer) {
    if (!quantizer->foreign)
        return MXJIT_OK;
    char *value = json_dumps(quantizer->value, JSON_ENCODE_ANY);
    mx_set_error("the scheme of '%s' is not supported: for its %s, '%s' is %.100s", layer, operand,
                 quantizer->foreign, value ? value : "missing");
    free(value);
    return MXJIT_UNSUPPORTED;
}
