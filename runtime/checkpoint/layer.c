#include "runtime/checkpoint/layer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"
#include "runtime/checkpoint/experts.h"
#include "runtime/checkpoint/kinds.h"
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

static void name_sibling(const char *name, const char *leaf, char sibling[MX_LAYER_NAME_BYTES]) {
    (void)snprintf(sibling, MX_LAYER_NAME_BYTES, "%.*s%s", (int)(mx_leaf_of(name) - name), name,
                   leaf);
}

static const fusion_rule *fusion_named(const char *name) {
    for (int i = 0; i < MX_COUNT(fusions); i++)
        if (strcmp(fusions[i].leaf, mx_leaf_of(name)) == 0)
            return &fusions[i];
    return NULL;
}

bool mx_fusion_led_by(const char *name, char fusion[MX_LAYER_NAME_BYTES]) {
    for (int i = 0; i < MX_COUNT(fusions); i++) {
        if (strcmp(fusions[i].members[0], mx_leaf_of(name)) == 0) {
            name_sibling(name, fusions[i].leaf, fusion);
            return true;
        }
    }
    return false;
}

static mxjit_status list_members(mx_layer *layer, const fusion_rule *fusion) {
    layer->count = fusion->members[2] ? 3 : 2;
    for (int i = 0; i < layer->count; i++) {
        char member[MX_LAYER_NAME_BYTES];
        name_sibling(layer->name, fusion->members[i], member);
        layer->projections[i].module = mx_modules_find(&layer->checkpoint->modules, member);
        if (!layer->projections[i].module)
            return MX_FAIL(MXJIT_UNSUPPORTED, "%s has no layer '%s', nor '%s' to make it from",
                           layer->checkpoint->folder, layer->name, member);
    }
    return MXJIT_OK;
}

static mxjit_status list_projections(const mxjit_checkpoint *checkpoint, const char *name,
                                     mx_layer *layer) {
    MX_TRY(mx_check_given("the checkpoint", checkpoint));
    MX_TRY(mx_check_given("the layer's name", name));
    *layer = (mx_layer){.checkpoint = checkpoint, .name = name};
    const mx_module *module = mx_modules_find(&checkpoint->modules, name);
    if (!module && strstr(name, ".experts.") && mx_stored_rank(checkpoint, name) > 0) {
        (void)snprintf(layer->lone.name, sizeof layer->lone.name, "%s", name);
        module = &layer->lone;
    }
    if (!module && fusion_named(name))
        return list_members(layer, fusion_named(name));
    if (!module)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has no layer '%s'", checkpoint->folder, name);
    layer->count = mx_module_projections(module);
    for (int i = 0; i < layer->count; i++)
        layer->projections[i] = (mx_projection){.module = module, .index = i};
    return MXJIT_OK;
}

/* ---- Schemes ---- */

static mxjit_status read_scheme(const mx_layer *layer, int index, int expert, mx_scheme *scheme) {
    const mx_projection *projection = &layer->projections[index];
    char name[MX_MATRIX_NAME_BYTES];
    mx_name_matrix(projection->module, projection->index, expert, name);
    return mx_matrix_scheme(layer->checkpoint, projection->module, name, scheme);
}

static bool same_quantizer(const mx_quantizer *a, const mx_quantizer *b) {
    return a->format == b->format && a->block == b->block && a->scale_rule == b->scale_rule &&
           a->tile_rows == b->tile_rows && a->tile_columns == b->tile_columns;
}

static mxjit_status check_scheme(const mx_layer *layer, int index, int expert) {
    mx_scheme scheme;
    MX_TRY(read_scheme(layer, index, expert, &scheme));
    if (same_quantizer(&scheme.weights, &layer->scheme.weights) &&
        same_quantizer(&scheme.acts, &layer->scheme.acts))
        return MXJIT_OK;
    char name[MX_MATRIX_NAME_BYTES];
    mx_name_matrix(layer->projections[index].module, layer->projections[index].index, expert, name);
    return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' needs one scheme throughout, but '%s' has another",
                   layer->name, name);
}

/* One stands for all, unless the config speaks of single experts. */
static int experts_to_check(const mx_layer *layer) {
    enum { MOST = 1 << 16 };
    const mx_module *module = layer->projections[0].module;
    mx_sizes sizes = mx_sizes_at(layer->checkpoint, module->name);
    int64_t experts = 1;
    if (!module->layout || module->place != MX_APART ||
        !layer->checkpoint->schemes.tells_experts_apart ||
        mx_evaluate(&sizes, "experts", &experts) != MXJIT_OK)
        return 1;
    return (int)mx_min(mx_max(experts, 1), MOST);
}

