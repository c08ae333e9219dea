/* One reader for each tool's quantization config.
 *
 * Each reader lists the keys that it knows, since any other may change the numbers. A setting that
 * we cannot honour spoils only the layers that it applies to: models mix our formats with
 * others. */
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/schemes.h"
#include "runtime/problem/formats.h"

static const mx_scheme unquantized;

/* ---- Settings ---- */

static mx_setting setting(const json_object *settings, const char *key) {
    json_object *value = mx_json_get(settings, key);
    int plainly = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    return (mx_setting){key, value ? json_object_to_json_string_ext(value, plainly) : "missing",
                        false};
}

static mx_quantizer refused(const json_object *settings, const char *key) {
    return (mx_quantizer){.refused = setting(settings, key)};
}

static mx_quantizer other_format(const json_object *settings, const char *key) {
    mx_quantizer quantizer = refused(settings, key);
    quantizer.refused.other_format = true;
    return quantizer;
}

/* The first key that is not among the known ones, unless its value is null, false or empty. */
static const char *unknown_key(const json_object *settings, const char *known) {
    MX_JSON_EACH(member, settings) {
        if (mx_json_truth(lh_entry_v(member)) && !mx_is_among(member->k, strlen(member->k), known))
            return member->k;
    }
    return NULL;
}

static void check_keys(mx_schemes *schemes, const json_object *config, const char *known) {
    const char *key = unknown_key(config, known);
    if (key)
        schemes->unknown = setting(config, key);
}

static mx_quantizer checked(mx_quantizer quantizer, const json_object *settings,
                            const char *known) {
    const char *key = quantizer.refused.key ? NULL : unknown_key(settings, known);
    return key ? refused(settings, key) : quantizer;
}

static mx_quantizer usual(mxjit_type format, mxjit_scale_rule rule) {
    return (mx_quantizer){.format = format, .block = mxjit_type_block(format), .scale_rule = rule};
}

static mx_quantizer grouped(const json_object *settings, mxjit_type format, mxjit_scale_rule rule) {
    mx_quantizer quantizer = usual(format, rule);
    const json_object *size = mx_json_get(settings, "group_size");
    for (int32_t block = MX_MIN_BLOCK; size && block <= MX_MAX_BLOCK; block *= 2)
        if (mx_json_number(size) == block)
            return (mx_quantizer){.format = format, .block = block, .scale_rule = rule};
    return size ? refused(settings, "group_size") : quantizer;
}

/* E4M3 with one scale for each tile of `settings[key]` elements. */
static mx_quantizer tiled(const json_object *settings, const char *key, bool needs_proof) {
    const json_object *tile = mx_json_get(settings, key);
    mx_quantizer quantizer = usual(MXJIT_MXFP8_E4M3, MXJIT_SCALE_RCEIL);
    quantizer.tile_rows = json_object_get_int(mx_json_at(tile, 0));
    quantizer.tile_columns = json_object_get_int(mx_json_at(tile, 1));
    quantizer.needs_proof = needs_proof;
    bool fits = mx_json_length(tile) == 2 && quantizer.tile_rows > 0 &&
                quantizer.tile_columns > 0 && quantizer.tile_columns % quantizer.block == 0;
    return fits ? quantizer : other_format(settings, key);
}

/* The index of the word that the member is, or -1. */
static int choice(const json_object *settings, const char *key, const char *const *words,
                  int count) {
    for (int i = 0; i < count; i++)
        if (words[i] && mx_json_is(settings, key, words[i]))
            return i;
    return -1;
}

static mxjit_status add_implied(mx_schemes *schemes, const char *pattern, mx_scheme scheme) {
    MX_TRY(mx_schemes_add(schemes, pattern, scheme));
    schemes->rules[schemes->count - 1].implied = true;
    return MXJIT_OK;
}

static mxjit_status add_ignored(mx_schemes *schemes, const json_object *owner, const char *key) {
    json_object *list = mx_json_get(owner, key);
    if (json_object_is_type(list, json_type_string))
        return mx_schemes_add(schemes, mx_json_string(list), unquantized);
    if (list && !json_object_is_type(list, json_type_array))
        return MX_FAIL(MXJIT_BAD_FILE, "'%s' must be a list", key);
    for (size_t i = 0; i < mx_json_length(list); i++) {
        if (!json_object_is_type(mx_json_at(list, i), json_type_string))
            return MX_FAIL(MXJIT_BAD_FILE, "'%s' must be a list of names", key);
        MX_TRY(mx_schemes_add(schemes, mx_json_string(mx_json_at(list, i)), unquantized));
    }
    return MXJIT_OK;
}

