#include "runtime/checkpoint/layer.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"
#include "runtime/checkpoint/ranks.h"
#include "runtime/problem/formats.h"
#include "runtime/problem/problem.h"

typedef struct {
    const char *leaf;
    const char *members[MX_MAX_PROJECTIONS];
} fusion_rule;

static const fusion_rule fusions[] = {
    {"qkv_proj", {"q_proj", "k_proj", "v_proj"}},
    {"gate_up_proj", {"gate_proj", "up_proj"}},
    {"fused_qkv_a_proj", {"q_a_proj", "kv_a_proj_with_mqa"}},
};

/* ---- Names ---- */

static const char *leaf_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static void name_sibling(const char *name, const char *leaf, char sibling[MX_LAYER_NAME_BYTES]) {
    (void)snprintf(sibling, MX_LAYER_NAME_BYTES, "%.*s%s", (int)(leaf_of(name) - name), name, leaf);
}

static const fusion_rule *fusion_named(const char *name) {
    for (int i = 0; i < MX_COUNT(fusions); i++)
        if (strcmp(fusions[i].leaf, leaf_of(name)) == 0)
            return &fusions[i];
    return NULL;
}

bool mx_fusion_led_by(const char *name, char fusion[MX_LAYER_NAME_BYTES]) {
    for (int i = 0; i < MX_COUNT(fusions); i++) {
        if (strcmp(fusions[i].members[0], leaf_of(name)) == 0) {
            name_sibling(name, fusions[i].leaf, fusion);
            return true;
        }
    }
    return false;
}

enum { PROJECTION_NAME_BYTES = MX_LAYER_NAME_BYTES + 64 };

static void name_projection(const mx_projection *projection, int expert,
                            char name[PROJECTION_NAME_BYTES]) {
    const mx_module *module = projection->module;
    if (!module->layout)
        (void)snprintf(name, PROJECTION_NAME_BYTES, "%s", module->name);
    else if (module->layout->stacked)
        (void)snprintf(name, PROJECTION_NAME_BYTES, "%s.%s", module->name, projection->leaf);
    else
        (void)snprintf(name, PROJECTION_NAME_BYTES, "%s.%d.%s", module->name, expert,
                       projection->leaf);
}

static mxjit_status list_members(mx_layer *layer, const fusion_rule *fusion) {
    layer->count = fusion->members[2] ? 3 : 2;
    for (int i = 0; i < layer->count; i++) {
        char member[MX_LAYER_NAME_BYTES];
        name_sibling(layer->name, fusion->members[i], member);
        const mx_module *module = mx_module_find(layer->checkpoint, member);
        if (!module)
            return MX_FAIL(MXJIT_UNSUPPORTED, "%s has no layer '%s', nor '%s' to make it from",
                           layer->checkpoint->folder, layer->name, member);
        layer->projections[i] = (mx_projection){.module = module, .leaf = fusion->members[i]};
    }
    return MXJIT_OK;
}

static mxjit_status list_projections(mx_layer *layer) {
    const mx_module *module = mx_module_find(layer->checkpoint, layer->name);
    const fusion_rule *fusion = fusion_named(layer->name);
    if (!module && fusion)
        return list_members(layer, fusion);
    if (!module)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has no layer '%s'", layer->checkpoint->folder,
                       layer->name);
    const mx_expert_layout *layout = module->layout;
    layer->count = !layout ? 1 : layout->projections[2] ? 3 : 2;
    for (int i = 0; i < layer->count; i++)
        layer->projections[i] = (mx_projection){
            .module = module, .leaf = layout ? layout->projections[i] : leaf_of(module->name)};
    return MXJIT_OK;
}

/* ---- Schemes and shapes ---- */