mxjit_status mxjit_checkpoint_kind(const mxjit_checkpoint *checkpoint, const char *layer,
                                   mxjit_layer_kind *kind) {
    MX_TRY(mx_check_given("the place for the kind", kind));
    mx_layer listed;
    MX_TRY(list_projections(checkpoint, layer, &listed));
    *kind = MXJIT_LAYER_PLAIN;
    for (int expert = experts_to_check(&listed) - 1;
         expert >= 0 && *kind != MXJIT_LAYER_BLOCK_SCALED; expert--) {
        for (int i = 0; i < listed.count && i < MX_MAX_PROJECTIONS; i++) {
            const mx_projection *projection = &listed.projections[i];
            char name[MX_MATRIX_NAME_BYTES];
            mx_name_matrix(projection->module, projection->index, expert, name);
            *kind = mx_max(*kind, mx_matrix_kind(checkpoint, projection->module, name));
        }
    }
    return MXJIT_OK;
}

/* ---- Shapes ---- */

static mxjit_status check_input_scale(const mx_layer *layer, const mx_stored *stored) {
    if (!stored->input_scale_type)
        return MXJIT_OK;
    if (layer->problem.op != MXJIT_GEMM)
        return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit cannot apply tensor '%s'",
                       stored->input_scale.name);
    if (layer->checkpoint->options.flags & MXJIT_CHECKPOINT_SCALES_INPUT)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' needs its caller's help: x must be multiplied by '%s'",
                   layer->name, stored->input_scale.name);
}

static mxjit_status find_stored(const mx_layer *layer, int index, int expert,
                                char name[MX_MATRIX_NAME_BYTES], mx_stored *stored) {
    const mx_projection *projection = &layer->projections[index];
    bool stacked = projection->module->place != MX_APART;
    mx_name_matrix(projection->module, projection->index, expert, name);
    MX_TRY(mx_stored_find(layer->checkpoint, name, &layer->scheme,
                          stacked ? layer->problem.groups : 0, stored));
    return check_input_scale(layer, stored);
}

static int w2_index(const mx_layer *layer) {
    return layer->count == 3 ? 2 : 1;
}

/* The shape of one of an expert's projections, from [intermediate, hidden]. */
static mx_shape expert_shape(const mx_layer *layer, int index, mx_shape sizes) {
    if (index == w2_index(layer))
        return (mx_shape){sizes.columns, sizes.rows, sizes.bias};
    sizes.rows *= layer->projections[0].module->layout->fused ? 2 : 1;
    return sizes;
}

static mxjit_status about(const mx_layer *layer, mxjit_status status) {
    return status ? MX_FAIL(status, "layer '%s': %s", layer->name, mxjit_last_error()) : status;
}

static bool same_bytes(const mxjit_tensor *a, const mxjit_tensor *b) {
    return a->bytes == b->bytes && (a->bytes == 0 || memcmp(a->data, b->data, a->bytes) == 0);
}

static mxjit_status read_shapes(mx_layer *layer) {
    mx_stored stored[MX_MAX_PROJECTIONS];
    for (int i = 0; i < layer->count; i++) {
        mx_projection *projection = &layer->projections[i];
        char name[MX_MATRIX_NAME_BYTES];
        if (layer->checkpoint->shards.count == 0) {
            MX_TRY(about(layer, mx_architecture_shape(layer->checkpoint, projection->module,
                                                      &projection->shape)));
            if (projection->module->layout)
                projection->shape = expert_shape(layer, i, projection->shape);
            continue;
        }
        MX_TRY(find_stored(layer, i, 0, name, &stored[i]));
        projection->shape = stored[i].shape;
        if (!same_bytes(&stored[i].input_scale, &stored[0].input_scale))
            return MX_FAIL(MXJIT_UNSUPPORTED, "the members of '%s' scale x differently",
                           layer->name);
    }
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
    char name[MX_MATRIX_NAME_BYTES];
    if (expert > 0 && layer->projections[index].module->place == MX_APART)
        MX_TRY(check_scheme(layer, index, expert));
    MX_TRY(find_stored(layer, index, expert, name, stored));
    return check_fit(layer, name, stored->shape, layer->projections[index].shape);
}

/* ---- Problems ---- */

static mxjit_status check_experts(const mx_layer *layer) {
    const mx_module *module = layer->projections[0].module;
    mx_shape w13 = layer->projections[0].shape, w2 = layer->projections[w2_index(layer)].shape;
    if (module->layout->fused && w13.columns == 2 * w2.rows && w13.rows == w2.columns)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "'%s' has its blocks along N, and mxjit needs them along K", layer->name);
    for (int i = 0; i < w2_index(layer); i++)
        MX_TRY(check_fit(layer, module->layout->projections[i], layer->projections[i].shape,
                         expert_shape(layer, i, (mx_shape){w2.columns, w2.rows, w2.bias})));
    char beyond[MX_MATRIX_NAME_BYTES];
    mx_name_matrix(module, w2_index(layer), layer->problem.groups, beyond);
    if (module->place == MX_APART && mx_stored_rank(layer->checkpoint, beyond) > 0)
        return MX_FAIL(MXJIT_BAD_FILE, "%s holds '%s', but its config counts only %d experts",
                       layer->checkpoint->folder, beyond, layer->problem.groups);
    return MXJIT_OK;
}

