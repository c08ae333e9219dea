/* Opening a checkpoint. */
#include "runtime/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"
#include "runtime/checkpoint/listing.h"
#include "runtime/checkpoint/safetensors.h"
#include "runtime/problem/formats.h"

static mxjit_status check_options(mxjit_checkpoint_options *options) {
    if (options->tensor_parallel == 0)
        options->tensor_parallel = 1;
    if (options->rank < 0 || options->rank >= options->tensor_parallel)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "there is no rank %d in a tensor-parallel size of %d", options->rank,
                       options->tensor_parallel);
    if (options->flags >= 2 * MXJIT_CHECKPOINT_FUSED_MLPS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the checkpoint's options have unknown flags");
    if (options->acts && !options->weights)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "a format for activations needs one for weights");
    if (options->family && !mx_family_named(options->family))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "mxjit knows no family '%.100s'; name it as its model_type does",
                       options->family);
    mxjit_problem any = {.size = sizeof any};
    return options->activation ? mxjit_problem_set_activation(&any, options->activation) : MXJIT_OK;
}

static mxjit_status assume_scheme(mxjit_checkpoint *checkpoint) {
    mx_scheme scheme = {.weights.format = checkpoint->options.weights,
                        .acts.format = checkpoint->options.acts};
    MX_TRY(mx_resolve_block("the weights", mx_format_of(scheme.weights.format),
                            &scheme.weights.block));
    if (scheme.acts.format)
        MX_TRY(mx_resolve_block("the activations", mx_format_of(scheme.acts.format),
                                &scheme.acts.block));
    return mx_schemes_add(&checkpoint->schemes, "*", scheme);
}

static mxjit_status in_file(const mxjit_checkpoint *checkpoint, const char *name,
                            mxjit_status status) {
    if (status == MXJIT_OK)
        return status;
    return MX_FAIL(status, "%s/%s: %s", checkpoint->folder, name, mxjit_last_error());
}

static mxjit_status read_schemes(mxjit_checkpoint *checkpoint) {
    const char *name = checkpoint->config_name;
    json_object *config = mx_json_get(checkpoint->config, "quantization_config")
                              ?: mx_json_get(checkpoint->language, "quantization_config");
    if (!config && strcmp(name, "params.json") == 0)
        config = mx_json_get(checkpoint->config, "quantization");
    if (!config) {
        name = "hf_quant_config.json";
        MX_TRY(mx_json_read(checkpoint->folder, name, &checkpoint->side_config));
        config = checkpoint->side_config;
    }
    MX_TRY(in_file(checkpoint, name,
                   mx_schemes_read(checkpoint->language, config, &checkpoint->schemes)));
    /* ModelOpt leaves this mark on a diffusion model that it post-processed, but no record of
     * whether it swizzled the scales. */
    const char *layout = "checkpoint_weight_scale_layout";
    if (checkpoint->shards.count > 0 && !mx_json_get(config, layout) &&
        mx_json_get(checkpoint->config, "_class_name") &&
        mx_json_is(config, "quant_method", "modelopt") &&
        mx_safetensors_has_metadata(checkpoint->shards.files[0], "quantization_config"))
        checkpoint->schemes.unknown = (mx_setting){layout,
                                                   "missing, though ModelOpt may have swizzled the "
                                                   "scales; if it did not, set it to \"linear\"",
                                                   false};
    return MXJIT_OK;
}

/* Mistral's folders may hold both forms, so the weights decide which config describes them. */
static mxjit_status read_config(mxjit_checkpoint *checkpoint) {
    static const char *const names[] = {"config.json", "params.json"};
    bool own_form = mx_shards_contain(&checkpoint->shards, "tok_embeddings", ".weight");
    for (int i = 0; i < 2 && !checkpoint->config; i++) {
        checkpoint->config_name = names[i != own_form];
        MX_TRY(mx_json_read(checkpoint->folder, checkpoint->config_name, &checkpoint->config));
    }
    const json_object *config = checkpoint->config;
    if (!config)
        return MX_FAIL(MXJIT_BAD_FILE, "there is no %s/config.json", checkpoint->folder);
    checkpoint->language = mx_json_get(config, "text_config") ?: mx_json_get(config, "llm_config") ?: config;
    const char *dtype = "";
    for (int i = 0; i < 4 && !*dtype; i++)
        dtype =
            mx_json_text(i < 2 ? config : checkpoint->language, i % 2 ? "torch_dtype" : "dtype");
    if (checkpoint->options.x == MXJIT_NONE)
        checkpoint->options.x = strcmp(dtype, "float16") == 0 ? MXJIT_F16 : MXJIT_BF16;
    return MXJIT_OK;
}