/* ---- compressed-tensors ---- */

static mx_quantizer ct_groups(const json_object *settings) {
    double bits = mx_json_number(mx_json_get(settings, "num_bits"));
    bool two_levels = mx_json_is(settings, "strategy", "tensor_group");
    const char *scales = mx_json_text(settings, "scale_dtype");
    /* Eight bits in groups are MXFP8 only with these scales: with wider ones they are FP8. */
    if ((*scales || bits == 8) && !strstr(scales, two_levels ? "float8_e4m3fn" : "uint8"))
        return other_format(settings, "scale_dtype");
    if (two_levels)
        return bits == 4 ? grouped(settings, MXJIT_NVFP4, 0) : refused(settings, "num_bits");
    if (bits != 4 && bits != 6 && bits != 8)
        return refused(settings, "num_bits");
    mxjit_type format = bits == 4 ? MXJIT_MXFP4 : bits == 6 ? MXJIT_MXFP6_E2M3 : MXJIT_MXFP8_E4M3;
    /* A rule of our own, with which mxjit.torch saves its rounding of x. */
    const json_object *extras = mx_json_get(settings, "observer_kwargs");
    int rule = choice(extras, "scale_rule", mx_scale_rule_names, MX_COUNT(mx_scale_rule_names));
    if (rule < 0 && mx_json_get(extras, "scale_rule"))
        return refused(extras, "scale_rule");
    return grouped(settings, format,
                   rule >= 0   ? rule
                   : bits == 8 ? MXJIT_SCALE_EVEN_175
                               : MXJIT_SCALE_EVEN);
}

static mx_quantizer ct_quantizer(const json_object *group, const char *operand, bool dynamic) {
    const json_object *settings = mx_json_get(group, operand);
    if (!settings)
        return unquantized.acts;
    if (!mx_json_is(settings, "type", "float"))
        return other_format(settings, "type");
    bool tiles = !dynamic && mx_json_is(settings, "strategy", "block") &&
                 mx_json_number(mx_json_get(settings, "num_bits")) == 8;
    if (!tiles && !mx_json_is(settings, "strategy", "group tensor_group"))
        return other_format(settings, "strategy");
    if (mx_json_get(settings, "symmetric") && !mx_json_truth(mx_json_get(settings, "symmetric")))
        return refused(settings, "symmetric");
    bool local = mx_json_is(settings, "dynamic", "local");
    if (dynamic && (!mx_json_truth(mx_json_get(settings, "dynamic")) ||
                    local != mx_json_is(settings, "strategy", "tensor_group")))
        return refused(settings, "dynamic");
    /* An actorder that moves columns leaves a weight_g_idx, which is refused with the tensors. */
    return checked(tiles ? tiled(settings, "block_structure", true) : ct_groups(settings), settings,
                   "type num_bits strategy group_size block_structure symmetric dynamic actorder "
                   "scale_dtype zp_dtype observer observer_kwargs");
}

static mx_scheme ct_scheme(const json_object *group) {
    mx_scheme scheme = {ct_quantizer(group, "weights", false),
                        ct_quantizer(group, "input_activations", true)};
    if (mx_json_get(group, "output_activations"))
        scheme.acts = refused(group, "output_activations");
    scheme.weights = checked(scheme.weights, group,
                             "targets format weights input_activations output_activations");
    return scheme;
}

/* A target is a name, an expression or a class, and they prevail in that order. */
enum { BY_NAME, BY_EXPRESSION, BY_CLASS, TARGET_KINDS };

static mxjit_status ct_add_targets(mx_schemes *schemes, const char *name, const json_object *group,
                                   int kind) {
    const json_object *targets = mx_json_get(group, "targets");
    if (!json_object_is_type(targets, json_type_array))
        return MX_FAIL(MXJIT_BAD_FILE, "the config group '%s' has no list of 'targets'", name);
    mx_scheme scheme = ct_scheme(group);
    for (size_t i = 0; i < mx_json_length(targets); i++) {
        const char *target = mx_json_string(mx_json_at(targets, i));
        if (!*target)
            return MX_FAIL(MXJIT_BAD_FILE, "the 'targets' of '%s' must be names", name);
        bool linear = strcmp(target, "Linear") == 0;
        if (kind == (linear ? BY_CLASS : strncmp(target, "re:", 3) ? BY_NAME : BY_EXPRESSION))
            MX_TRY(mx_schemes_add(schemes, linear ? "*" : target, scheme));
    }
    return MXJIT_OK;
}