static mxjit_status size_experts(mx_layer *layer, int64_t block) {
    mxjit_problem *problem = &layer->problem;
    MX_TRY(check_experts(layer));
    mx_projection *w2 = &layer->projections[w2_index(layer)];
    mx_span share;
    MX_TRY(
        about(layer, mx_ranks_share_experts(layer->checkpoint, w2->shape.columns, block, &share)));
    problem->n = share.count;
    problem->k = w2->shape.rows;
    w2->share = (mx_share){.rows = {{0, problem->k}}, .runs = 1, .columns = share};
    mx_share w13 = {.rows = {share}, .runs = 1, .columns = {0, problem->k}};
    if (problem->gate == MXJIT_GATE_INTERLEAVED)
        w13.rows[0] = (mx_span){2 * share.first, 2 * share.count};
    else if (w2->module->layout->fused)
        w13.rows[w13.runs++] = (mx_span){w2->shape.columns + share.first, share.count};
    for (int i = 0; i < w2_index(layer); i++)
        layer->projections[i].share = w13;
    problem->global_scale =
        problem->gate == MXJIT_GATE_NONE ? MXJIT_GLOBAL_SCALE_TENSOR : MXJIT_GLOBAL_SCALE_HALF;
    return MXJIT_OK;
}

static mxjit_status size_linear(mx_layer *layer, int64_t block) {
    mxjit_problem *problem = &layer->problem;
    for (int i = 0; i < layer->count; i++) {
        mx_projection *projection = &layer->projections[i];
        const mx_share *share = &projection->share;
        MX_TRY(about(layer, mx_ranks_share(layer->checkpoint, projection->module->name,
                                           projection->shape, block, &projection->share)));
        if (i > 0 && share->columns.count != problem->k)
            return MX_FAIL(MXJIT_UNSUPPORTED, "the members of '%s' differ in K", layer->name);
        problem->k = share->columns.count;
        for (int run = 0; run < share->runs; run++)
            problem->n += share->rows[run].count;
    }
    const mx_projection *first = &layer->projections[0];
    if (first->share.groups) {
        if (first->shape.bias)
            return MX_FAIL(MXJIT_UNSUPPORTED, "'%s' has a bias for each group", layer->name);
        problem->op = MXJIT_BMM;
        problem->groups = (int32_t)first->share.groups;
        problem->n /= problem->groups;
    }
    /* By its name, so that a fusion has one problem whether it is stored whole or in pieces. */
    problem->global_scale =
        fusion_named(layer->name) ? MXJIT_GLOBAL_SCALE_COLUMN : MXJIT_GLOBAL_SCALE_TENSOR;
    return MXJIT_OK;
}

mxjit_status mx_layer_describe(const mxjit_checkpoint *checkpoint, const char *name,
                               mx_layer *layer) {
    MX_TRY(list_projections(checkpoint, name, layer));
    MX_TRY(read_scheme(layer, 0, 0, &layer->scheme));
    const mx_scheme *scheme = &layer->scheme;
    const mx_module *module = layer->projections[0].module;
    mxjit_problem *problem = &layer->problem;
    *problem = (mxjit_problem){.size = sizeof *problem,
                               .op = module->layout ? MXJIT_MOE : MXJIT_GEMM,
                               .weights = scheme->weights.format,
                               .block = scheme->weights.block,
                               .x = checkpoint->options.x,
                               .y = checkpoint->options.y,
                               .flags = checkpoint->options.problem_flags,
                               .acts = scheme->acts.format,
                               .acts_block = scheme->acts.block,
                               .scale_rule = scheme->acts.scale_rule};
    if (module->layout)
        MX_TRY(about(layer, mx_experts_describe(checkpoint, module, problem)));
    for (int i = 1, count = experts_to_check(layer) * layer->count; i < count; i++)
        MX_TRY(check_scheme(layer, i % layer->count, i / layer->count));
    MX_TRY(read_shapes(layer));
    int64_t block = mx_max(scheme->weights.block, scheme->acts.block);
    MX_TRY((module->layout ? size_experts : size_linear)(layer, block));
    if (!mx_format_has_global_scale(mx_format_of(problem->weights)))
        problem->global_scale = MXJIT_GLOBAL_SCALE_NONE;
    /* Any bias fits f32 exactly, so the config alone decides the problem. */
    for (int i = 0; i < layer->count; i++)
        problem->bias = layer->projections[i].shape.bias ? MXJIT_F32 : problem->bias;
    return about(layer, mx_problem_resolve(problem, problem));
}
