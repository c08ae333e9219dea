#include "runtime/checkpoint/architecture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

/* What comes before "layers." in the names of a language model. */
static const char *const roots[] = {
    "model.language_model.", "language_model.model.", "backbone.", "language_model.", "model.", ""};

static const mx_linear head = {.name = "lm_head|language_model.lm_head|head|output",
                               .rows = "vocabulary",
                               .columns = "hidden",
                               .cut = MX_ROWS};

const mx_family *mx_family_named(const char *type) {
    for (const mx_family *family = mx_families; family->types; family++)
        if (mx_is_among(type, strlen(type), family->types))
            return family;
    return NULL;
}

mxjit_status mx_refuse_family(const mxjit_checkpoint *checkpoint, const char *what) {
    return MX_FAIL(MXJIT_UNSUPPORTED,
                   "mxjit does not know %s for the model_type '%.100s'; if the model is built like "
                   "a family that it knows, name that as the family",
                   what, mx_json_text(checkpoint->language, "model_type"));
}

/* ---- Names ---- */

/* What follows "ROOTlayers.N." in the name, or NULL. */
static const char *within_layer(const char *name, const char *root, int64_t *layer) {
    char opening[64], *end;
    size_t length = (size_t)snprintf(opening, sizeof opening, "%slayers.", root);
    if (strncmp(name, opening, length) != 0)
        return NULL;
    *layer = strtol(name + length, &end, 10);
    return *end == '.' && *layer >= 0 && *layer < MX_MAX_DEPTH ? end + 1 : NULL;
}

static const char *locate(const mxjit_checkpoint *checkpoint, const char *name, mx_sizes *sizes) {
    *sizes =
        (mx_sizes){checkpoint->language, checkpoint->family ? checkpoint->family->sizes : NULL, 0};
    const char *rest = NULL;
    for (int i = 0; i < MX_COUNT(roots) && !rest; i++)
        rest = within_layer(name, roots[i], &sizes->layer);
    if (rest)
        return rest;
    rest = within_layer(name, "mtp.", &sizes->layer); /* built alike, but counted apart */
    sizes->layer = MX_MAX_DEPTH;
    return rest;
}

mx_sizes mx_sizes_at(const mxjit_checkpoint *checkpoint, const char *name) {
    mx_sizes sizes;
    locate(checkpoint, name, &sizes);
    return sizes;
}

/* What the config does not settle holds for now. It is refused if its shape is ever needed. */
static bool holds(const mx_sizes *sizes, const char *condition) {
    int64_t value;
    return !condition || mx_evaluate(sizes, condition, &value) != MXJIT_OK || value != 0;
}

static bool is_named(const mx_block *block, const mx_linear *linear, const char *path) {
    if (!*block->name)
        return mx_is_among(path, strlen(path), linear->name);
    for (const char *dot = path; (dot = strchr(dot, '.')); dot++)
        if (mx_is_among(path, (size_t)(dot - path), block->name) &&
            mx_is_among(dot + 1, strlen(dot + 1), linear->name))
            return true;
    return false;
}

const mx_linear *mx_linear_of(const mxjit_checkpoint *checkpoint, const char *name) {
    const mx_family *family = checkpoint->family;
    if (!family)
        return NULL;
    mx_sizes sizes;
    const char *path = locate(checkpoint, name, &sizes);
    if (!path)
        return mx_is_among(name, strlen(name), head.name) ? &head : NULL;
    const mx_block *const parts[] = {family->attention, family->feed_forward};
    const mx_linear *found = NULL; /* conditions only choose among blocks that share a name */
    for (int i = 0; i < MX_COUNT(parts); i++)
        for (const mx_block *block = parts[i]; block->name; block++)
            for (const mx_linear *linear = block->linears; linear->name; linear++)
                if (is_named(block, linear, path) && (!found || holds(&sizes, block->when)))
                    found = linear;
    return found;
}

/* ---- Without tensors ---- */

static int first_spelling(const char *name) {
    return (int)strcspn(name, "|");
}

/* Nobody quantizes routers and the output layer unless the config says so layer by layer. */
static bool takes_everything(const mxjit_checkpoint *checkpoint) {
    return checkpoint->options.weights || checkpoint->schemes.spares_routers;
}

static mxjit_status add_block(mxjit_checkpoint *checkpoint, const mx_sizes *sizes, const char *root,
                              const mx_block *block) {
    const mx_family *family = checkpoint->family;
    const mx_method *method = checkpoint->schemes.method;
    bool split = family->experts == MX_FUSED && method && method->splits_gate;
    for (const mx_linear *linear = block->linears; linear->name; linear++) {
        if (!holds(sizes, linear->when) || !holds(sizes, linear->rows) ||
            !holds(sizes, linear->columns) ||
            (linear->cut == MX_ROUTER && takes_everything(checkpoint)))
            continue;
        mx_module module = {.linear = linear};
        if (linear->cut == MX_EXPERTS)
            module.layout = &mx_expert_layouts[split ? MX_NAMED : family->experts];
        (void)snprintf(module.name, sizeof module.name, "%slayers.%d.%.*s%s%.*s", root,
                       (int)sizes->layer, first_spelling(block->name), block->name,
                       *block->name ? "." : "", first_spelling(linear->name), linear->name);
        MX_TRY(mx_modules_add(&checkpoint->modules, &module));
    }
    return MXJIT_OK;
}

