#include "tests/ops/model_folder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "mxjit_host.h"

#define CT(weights, acts)                                                                          \
    "{'quant_method': 'compressed-tensors', 'ignore': ['lm_head', 're:.*gate$'], "                 \
    "'config_groups': {'g': {'targets': ['Linear'], 'weights': {'type': 'float', " weights "}, "   \
    "'input_activations': {'type': 'float', " weights ", 'dynamic': " acts "}}}}"

#define QUARK_TENSOR(dtype)                                                                        \
    "{'dtype': '" dtype "', 'qscheme': 'per_group', 'group_size': 32, 'scale_format': 'e8m0', "    \
    "'scale_calculation_mode': 'even', 'is_dynamic': true}"

#define QUARK(weights, acts)                                                                       \
    "{'quant_method': 'quark', 'exclude': ['lm_head', '*.gate'], 'global_quant_config': "          \
    "{'weight': " QUARK_TENSOR(weights) ", 'input_tensors': " QUARK_TENSOR(acts) "}}"

const dialect dialects[DIALECTS] = {
    [CT_NVFP4] = {CT("'num_bits': 4, 'strategy': 'tensor_group', 'group_size': 16", "'local'"),
                  MXJIT_NVFP4, MXJIT_NVFP4, "weight_packed", "weight_global_scale",
                  "input_global_scale", true},
    [MODELOPT_NVFP4] = {"{'quant_method': 'modelopt', 'quant_algo': 'NVFP4', "
                        "'ignore': ['lm_head', '*.gate']}",
                        MXJIT_NVFP4, MXJIT_NVFP4, "weight", "weight_scale_2", "input_scale", false},
    [QUARK_MXFP6] = {QUARK("fp6_e2m3", "fp6_e2m3"), MXJIT_MXFP6_E2M3, MXJIT_MXFP6_E2M3,
                     .codes = "weight"},
    [QUARK_W4A6] = {QUARK("fp4", "fp6_e3m2"), MXJIT_MXFP4, MXJIT_MXFP6_E3M2, .codes = "weight"},
    [CT_MXFP8] = {CT("'num_bits': 8, 'strategy': 'group', 'group_size': 32, "
                     "'scale_dtype': 'torch.uint8'",
                     "true"),
                  MXJIT_MXFP8_E4M3, MXJIT_MXFP8_E4M3, .codes = "weight"},
};

void *lasting(size_t count, size_t each) {
    enum { ALIGNMENT = 16 };
    char *text = test_format("%*s", (int)(count * each) + ALIGNMENT, "");
    return memset(text + -(uintptr_t)text % ALIGNMENT, 0, count * each);
}

void write_json(const char *name, const char *json) {
    char *text = test_format("%s", json);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    (void)remove(test_scratch_path(name)); /* overwriting would wait for the disk */
    write_text(name, text);
}

void write_config(const char *members) {
    write_json("config.json", test_format("{'model_type': 'llama', 'num_hidden_layers': 1, "
                                          "'hidden_size': 64, 'intermediate_size': 128, "
                                          "'num_attention_heads': 4, 'num_key_value_heads': 2, %s}",
                                          members));
}

model_folder folder_begin(int dialect_index, const char *more_members) {
    const dialect *chosen = &dialects[dialect_index];
    write_config(test_format("%s 'quantization_config': %s", more_members, chosen->quantization));
    return (model_folder){.dialect = chosen, .dice = {test_seed()}};
}

static void add_tensor(model_folder *folder, const char *stem, const char *leaf,
                       mxjit_tensor tensor) {
    ck_assert_uint_lt(folder->count, MAX_TENSORS);
    tensor.name = test_format("%s.%s", stem, leaf);
    folder->tensors[folder->count++] = tensor;
}

static void add_scalar(model_folder *folder, const char *stem, const char *leaf, float multiplier) {
    float *value = lasting(1, sizeof *value);
    *value = folder->dialect->divisors ? 1 / multiplier : multiplier;
    add_tensor(folder, stem, leaf, tensor_of("", "F32", 1, 0, value, sizeof *value));
}