/* The other locations are folded into the weights, or lie inside attention. */
static bool ct_rotates(const json_object *config) {
    MX_JSON_EACH(group, mx_json_get(mx_json_get(config, "transform_config"), "config_groups")) {
        const json_object *uses = mx_json_get(group->v, "apply");
        for (size_t i = 0; i < mx_json_length(uses); i++)
            if (!mx_json_is(mx_json_at(uses, i), "location",
                            "weight_input weight_output q_attn k_cache"))
                return true;
    }
    return false;
}

static mxjit_status read_ct(const json_object *model, json_object *config, mx_schemes *schemes) {
    (void)model;
    const json_object *sparsity = mx_json_get(config, "sparsity_config");
    if (mx_json_get(sparsity, "format") && !mx_json_is(sparsity, "format", "dense"))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the 'sparsity_config' has the weights stored sparse");
    const json_object *groups = mx_json_get(config, "config_groups");
    if (!json_object_is_type(groups, json_type_object))
        return MX_FAIL(MXJIT_BAD_FILE, "'config_groups' is missing");
    check_keys(schemes, config,
               "quant_method version format quantization_status global_compression_ratio ignore "
               "config_groups kv_cache_scheme sparsity_config transform_config");
    schemes->rotation = ct_rotates(config) ? "transform_config" : NULL;
    /* Targets are the names of transformers' modules, which it may save under other names. */
    if (json_object_object_length(groups) == 1)
        schemes->sole = ct_scheme(mx_json_first(groups)->v);
    MX_TRY(add_ignored(schemes, config, "ignore"));
    for (int kind = 0; kind < TARGET_KINDS; kind++)
        MX_JSON_EACH(group, groups) {
            MX_TRY(ct_add_targets(schemes, group->k, group->v, kind));
        }
    return MXJIT_OK;
}

/* ---- ModelOpt ---- */

#define MODELOPT_LAYER_KEYS "quant_algo group_size pre_quant_scale "
#define MODELOPT_KEYS                                                                              \
    MODELOPT_LAYER_KEYS "quant_method quant_type quant_library producer ignore exclude_modules "   \
                        "config_groups quantized_layers kv_cache_scheme kv_cache_quant_algo "      \
                        "kv_cache_quantized_layers kv_cache_schema_version "                       \
                        "kv_cache_deployment_supported "

