#include "runtime/checkpoint/listing.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/status.h"
#include "runtime/checkpoint/stored.h"

/* Any other tensor of a matrix may change its product in a way that we do not follow. The later
 * ones here are idle, or are the KV cache's. */
static const char known_tensors[] =
    "weight weight_packed weight_scale weight_scale_inv scale weight_scale_2 weight_global_scale "
    "bias input_scale input_scale_2 input_global_scale activation_scale pre_quant_scale "
    "weight_shape weight_zero_point input_zero_point output_zero_point output_scale "
    "q_scale k_scale v_scale k_bias v_bias";

static bool cut_ending(char *name, const char *ending) {
    size_t length = strlen(name), tail = strlen(ending);
    bool found = length > tail && strcmp(name + length - tail, ending) == 0;
    if (found)
        name[length - tail] = 0;
    return found;
}

/* Two experts are tried, so that a layer is not taken for another kind because one tensor is lost.
 * A gate counts as lost if the family has one. */
static void find_layout(const mxjit_checkpoint *checkpoint, mx_module *module) {
    for (module->place = MX_APART; module->place < MX_LOST; module->place++) {
        for (int i = 0; i < 2 * MX_EXPERT_LAYOUTS; i++) {
            char name[MX_MATRIX_NAME_BYTES];
            module->layout = &mx_expert_layouts[i / 2];
            mx_name_matrix(module, 0, i % 2, name);
            if (mx_stored_rank(checkpoint, name) < (module->place == MX_APART ? 1 : 3))
                continue;
            if (i / 2 == MX_UNGATED && checkpoint->family && !checkpoint->activation &&
                checkpoint->family->experts != MX_UNGATED)
                module->layout = &mx_expert_layouts[MX_NAMED];
            return;
        }
    }
}

static mxjit_status add_experts(mxjit_checkpoint *checkpoint, mx_module *module) {
    mx_modules *modules = &checkpoint->modules;
    mx_module *last = modules->count ? &modules->all[modules->count - 1] : NULL;
    if (last && strcmp(last->name, module->name) == 0) {
        last->scaled |= module->scaled;
        return MXJIT_OK;
    }
    find_layout(checkpoint, module);
    return mx_modules_add(modules, module);
}

static bool is_projection(const char *leaf) {
    for (const mx_expert_layout *layout = mx_expert_layouts;
         layout < mx_expert_layouts + MX_EXPERT_LAYOUTS; layout++)
        for (int i = 0; i < MX_MAX_PROJECTIONS && layout->projections[i]; i++)
            if (strcmp(layout->projections[i], leaf) == 0)
                return true;
    return false;
}

static mxjit_status add_module_of(mxjit_checkpoint *checkpoint, const char *tensor) {
    mx_module module = {0};
    char *name = module.name;
    if (snprintf(name, MX_LAYER_NAME_BYTES, "%s", tensor) >= MX_LAYER_NAME_BYTES)
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s: the name of tensor '%s' is over %d bytes long",
                       checkpoint->folder, name, MX_LAYER_NAME_BYTES - 1);
    char *experts = strstr(name, ".experts.");
    if (experts) {
        module.scaled = strstr(experts, "scale") != NULL;
        experts[strlen(".experts")] = 0;
        return add_experts(checkpoint, &module);
    }
    /* Scales count too, so that a layer is listed even if its codes are lost or oddly named. */
    if (!cut_ending(name, ".weight") && !cut_ending(name, ".weight_packed") &&
        !cut_ending(name, ".weight_scale") && !cut_ending(name, "_weight_scale"))
        return MXJIT_OK;
    int64_t rank = mx_stored_rank(checkpoint, name);
    module.scaled = mx_stored_has_scales(checkpoint, name);
    if (rank == 3 && is_projection(mx_leaf_of(name))) {
        size_t stem = (size_t)(mx_leaf_of(name) - name);
        (void)snprintf(name + stem, MX_LAYER_NAME_BYTES - stem, "experts");
        return add_experts(checkpoint, &module);
    }
    bool wanted = rank == 2 || (rank != 1 && module.scaled);
    return wanted ? mx_modules_add(&checkpoint->modules, &module) : MXJIT_OK;
}

static mxjit_status note_if_unknown(mxjit_checkpoint *checkpoint, const char *tensor) {
    const char *leaf = mx_leaf_of(tensor);
    if (leaf == tensor || mx_is_among(leaf, strlen(leaf), known_tensors))
        return MXJIT_OK;
    char matrix[MX_LAYER_NAME_BYTES];
    (void)snprintf(matrix, sizeof matrix, "%.*s", (int)(leaf - tensor - 1), tensor);
    json_object *name = json_object_new_string(tensor);
    if (name && json_object_object_add(checkpoint->unknown_tensors, matrix, name) == 0)
        return MXJIT_OK;
    json_object_put(name);
    return MX_OUT_OF_MEMORY();
}

mxjit_status mx_list_stored_modules(mxjit_checkpoint *checkpoint) {
    checkpoint->unknown_tensors = json_object_new_object();
    if (!checkpoint->unknown_tensors)
        return MX_OUT_OF_MEMORY();
    MX_JSON_EACH(home, checkpoint->shards.homes) {
        MX_TRY(add_module_of(checkpoint, home->k));
        MX_TRY(note_if_unknown(checkpoint, home->k));
    }
    return MXJIT_OK;
}
