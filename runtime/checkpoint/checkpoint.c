/* Opening a checkpoint, and its list of modules. */
#include "runtime/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"
#include "runtime/checkpoint/stored.h"
#include "runtime/problem/formats.h"

const mx_expert_layout mx_expert_layouts[MX_EXPERT_LAYOUTS] = {
    [MX_EXPERTS_NAMED] = {{"gate_proj", "up_proj", "down_proj"}, MXJIT_GATE_FIRST, false},
    [MX_EXPERTS_NUMBERED] = {{"w1", "w3", "w2"}, MXJIT_GATE_FIRST, false},
    [MX_EXPERTS_INTERLEAVED] = {{"gate_up_proj", "down_proj"}, MXJIT_GATE_INTERLEAVED, false},
    [MX_EXPERTS_UNGATED] = {{"up_proj", "down_proj"}, MXJIT_GATE_NONE, false},
    [MX_EXPERTS_STACKED] = {{"gate_up_proj", "down_proj"}, MXJIT_GATE_INTERLEAVED, true},
};

mxjit_status mx_module_add(mxjit_checkpoint *checkpoint, const char *stem, const char *leaf,
                           const mx_expert_layout *layout, mx_shape shape) {
    if (checkpoint->count == checkpoint->capacity) {
        size_t capacity = 2 * checkpoint->capacity + 64;
        mx_module *modules = realloc(checkpoint->modules, capacity * sizeof *modules);
        if (!modules)
            return MX_OUT_OF_MEMORY();
        checkpoint->modules = modules;
        checkpoint->capacity = capacity;
    }
    mx_module *module = &checkpoint->modules[checkpoint->count++];
    *module = (mx_module){.layout = layout, .shape = shape};
    (void)snprintf(module->name, MX_LAYER_NAME_BYTES, "%s%s%s", stem, leaf ? "." : "",
                   leaf ? leaf : "");
    return MXJIT_OK;
}

/* A module opens with its name, so a name serves as a key too. */
static int by_name(const void *left, const void *right) {
    return strverscmp(left, right);
}

const mx_module *mx_module_find(const mxjit_checkpoint *checkpoint, const char *name) {
    if (checkpoint->count == 0)
        return NULL;
    return bsearch(name, checkpoint->modules, checkpoint->count, sizeof(mx_module), by_name);
}

static void sort_modules(mxjit_checkpoint *checkpoint) {
    mx_module *modules = checkpoint->modules;
    size_t kept = 0;
    if (checkpoint->count > 0)
        qsort(modules, checkpoint->count, sizeof *modules, by_name);
    for (size_t i = 0; i < checkpoint->count; i++)
        if (kept == 0 || by_name(&modules[kept - 1], &modules[i]) != 0)
            modules[kept++] = modules[i];
    checkpoint->count = kept;
}

static mxjit_status check_options(mxjit_checkpoint_options *options) {
    if (options->tensor_parallel == 0)
        options->tensor_parallel = 1;
    if (options->rank < 0 || options->rank >= options->tensor_parallel)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "there is no rank %d in a tensor-parallel size of %d", options->rank,
                       options->tensor_parallel);
    if (options->flags & ~(uint32_t)(MXJIT_CHECKPOINT_WEIGHT_ONLY | MXJIT_CHECKPOINT_SHARE_X_SCALE))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the checkpoint's options have unknown flags");
    if (options->acts && !options->weights)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "a format for activations needs one for weights");
    return MXJIT_OK;
}

static mxjit_status assume_scheme(mxjit_checkpoint *checkpoint) {
    mx_scheme scheme = {.weights.format = checkpoint->options.weights,
                        .acts.format = checkpoint->options.acts};
    MX_TRY(mx_resolve_block("the weights", mx_format_of(scheme.weights.format),
                            &scheme.weights.block));
    if (scheme.acts.format)
        MX_TRY(mx_resolve_block("the activations", mx_format_of(scheme.acts.format),
                                &scheme.acts.block));
    return mx_schemes_add(&checkpoint->schemes, "*", false, scheme);
}

static mxjit_status in_file(const mxjit_checkpoint *checkpoint, const char *name,
                            mxjit_status status) {
    if (status == MXJIT_OK)
        return status;
    return MX_FAIL(status, "%s/%s: %s", checkpoint->folder, name, mxjit_last_error());
}

static mxjit_status read_schemes(mxjit_checkpoint *checkpoint) {
    json_t *config = mx_json_get(checkpoint->config, "quantization_config");
    if (!config)
        config = mx_json_get(checkpoint->sizes, "quantization_config");
    if (config)
        return in_file(checkpoint, "config.json", mx_schemes_read(config, &checkpoint->schemes));
    const char *name = "hf_quant_config.json";
    MX_TRY(mx_json_read(checkpoint->folder, name, &checkpoint->side_config));
    return in_file(checkpoint, name,
                   mx_schemes_read(checkpoint->side_config, &checkpoint->schemes));
}

static mxjit_status read_config(mxjit_checkpoint *checkpoint) {
    MX_TRY(mx_json_read(checkpoint->folder, "config.json", &checkpoint->config));
    const json_t *config = checkpoint->config;
    if (!config)
        return MX_FAIL(MXJIT_BAD_FILE, "there is no %s/config.json", checkpoint->folder);
    checkpoint->sizes = mx_json_get(config, "text_config") ?: config;
    bool half =
        mx_json_is(config, "dtype", "float16") || mx_json_is(config, "torch_dtype", "float16");
    if (checkpoint->options.x == MXJIT_NONE)
        checkpoint->options.x = half ? MXJIT_F16 : MXJIT_BF16;
    return MXJIT_OK;
}

static mxjit_status fill(mxjit_checkpoint *checkpoint, const char *folder) {
    MX_TRY(check_options(&checkpoint->options));
    checkpoint->shards.folder = checkpoint->folder = strdup(folder);
    if (!checkpoint->folder)
        return MX_OUT_OF_MEMORY();
    MX_TRY(read_config(checkpoint));
    if (checkpoint->options.weights) {
        MX_TRY(assume_scheme(checkpoint));
    } else {
        MX_TRY(read_schemes(checkpoint));
        MX_TRY(mx_shards_open(checkpoint->folder, &checkpoint->shards));
    }
    if (checkpoint->shards.count > 0)
        MX_TRY(mx_stored_add_modules(checkpoint));
    else
        MX_TRY(in_file(checkpoint, "config.json", mx_architecture_add_modules(checkpoint)));
    sort_modules(checkpoint);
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
    free(checkpoint->modules);
    mx_shards_close(&checkpoint->shards);
    mx_schemes_free(&checkpoint->schemes);
    json_decref(checkpoint->side_config);
    json_decref(checkpoint->config);
    free(checkpoint->folder);
    free(checkpoint);
}

const char *mxjit_checkpoint_layer(const mxjit_checkpoint *checkpoint, size_t index) {
    return checkpoint && index < checkpoint->count ? checkpoint->modules[index].name : NULL;
}

mxjit_status mxjit_checkpoint_tensor(const mxjit_checkpoint *checkpoint, const char *name,
                                     mxjit_tensor *tensor) {
    MX_TRY(mx_check_given("the checkpoint", checkpoint));
    MX_TRY(mx_check_given("the tensor's name", name));
    return mx_shards_find(&checkpoint->shards, name, "", tensor);
}