static mxjit_status read_scheme(const mxjit_checkpoint *checkpoint, const char *name,
                                mx_scheme *scheme) {
    if (mx_stored_is_plain(checkpoint, name))
        return MXJIT_UNSUPPORTED;
    MX_TRY(mx_scheme_of(&checkpoint->schemes, name, scheme));
    if (checkpoint->options.flags & MXJIT_CHECKPOINT_WEIGHT_ONLY)
        scheme->acts = (mx_quantizer){0};
    MX_TRY(mx_quantizer_check(&scheme->weights, "weights", name));
    if (!scheme->weights.format)
        return MX_FAIL(
            MXJIT_UNSUPPORTED, "'%s' is not quantized%s", name,
            checkpoint->shards.count ? " by the config, yet its weights are no plain floats" : "");
    if (mx_quantizer_check(&scheme->acts, "activations", name) != MXJIT_OK)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s; it can still run weight-only", mxjit_last_error());
    return MXJIT_OK;
}

static bool same_quantizer(const mx_quantizer *a, const mx_quantizer *b) {
    return a->format == b->format && a->block == b->block && a->scale_rule == b->scale_rule;
}

static mxjit_status check_scheme(const mx_layer *layer, const char *name) {
    mx_scheme scheme;
    MX_TRY(read_scheme(layer->checkpoint, name, &scheme));
    if (same_quantizer(&scheme.weights, &layer->scheme.weights) &&
        same_quantizer(&scheme.acts, &layer->scheme.acts))
        return MXJIT_OK;
    return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' needs one scheme throughout, but '%s' has another",
                   layer->name, name);
}

static mxjit_status find_stored(const mx_layer *layer, const mx_projection *projection,
                                const char *name, mx_stored *stored) {
    const mx_expert_layout *layout = projection->module->layout;
    int64_t stack = layout && layout->stacked ? layer->problem.groups : 0;
    return mx_stored_find(layer->checkpoint, name, &layer->scheme, stack, stored);
}

/* The shape of one of an expert's projections, from [intermediate, hidden]. */
static mx_shape expert_shape(const mx_layer *layer, int index, mx_shape sizes) {
    if (index == layer->count - 1)
        return (mx_shape){sizes.columns, sizes.rows, sizes.bias};
    sizes.rows *= layer->problem.gate == MXJIT_GATE_INTERLEAVED ? 2 : 1;
    return sizes;
}

static mxjit_status read_shape(mx_layer *layer, int index) {
    mx_projection *projection = &layer->projections[index];
    const mx_module *module = projection->module;
    char name[PROJECTION_NAME_BYTES];
    name_projection(projection, 0, name);
    MX_TRY(check_scheme(layer, name));
    if (layer->checkpoint->shards.count == 0) {
        projection->shape =
            module->layout ? expert_shape(layer, index, module->shape) : module->shape;
        return MXJIT_OK;
    }
    mx_stored stored;
    MX_TRY(find_stored(layer, projection, name, &stored));
    projection->shape = stored.shape;
    return MXJIT_OK;
}

static mxjit_status check_fit(const mx_layer *layer, const char *name, mx_shape found,
                              mx_shape wanted) {
    if (found.rows == wanted.rows && found.columns == wanted.columns && found.bias == wanted.bias)
        return MXJIT_OK;
    return MX_FAIL(
        MXJIT_BAD_FILE,
        "%s: '%s' is %" PRId64 " x %" PRId64 " with%s a bias, but the rest of '%s' needs "
        "%" PRId64 " x %" PRId64 " with%s one",
        layer->checkpoint->folder, name, found.rows, found.columns, found.bias ? "" : "out",
        layer->name, wanted.rows, wanted.columns, wanted.bias ? "" : "out");
}

mxjit_status mx_layer_find(const mx_layer *layer, int index, int expert, mx_stored *stored) {
    const mx_projection *projection = &layer->projections[index];
    char name[PROJECTION_NAME_BYTES];
    name_projection(projection, expert, name);
    MX_TRY(check_scheme(layer, name));
    MX_TRY(find_stored(layer, projection, name, stored));
    return check_fit(layer, name, stored->shape, projection->shape);
}

/* ---- Problems ---- */