static float *gaussians(model_folder *folder, size_t count, float deviation) {
    float *values = lasting(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = dice_normal(&folder->dice) * deviation;
    return values;
}

stored_matrix folder_add(model_folder *folder, const char *name, matrix_spec spec) {
    const dialect *d = folder->dialect;
    size_t count = (size_t)spec.rows * (size_t)spec.columns;
    size_t code_bytes = count * (size_t)mxjit_type_bits(d->weights) / 8;
    size_t blocks = count / (size_t)mxjit_type_block(d->weights);
    spec.global_scale = spec.global_scale > 0 ? spec.global_scale : 2e-4F;
    spec.x_global_scale = spec.x_global_scale > 0 ? spec.x_global_scale : 0x1p-8F;
    if (d->divisors) /* as it will be read back, since the last bit decides ties */
        spec.x_global_scale = 1 / (1 / spec.x_global_scale);
    float deviation = d->global_scale ? 600 * spec.global_scale : 0.125F;
    stored_matrix matrix = {spec, gaussians(folder, count, deviation),
                            spec.bias ? gaussians(folder, (size_t)spec.rows, 1) : NULL,
                            lasting(blocks, 1)};
    mxjit_quantize_args to = {.size = sizeof to,
                              .format = d->weights,
                              .values_type = MXJIT_F32,
                              .rows = spec.rows,
                              .columns = spec.columns,
                              .values = matrix.values,
                              .global_scale = d->global_scale ? &spec.global_scale : NULL,
                              .codes = lasting(code_bytes, 1),
                              .scales = matrix.scales};
    mxjit_dequantize_args back = {.size = sizeof back,
                                  .format = d->weights,
                                  .rows = spec.rows,
                                  .columns = spec.columns,
                                  .codes = to.codes,
                                  .scales = to.scales,
                                  .global_scale = to.global_scale,
                                  .values_type = MXJIT_F32,
                                  .values = matrix.values};
    ASSERT_OK(mxjit_host_quantize(&to));
    ASSERT_OK(mxjit_host_dequantize(&back));
    add_tensor(folder, name, d->codes,
               tensor_of("", code_bytes == count ? "F8_E4M3" : "U8", spec.rows,
                         (int64_t)code_bytes / spec.rows, to.codes, code_bytes));
    add_tensor(folder, name, "weight_scale",
               tensor_of("", d->global_scale ? "F8_E4M3" : "U8", spec.rows,
                         (int64_t)blocks / spec.rows, to.scales, blocks));
    if (d->global_scale) {
        add_scalar(folder, name, d->global_scale, spec.global_scale);
        add_scalar(folder, name, d->x_global_scale, spec.x_global_scale);
    }
    if (spec.bias)
        add_tensor(folder, name, "bias",
                   tensor_of("", "F32", spec.rows, 0, matrix.bias, (size_t)spec.rows * 4));
    return matrix;
}

mxjit_tensor *folder_tensor(model_folder *folder, const char *name) {
    size_t i = 0;
    while (i < folder->count && strcmp(folder->tensors[i].name, name) != 0)
        i++;
    ck_assert_uint_lt(i, folder->count);
    return &folder->tensors[i];
}

void folder_write(const model_folder *folder, int files) {
    const char *map = "";
    for (int file = 0; file < files; file++) {
        const char *name =
            files > 1 ? test_format("part-%d.safetensors", file) : "model.safetensors";
        mxjit_tensor tensors[MAX_TENSORS];
        size_t count = 0;
        for (size_t i = (size_t)file; i < folder->count; i += (size_t)files) {
            tensors[count++] = folder->tensors[i];
            map =
                test_format("%s%s'%s': '%s'", map, *map ? ", " : "", folder->tensors[i].name, name);
        }
        ASSERT_OK(mxjit_safetensors_write(test_scratch_path(name), tensors, count));
    }
    if (files > 1)
        write_json("model.safetensors.index.json", test_format("{'weight_map': {%s}}", map));
}

mxjit_status open_scratch(mxjit_checkpoint_options options, mxjit_checkpoint **checkpoint) {
    options.size = sizeof options;
    return mxjit_checkpoint_open(test_scratch_path(""), &options, checkpoint);
}

mxjit_checkpoint *must_open(const char *folder, mxjit_checkpoint_options options) {
    options.size = sizeof options;
    mxjit_checkpoint *checkpoint;
    ASSERT_OK(mxjit_checkpoint_open(folder, &options, &checkpoint));
    return checkpoint;
}

static mxjit_status append_problem(void *context, const char *layer, const mxjit_problem *p) {
    (void)layer;
    const char **list = context;
    *list = test_format(
        "%s%s %s/%s %" PRId64 "x%" PRId64 "%s%s%s\n", *list,
        p->top_k ? test_format("moe%d/%d", p->top_k, p->groups) : "gemm",
        mxjit_type_name(p->weights), mxjit_type_name(p->acts ? p->acts : p->x), p->n, p->k,
        p->bias ? " bias" : "", p->global_scale == MXJIT_GLOBAL_SCALE_COLUMN ? " columns" : "",
        p->activation && !p->top_k ? test_format(" %s", mxjit_problem_activation(p)) : "");
    return MXJIT_OK;
}

const char *list_problems(const mxjit_checkpoint *checkpoint) {
    const char *list = "";
    ASSERT_OK(mxjit_checkpoint_problems(checkpoint, append_problem, (void *)&list));
    return list;
}

mxjit_status pass_matrix(void *context, const mxjit_stored_matrix *matrix) {
    (void)context, (void)matrix;
    return MXJIT_OK;
}

float *read_floats(const char *path, const char *name, int64_t count) {
    mxjit_safetensors *file;
    mxjit_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(mxjit_safetensors_open(path, &file));
    ASSERT_OK(mxjit_safetensors_find(file, name, &tensor));
    mxjit_type type = strcmp(tensor.dtype, "F32") == 0 ? MXJIT_F32 : MXJIT_BF16;
    ck_assert_uint_eq(tensor.bytes, count * mxjit_type_bits(type) / 8);
    float *values = lasting((size_t)count, sizeof *values);
    ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, tensor.data, type, (size_t)count));
    mxjit_safetensors_close(file);
    return values;
}

void assert_near(const float *got, const float *wanted, int64_t count, double tolerance) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)wanted[i] * wanted[i];
    ck_assert(squares > 0);
    double bound = tolerance * sqrt(squares / (double)count);
    for (int64_t i = 0; i < count; i++)
        if (!(fabs((double)got[i] - wanted[i]) <= bound))
            ck_abort_msg("element %" PRId64 " is %g, not %g within %g", i, got[i], wanted[i],
                         bound);
}