static mx_scheme modelopt_scheme(const json_object *settings) {
    enum { AS_WEIGHTS, UNROUNDED, FP8_TENSOR };
    static const struct {
        const char *name;
        mxjit_type format;
        int acts;
    } algorithms[] = {
        {"NVFP4", MXJIT_NVFP4, AS_WEIGHTS},      {"NVFP4_AWQ", MXJIT_NVFP4, AS_WEIGHTS},
        {"W4A16_NVFP4", MXJIT_NVFP4, UNROUNDED}, {"W4A8_NVFP4_FP8", MXJIT_NVFP4, FP8_TENSOR},
        {"MXFP4", MXJIT_MXFP4, AS_WEIGHTS},      {"W4A16_MXFP4", MXJIT_MXFP4, UNROUNDED},
        {"MXFP8", MXJIT_MXFP8_E4M3, AS_WEIGHTS}, {"W4A8_MXFP4_FP8", MXJIT_MXFP4, FP8_TENSOR}};
    const char *name = mx_json_text(settings, "quant_algo");
    const json_object *group = mx_json_get(mx_json_get(settings, "config_groups"), "group_0");
    const json_object *sized =
        mx_json_get(settings, "group_size") ? settings : mx_json_get(group, "weights");
    for (int i = 0; i < MX_COUNT(algorithms); i++) {
        if (strcasecmp(name, algorithms[i].name) != 0)
            continue;
        mxjit_type format = algorithms[i].format;
        mx_quantizer both = grouped(sized, format, format == MXJIT_NVFP4 ? 0 : MXJIT_SCALE_RCEIL);
        if (algorithms[i].acts == UNROUNDED || (group && !mx_json_get(group, "input_activations")))
            return (mx_scheme){.weights = both};
        return (mx_scheme){
            both, algorithms[i].acts == AS_WEIGHTS ? both : refused(settings, "quant_algo")};
    }
    bool other =
        fnmatch("@(FP8*|INT*|W8A*|W4A*_AWQ|IQ*|Q8_0)", name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    return (mx_scheme){.weights = (other ? other_format : refused)(settings, "quant_algo")};
}

static mxjit_status modelopt_add_layers(mx_schemes *schemes, const json_object *config) {
    MX_JSON_EACH(layer, mx_json_get(config, "quantized_layers")) {
        mx_scheme scheme = modelopt_scheme(layer->v);
        scheme.weights = checked(scheme.weights, layer->v, MODELOPT_LAYER_KEYS);
        MX_TRY(mx_schemes_add(schemes, layer->k, scheme));
    }
    return MXJIT_OK;
}

static mxjit_status read_modelopt(const json_object *model, json_object *config,
                                  mx_schemes *schemes) {
    (void)model;
    if (mx_json_get(config, "quantization")) { /* as hf_quant_config.json has it */
        check_keys(schemes, config, "quantization quant_method producer swap_weight_nibbles");
        schemes->swaps_nibbles = mx_json_truth(mx_json_get(config, "swap_weight_nibbles"));
        config = mx_json_get(config, "quantization");
    }
    check_keys(schemes, config, MODELOPT_KEYS "swap_weight_nibbles checkpoint_weight_scale_layout");
    if (!mx_json_is(config, "checkpoint_weight_scale_layout", "|linear"))
        schemes->unknown = setting(config, "checkpoint_weight_scale_layout");
    if (mx_json_get(config, "swap_weight_nibbles"))
        schemes->swaps_nibbles = mx_json_truth(mx_json_get(config, "swap_weight_nibbles"));
    MX_TRY(add_ignored(schemes, config, "ignore"));
    MX_TRY(add_ignored(schemes, config, "exclude_modules"));
    MX_TRY(modelopt_add_layers(schemes, config));
    if (mx_json_get(config, "quantized_layers") &&
        mx_json_is(config, "quant_algo", "MIXED_PRECISION"))
        return MXJIT_OK;
    return mx_schemes_add(schemes, "*", modelopt_scheme(config));
}

/* ---- Quark ---- */

static mx_quantizer quark_checked(mx_quantizer quantizer, const json_object *stage) {
    if (quantizer.format && !mx_json_is(stage, "round_method", "|half_even"))
        return refused(stage, "round_method");
    return checked(
        quantizer, stage,
        "dtype qscheme group_size ch_axis is_dynamic symmetric round_method scale_type "
        "scale_format scale_calculation_mode zero_point_type observer_cls is_scale_quant "
        "enable_buffer_reuse max_input_numel");
}

/* NVFP4 is two stages: FP4 in groups, whose scales become E4M3 under one static scale. */
static mx_quantizer quark_nvfp4(const json_object *owner, const char *operand) {
    const json_object *stages = mx_json_get(owner, operand);
    const json_object *codes = mx_json_at(stages, 0), *scales = mx_json_at(stages, 1);
    if (!mx_json_is(codes, "dtype", "fp4"))
        return other_format(codes, "dtype");
    if (mx_json_length(stages) != 2 || !mx_json_is(scales, "dtype", "fp8_e4m3") ||
        !mx_json_is(scales, "qscheme", "per_tensor") ||
        !mx_json_truth(mx_json_get(scales, "is_scale_quant")) ||
        mx_json_truth(mx_json_get(scales, "is_dynamic")) ||
        mx_json_is(codes, "scale_format", "e8m0"))
        return refused(owner, operand);
    return quark_checked(grouped(codes, MXJIT_NVFP4, 0), scales);
}

static mx_quantizer quark_mx(const json_object *stage, bool dynamic) {
    static const char *const dtypes[] = {[MXJIT_MXFP4] = "fp4",
                                         [MXJIT_MXFP6_E2M3] = "fp6_e2m3",
                                         [MXJIT_MXFP6_E3M2] = "fp6_e3m2",
                                         [MXJIT_MXFP8_E4M3] = "fp8_e4m3",
                                         [MXJIT_MXFP8_E5M2] = "fp8_e5m2"};
    static const char *const rules[] = {
        [MXJIT_SCALE_EVEN] = "|even", [MXJIT_SCALE_FLOOR] = "floor", [MXJIT_SCALE_CEIL] = "ceil"};
    int format = choice(stage, "dtype", dtypes, MX_COUNT(dtypes));
    int rule = dynamic ? choice(stage, "scale_calculation_mode", rules, MX_COUNT(rules)) : 0;
    if (format < 0) /* "mx" holds our formats, in a container of its own */
        return (mx_json_is(stage, "dtype", "mx") ? refused : other_format)(stage, "dtype");
    if (!mx_json_is(stage, "qscheme", "per_group"))
        return other_format(stage, "qscheme");
    if (!mx_json_is(stage, "scale_format", "e8m0"))
        return other_format(stage, "scale_format");
    if (rule < 0)
        return refused(stage, "scale_calculation_mode");
    return grouped(stage, (mxjit_type)format, (mxjit_scale_rule)rule);
}

static mx_quantizer quark_quantizer(const json_object *owner, const char *operand, bool dynamic) {
    const json_object *stages = mx_json_get(owner, operand),
                      *first = mx_json_at(stages, 0) ?: stages;
    if (!stages)
        return unquantized.acts;
    mx_quantizer quantizer =
        mx_json_length(stages) > 1 ? quark_nvfp4(owner, operand) : quark_mx(first, dynamic);
    const json_object *axis = mx_json_get(first, "ch_axis");
    if (!quantizer.format)
        return quantizer;
    if (!mx_json_is(first, "qscheme", "per_group"))
        return refused(first, "qscheme");
    if (axis && mx_json_number(axis) != -1 && (dynamic || mx_json_number(axis) != 1))
        return refused(first, "ch_axis");
    if (dynamic && !mx_json_truth(mx_json_get(first, "is_dynamic")))
        return refused(first, "is_dynamic");
    return quark_checked(quantizer, first);
}

static mxjit_status quark_add(mx_schemes *schemes, const json_object *config, const char *pattern,
                              const json_object *settings) {
    mx_scheme scheme = {quark_quantizer(settings, "weight", false),
                        quark_quantizer(settings, "input_tensors", true)};
    /* Quark states the KV cache's format as that of these layers' outputs. It is attention's job.
     */
    const json_object *cached = mx_json_get(mx_json_get(config, "export"), "kv_cache_group");
    bool for_cache = false;
    for (size_t i = 0; i < mx_json_length(cached); i++)
        for_cache |= strcmp(mx_json_string(mx_json_at(cached, i)), pattern) == 0;
    if (mx_json_get(settings, "output_tensors") && !for_cache)
        scheme.acts = refused(settings, "output_tensors");
    scheme.weights =
        checked(scheme.weights, settings, "weight input_tensors output_tensors target_device");
    return (for_cache ? add_implied : mx_schemes_add)(schemes, pattern, scheme);
}

static bool quark_rotates(const json_object *algorithm) {
    return mx_json_truth(mx_json_get(algorithm, "online_r1_rotation")) ||
           mx_json_truth(mx_json_get(algorithm, "r4"));
}

static mxjit_status read_quark(const json_object *model, json_object *config, mx_schemes *schemes) {
    (void)model;
    const json_object *algorithms = mx_json_get(config, "algo_config"); /* a list, or one */
    for (size_t i = 0; i <= mx_json_length(algorithms); i++)
        if (quark_rotates(mx_json_at(algorithms, i) ?: algorithms))
            return MX_FAIL(MXJIT_UNSUPPORTED, "the 'algo_config' rotates values at run time");
    check_keys(schemes, config,
               "quant_method quant_mode version exclude export algo_config global_quant_config "
               "layer_quant_config layer_type_quant_config kv_cache_quant_config "
               "kv_cache_post_rope softmax_quant_spec shared_scale_groups pack_method");
    check_keys(schemes, mx_json_get(config, "export"),
               "kv_cache_group min_kv_scale pack_method weight_format weight_merge_groups");
    MX_TRY(add_ignored(schemes, config, "exclude"));
    MX_JSON_EACH(layer, mx_json_get(config, "layer_quant_config")) {
        MX_TRY(quark_add(schemes, config, layer->k, layer->v));
    }
    const json_object *settings =
        mx_json_get(mx_json_get(config, "layer_type_quant_config"), "Linear")
            ?: mx_json_get(config, "global_quant_config");
    if (!json_object_is_type(settings, json_type_object))
        return MX_FAIL(MXJIT_BAD_FILE, "'global_quant_config' is missing");
    return quark_add(schemes, config, "*", settings);
}

/* ---- transformers' own methods ---- */

static mxjit_status read_mxfp4(const json_object *model, json_object *config, mx_schemes *schemes) {
    (void)model;
    check_keys(schemes, config, "quant_method modules_to_not_convert dequantize");
    MX_TRY(add_ignored(schemes, config, "modules_to_not_convert"));
    return add_implied(schemes, "*.experts", (mx_scheme){.weights = usual(MXJIT_MXFP4, 0)});
}

/* With a power-of-two scale, E4M3 rounds a value alike in a block of any length, unless it is under
 * 2^-14 of the block's largest. So x takes the blocks of MXFP8, whatever the tile. */
static mxjit_status read_fp8(const json_object *model, json_object *config, mx_schemes *schemes) {
    bool mx = mx_json_is(config, "quant_method", "mxfp8");
    bool powers_of_two = mx || mx_json_is(config, "scale_fmt", "ue8m0");
    mx_quantizer mxfp8 = usual(MXJIT_MXFP8_E4M3, MXJIT_SCALE_RCEIL);
    mx_scheme scheme = {tiled(config, "weight_block_size", !powers_of_two), mxfp8};
    if (mx && !mx_json_get(config, "weight_block_size"))
        scheme.weights = mxfp8;
    if (!mx_json_is(config, "fmt", "|e4m3|float8_e4m3fn"))
        scheme.weights = other_format(config, "fmt");
    if (!mx_json_is(config, "activation_scheme", "|dynamic"))
        scheme.acts = refused(config, "activation_scheme");
    mx_scheme experts = {usual(MXJIT_MXFP4, 0), scheme.acts};
    if (!powers_of_two)
        scheme.acts = refused(config, "scale_fmt");
    check_keys(schemes, config,
               MODELOPT_KEYS "fmt scale_fmt activation_scheme weight_block_size ignored_layers "
                             "modules_to_convert modules_to_not_convert dequantize expert_dtype "
                             "store_dtype moe_quant_algo");
    schemes->spares_routers = true;
    /* ModelOpt may have requantized some layers. Those that it ignored are still FP8. */
    MX_TRY(modelopt_add_layers(schemes, config));
    if (mx_json_get(config, "quant_algo") && !mx_json_get(config, "quantized_layers"))
        schemes->unknown = setting(config, "quant_algo");
    MX_TRY(add_ignored(schemes, config, "ignored_layers"));
    MX_TRY(add_ignored(schemes, config, "modules_to_not_convert"));
    const char *key = mx_json_get(config, "store_dtype") ? "store_dtype" : "expert_dtype";
    const json_object *owner = mx_json_get(config, key) ? config : model;
    if (!mx_json_is(owner, key, "|fp8|fp4|mxfp4"))
        experts.weights = refused(owner, key);
    if (!mx_json_is(owner, key, "|fp8"))
        MX_TRY(add_implied(schemes, "*.experts", experts));
    return add_implied(schemes, "*", scheme);
}

/* ---- All of them ---- */

static const struct {
    mx_method method;
    mxjit_status (*read)(const json_object *model, json_object *config, mx_schemes *schemes);
} methods[] = {
    {{"compressed-tensors compressed_tensors", "weight_global_scale", "input_global_scale",
      .divisors = true, .says_packed = true, .splits_gate = true},
     read_ct},
    {{"modelopt modelopt_fp4 modelopt_mxfp8 modelopt_mixed", "weight_scale_2", "input_scale",
      .children = true},
     read_modelopt},
    {{"quark", "weight_scale_2", .x_global_scale = "input_scale_2"}, read_quark},
    {{"fp8 mxfp8", "weight_scale_2", "input_scale", .children = true, .tails = true}, read_fp8},
    {{"mxfp4", .children = true, .tails = true}, read_mxfp4},
};

mxjit_status mx_schemes_read(const json_object *model, json_object *config, mx_schemes *schemes) {
    *schemes = (mx_schemes){0};
    if (!config)
        return MXJIT_OK;
    const char *name = mx_json_text(config, "quant_method");
    if (!*name && mx_json_get(mx_json_get(config, "quantization") ?: config, "quant_algo"))
        name = "modelopt";
    for (int i = 0; i < MX_COUNT(methods); i++) {
        if (mx_is_among(name, strlen(name), methods[i].method.names)) {
            schemes->method = &methods[i].method;
            return methods[i].read(model, config, schemes);
        }
    }
    return MX_FAIL(MXJIT_UNSUPPORTED,
                   "the quant_method is '%.100s', and mxjit reads compressed-tensors, modelopt, "
                   "quark, fp8, mxfp8 and mxfp4",
                   name);
}