static mxjit_status size_experts(mx_layer *layer, bool global_scale) {
    int w13_count = layer->problem.gate == MXJIT_GATE_FIRST ? 2 : 1;
    const mx_projection *w2 = &layer->projections[w13_count];
    mx_shape sizes = {w2->shape.columns, w2->shape.rows, w2->shape.bias};
    for (int i = 0; i < w13_count; i++)
        MX_TRY(check_fit(layer, layer->projections[i].leaf, layer->projections[i].shape,
                         expert_shape(layer, i, sizes)));
    mxjit_problem *problem = &layer->problem;
    char beyond[PROJECTION_NAME_BYTES];
    name_projection(w2, problem->groups, beyond);
    if (mx_shards_contain(&layer->checkpoint->shards, beyond, ".weight_scale"))
        return MX_FAIL(MXJIT_BAD_FILE, "%s holds '%s', but its config counts only %d experts",
                       layer->checkpoint->folder, beyond, problem->groups);
    problem->n = w2->columns.count;
    problem->k = w2->rows.count;
    if (global_scale)
        problem->global_scale =
            problem->gate == MXJIT_GATE_NONE ? MXJIT_GLOBAL_SCALE_TENSOR : MXJIT_GLOBAL_SCALE_HALF;
    return MXJIT_OK;
}

static mxjit_status size_linear(mx_layer *layer, bool global_scale) {
    mxjit_problem *problem = &layer->problem;
    problem->k = layer->projections[0].columns.count;
    for (int i = 0; i < layer->count; i++) {
        if (layer->projections[i].columns.count != problem->k)
            return MX_FAIL(MXJIT_UNSUPPORTED, "the members of '%s' differ in K", layer->name);
        problem->n += layer->projections[i].rows.count;
    }
    /* By its name, so that a fusion has one problem whether it is stored whole or in pieces. */
    if (global_scale)
        problem->global_scale =
            fusion_named(layer->name) ? MXJIT_GLOBAL_SCALE_COLUMN : MXJIT_GLOBAL_SCALE_TENSOR;
    return MXJIT_OK;
}

static mxjit_status about(const mx_layer *layer, mxjit_status status) {
    return status ? MX_FAIL(status, "layer '%s': %s", layer->name, mxjit_last_error()) : status;
}

mxjit_status mx_layer_describe(const mxjit_checkpoint *checkpoint, const char *name,
                               mx_layer *layer) {
    MX_TRY(mx_check_given("the checkpoint", checkpoint));
    MX_TRY(mx_check_given("the layer's name", name));
    *layer = (mx_layer){.checkpoint = checkpoint, .name = name};
    MX_TRY(list_projections(layer));
    char first[PROJECTION_NAME_BYTES];
    name_projection(&layer->projections[0], 0, first);
    MX_TRY(read_scheme(checkpoint, first, &layer->scheme));

    const mx_scheme *scheme = &layer->scheme;
    const mx_expert_layout *experts = layer->projections[0].module->layout;
    mxjit_problem *problem = &layer->problem;
    *problem = (mxjit_problem){.size = sizeof *problem,
                               .op = experts ? MXJIT_MOE : MXJIT_GEMM,
                               .weights = scheme->weights.format,
                               .block = scheme->weights.block,
                               .x = checkpoint->options.x,
                               .y = checkpoint->options.y,
                               .flags = checkpoint->options.problem_flags,
                               .acts = scheme->acts.format,
                               .acts_block = scheme->acts.block,
                               .scale_rule = scheme->acts.scale_rule,
                               .gate = experts ? experts->gate : 0};
    if (experts)
        MX_TRY(about(layer, mx_architecture_experts(checkpoint->sizes, problem)));
    for (int i = 0; i < layer->count; i++) {
        MX_TRY(read_shape(layer, i));
        MX_TRY(about(layer, mx_ranks_split(layer, &layer->projections[i])));
        /* Any bias fits f32 exactly, so the config alone decides the problem. */
        if (layer->projections[i].shape.bias)
            problem->bias = MXJIT_F32;
    }
    bool global_scale = mx_format_has_global_scale(mx_format_of(problem->weights));
    MX_TRY((experts ? size_experts : size_linear)(layer, global_scale));
    return about(layer, mx_problem_resolve(problem, problem));
}