static const mx_family *find_family(const mxjit_checkpoint *checkpoint) {
    if (checkpoint->options.family)
        return mx_family_named(checkpoint->options.family);
    if (strcmp(checkpoint->config_name, "params.json") == 0 &&
        mx_json_get(checkpoint->config, "dim"))
        return mx_family_named("mistral_params");
    return mx_family_named(mx_json_text(checkpoint->language, "model_type"))
               ?: mx_family_named(mx_json_text(checkpoint->config, "model_type"));
}

static mxjit_status fill(mxjit_checkpoint *checkpoint, const char *folder) {
    mxjit_checkpoint_options *options = &checkpoint->options;
    MX_TRY(check_options(options));
    checkpoint->shards.folder = checkpoint->folder = strdup(folder);
    checkpoint->activation = options->activation ? strdup(options->activation) : NULL;
    checkpoint->copies = calloc(1, sizeof *checkpoint->copies);
    if (!checkpoint->folder || !checkpoint->copies ||
        (options->activation && !checkpoint->activation))
        return MX_OUT_OF_MEMORY();
    if (!options->weights)
        MX_TRY(mx_shards_open(checkpoint->folder, &checkpoint->shards));
    MX_TRY(read_config(checkpoint));
    checkpoint->family = find_family(checkpoint);
    options->family = options->activation = NULL;
    MX_TRY(options->weights ? assume_scheme(checkpoint) : read_schemes(checkpoint));
    if (checkpoint->shards.count > 0)
        MX_TRY(mx_list_stored_modules(checkpoint));
    else
        MX_TRY(
            in_file(checkpoint, checkpoint->config_name, mx_architecture_add_modules(checkpoint)));
    mx_modules_sort(&checkpoint->modules);
    return MXJIT_OK;
}

mxjit_status mxjit_checkpoint_open(const char *folder, const mxjit_checkpoint_options *options,
                                   mxjit_checkpoint **checkpoint) {
    MX_TRY(mx_check_given("the place for the checkpoint", checkpoint));
    *checkpoint = NULL;
    MX_TRY(mx_check_given("the folder", folder));
    mxjit_checkpoint_options ours = {0};
    if (options)
        MX_TRY(MX_SIZED_READ(mxjit_checkpoint_options, options, &ours));
    mxjit_checkpoint *opened = calloc(1, sizeof *opened);
    if (!opened)
        return MX_OUT_OF_MEMORY();
    opened->options = ours;
    mxjit_status status = fill(opened, folder);
    if (status == MXJIT_OK)
        *checkpoint = opened;
    else
        mxjit_checkpoint_close(opened);
    return status;
}

void mxjit_checkpoint_close(mxjit_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (mx_copy *next, *copy = checkpoint->copies ? *checkpoint->copies : NULL; copy;
         copy = next) {
        next = copy->next;
        free(copy);
    }
    free((void *)checkpoint->copies);
    free(checkpoint->modules.all);
    mx_shards_close(&checkpoint->shards);
    mx_schemes_free(&checkpoint->schemes);
    json_object_put(checkpoint->unknown_tensors);
    json_object_put(checkpoint->side_config);
    json_object_put(checkpoint->config);
    free(checkpoint->activation);
    free(checkpoint->folder);
    free(checkpoint);
}

const char *mxjit_checkpoint_layer(const mxjit_checkpoint *checkpoint, size_t index) {
    return checkpoint && index < checkpoint->modules.count ? checkpoint->modules.all[index].name
                                                           : NULL;
}

mxjit_status mxjit_checkpoint_tensor(const mxjit_checkpoint *checkpoint, const char *name,
                                     mxjit_tensor *tensor) {
    MX_TRY(mx_check_given("the checkpoint", checkpoint));
    MX_TRY(mx_check_given("the tensor's name", name));
    return mx_shards_find(&checkpoint->shards, name, "", tensor);
}
