#include "cli/common/mlp.h"

#include <limits.h>
#include <string.h>

#include "cli/common/console.h"
#include "runtime/base/arithmetic.h"

/* mxjit's name for the config's activation, or NULL. */
static const char *read_activation(const char *folder) {
    static const char *const functions[][2] = {
        {"silu", "silu"}, {"swish", "silu"}, {"gelu", "gelu"}, {"gelu_pytorch_tanh", "gelu_tanh"}};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/config.json", folder);
    json_t *config = json_load_file(path, 0, NULL); /* Mistral's folders have none */
    const json_t *language = json_object_get(config, "text_config") ?: config;
    const char *name = json_string_value(json_object_get(language, "hidden_activation"))
                           ?: json_string_value(json_object_get(language, "hidden_act"));
    const char *function = NULL;
    for (int i = 0; i < MX_COUNT(functions); i++)
        if (strcmp(name ?: "silu", functions[i][0]) == 0)
            function = functions[i][1];
    json_decref(config);
    return function;
}

/* Says whether `layer` leads a gate_up_proj that can run so. */
static bool describe_fused(const mxjit_checkpoint *checkpoint, const char *layer,
                           const char *activation, mxjit_problem *problem) {
    const char *leaf = strrchr(layer, '.');
    if (!leaf || (strcmp(leaf, ".gate_proj") != 0 && strcmp(leaf, ".gate_up_proj") != 0))
        return false;
    char fusion[PATH_MAX];
    snprintf(fusion, sizeof fusion, "%.*s.gate_up_proj", (int)(leaf - layer), layer);
    if (mxjit_checkpoint_problem(checkpoint, fusion, problem) != MXJIT_OK || problem->n % 2)
        return false;
    problem->n /= 2;
    problem->gate = MXJIT_GATE_FIRST;
    if (problem->global_scale != MXJIT_GLOBAL_SCALE_NONE)
        problem->global_scale = MXJIT_GLOBAL_SCALE_HALF;
    mxjit_problem resolved = {.size = sizeof resolved};
    return mxjit_problem_set_activation(problem, activation) == MXJIT_OK &&
           mxjit_problem_resolve(problem, &resolved) == MXJIT_OK;
}

/* The fields in which one model's MLPs can differ. */
static json_t *key_of(const mxjit_problem *p) {
    return json_pack("[i, i, i, i, i, i, I, I]", p->weights, p->block, p->acts, p->acts_block,
                     p->scale_rule, p->bias, (json_int_t)p->n, (json_int_t)p->k);
}

static bool is_new(json_t *seen, const mxjit_problem *problem) {
    json_t *key = key_of(problem);
    bool found = false;
    for (size_t i = 0; i < json_array_size(seen); i++)
        found |= json_equal(json_array_get(seen, i), key);
    if (!found)
        json_array_append(seen, key);
    json_decref(key);
    return !found;
}

mxjit_status cli_visit_fused_mlps(const char *folder, const mxjit_checkpoint *checkpoint,
                                  mxjit_problem_visitor *visit, void *context) {
    const char *activation = read_activation(folder), *layer;
    if (!activation)
        return MXJIT_OK;
    json_t *seen = json_array();
    mxjit_status status = MXJIT_OK;
    for (size_t i = 0; status == MXJIT_OK && (layer = mxjit_checkpoint_layer(checkpoint, i)); i++) {
        mxjit_problem problem = {.size = sizeof problem};
        if (describe_fused(checkpoint, layer, activation, &problem) && is_new(seen, &problem))
            status = visit(context, layer, &problem);
    }
    json_decref(seen);
    return status;
}