static mxjit_status add_layers(mxjit_checkpoint *checkpoint, const char *root) {
    const mx_family *family = checkpoint->family;
    mx_sizes sizes = {checkpoint->language, family->sizes, 0};
    int64_t depth, hidden;
    MX_TRY(mx_evaluate(&sizes, "hidden", &hidden));
    MX_TRY(mx_evaluate(&sizes, "depth", &depth));
    if (depth > MX_MAX_DEPTH)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the model's layers are over the limit of %d",
                       MX_MAX_DEPTH);
    const mx_block *const parts[] = {family->attention, family->feed_forward};
    for (; sizes.layer < depth; sizes.layer++)
        for (int i = 0; i < MX_COUNT(parts); i++)
            for (const mx_block *block = parts[i]; block->name; block++)
                if (holds(&sizes, block->when))
                    MX_TRY(add_block(checkpoint, &sizes, root, block));
    if (takes_everything(checkpoint) || !holds(&sizes, "vocabulary*!tied") ||
        mx_json_truth(mx_json_get(checkpoint->config, "tie_word_embeddings")))
        return MXJIT_OK;
    mx_module module = {.linear = &head};
    bool nested = strcmp(root, "language_model.model.") == 0;
    (void)snprintf(module.name, sizeof module.name, "%s%s", nested ? "language_model." : "",
                   family->head ?: "lm_head");
    return mx_modules_add(&checkpoint->modules, &module);
}

/* A family may be stored under several roots, and only the config's patterns tell which. */
static const char *root_of(const mxjit_checkpoint *checkpoint) {
    for (int i = 0; *roots[i]; i++) {
        char opening[64];
        (void)snprintf(opening, sizeof opening, "%slayers", roots[i]);
        if (mx_schemes_mention(&checkpoint->schemes, i < 2 ? roots[i] : opening))
            return roots[i];
    }
    return checkpoint->family->root ?: "model.";
}

static mxjit_status add_unknown(mxjit_checkpoint *checkpoint, const char *name) {
    mx_module module = {0};
    (void)snprintf(module.name, sizeof module.name, "%s", name);
    return mx_modules_add(&checkpoint->modules, &module);
}

static mxjit_status picks_some(const mxjit_checkpoint *checkpoint, size_t known,
                               const mx_pattern *pattern, bool *picks) {
    *picks = false;
    for (size_t i = 0; i < known && !*picks; i++) {
        const mx_module *module = &checkpoint->modules.all[i];
        size_t length = strlen(module->name);
        *picks = module->layout && strncmp(pattern->text, module->name, length) == 0;
        for (int j = 0; j < mx_module_projections(module) && !*picks; j++) {
            char name[MX_MATRIX_NAME_BYTES];
            mx_name_matrix(module, j, 0, name);
            MX_TRY(mx_pattern_match(pattern, name, picks));
        }
    }
    return MXJIT_OK;
}

/* The config may quantize more than the family's row has: a tower, a draft layer, or layers under
 * other names. Each becomes a module without a shape, so that nobody takes the list for whole. */
static mxjit_status add_the_unknown(mxjit_checkpoint *checkpoint) {
    static const char *const towers[][2] = {{"vision_config", "vis"}, {"audio_config", "audio"}};
    const mx_schemes *schemes = &checkpoint->schemes;
    size_t known = checkpoint->modules.count;
    const char *previous = "";
    for (size_t i = 0; i < schemes->count; i++) {
        const mx_rule *rule = &schemes->rules[i];
        const char *text = rule->pattern.text, *experts = strstr(text, ".experts.");
        if (!rule->scheme.weights.format || rule->scheme.weights.needs_proof ||
            (experts && strncmp(text, previous, (size_t)(experts - text) + 9) == 0))
            continue;
        previous = text;
        bool picks;
        MX_TRY(picks_some(checkpoint, known, &rule->pattern, &picks));
        if (!picks && !rule->implied)
            MX_TRY(add_unknown(checkpoint, text));
        for (int j = 0; j < MX_COUNT(towers) && strcmp(text, "*") == 0; j++)
            if (mx_json_truth(mx_json_get(checkpoint->config, towers[j][0])) &&
                !mx_schemes_mention(schemes, towers[j][1]))
                MX_TRY(add_unknown(checkpoint, towers[j][0]));
    }
    return MXJIT_OK;
}

mxjit_status mx_architecture_add_modules(mxjit_checkpoint *checkpoint) {
    if (!checkpoint->family)
        return mx_refuse_family(checkpoint, "the layers of a folder without weights");
    if (checkpoint->family->partial)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "for the model_type '%.100s', mxjit finds the layers only in the weights",
                       mx_json_text(checkpoint->language, "model_type"));
    MX_TRY(add_layers(checkpoint, root_of(checkpoint)));
    return checkpoint->options.weights ? MXJIT_OK : add_the_unknown(checkpoint);
}

mxjit_status mx_architecture_shape(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                   mx_shape *shape) {
    mx_sizes sizes = mx_sizes_at(checkpoint, module->name);
    int64_t bias;
    MX_TRY(mx_evaluate(&sizes, module->linear->rows, &shape->rows));
    MX_TRY(mx_evaluate(&sizes, module->linear->columns, &shape->columns));
    MX_TRY(mx_evaluate(&sizes, module->linear->bias ?: "0", &bias));
    shape->bias = bias != 0;
    return MXJIT_OK;
}
