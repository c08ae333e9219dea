/* Checkpoints and GGUF blocks that other libraries wrote, against what they compute from them. */
#include <math.h>
#include <string.h>

#include "mxjit_host.h"
#include "tests/ops/model_folder.h"

static const char *const folders[] = {
    "ckpt_ct_nvfp4",         "ckpt_modelopt_nvfp4",   "ckpt_ct_mxfp4",
    "ckpt_ct_mxfp8",         "ckpt_quark_mxfp4",      "ckpt_quark_mxfp6_e2m3",
    "ckpt_quark_mxfp6_e3m2", "ckpt_quark_w4_a6_e3m2", "ckpt_gptoss"};

enum { GPT_OSS = MX_COUNT(folders) - 1 };

static const char *expected_path(int index) {
    return test_vector_path(test_format("%s_expected.safetensors", folders[index]));
}

typedef struct {
    const char *expected;
    const char *layer;
    mxjit_problem problem;
    int matrices;
} comparison;

static mxjit_status compare_matrix(void *context, const mxjit_stored_matrix *matrix) {
    comparison *c = context;
    int64_t rows = matrix->rows, columns = matrix->columns,
            experts = c->problem.top_k ? c->problem.groups : 0;
    float *got = lasting((size_t)(rows * columns), sizeof *got);
    mxjit_dequantize_args args = {.size = sizeof args,
                                  .format = c->problem.weights,
                                  .rows = rows,
                                  .columns = columns,
                                  .codes = matrix->codes,
                                  .scales = matrix->scales,
                                  .global_scale = &matrix->global_scale,
                                  .values_type = MXJIT_F32,
                                  .values = got};
    ASSERT_OK(mxjit_host_dequantize(&args));
    const char *leaf = !experts ? "weight" : matrix->product ? "down_proj" : "gate_up_proj";
    const float *wanted = read_floats(c->expected, test_format("%s.%s", c->layer, leaf),
                                      mx_max(experts, 1) * rows * columns);
    double slack = c->problem.global_scale ? 0x1p-22 : 0;
    for (int64_t i = 0; i < rows * columns; i++) { /* experts are expected transposed */
        float value =
            wanted[experts ? (matrix->expert * columns + i % columns) * rows + i / columns : i];
        if (!(fabsf(got[i] - value) <= slack * fabsf(value)))
            ck_abort_msg("%s[%d] is %a, not %a", c->layer, (int)i, got[i], value);
    }
    c->matrices++;
    return MXJIT_OK;
}

LOOP_TEST(every_layer_has_the_weights_that_its_writer_reads, MX_COUNT(folders)) {
    mxjit_checkpoint *checkpoint =
        must_open(test_vector_path(folders[_i]), (mxjit_checkpoint_options){0});
    comparison c = {.expected = expected_path(_i), .problem.size = sizeof c.problem};
    for (size_t i = 0; (c.layer = mxjit_checkpoint_layer(checkpoint, i)); i++) {
        if (mxjit_checkpoint_problem(checkpoint, c.layer, &c.problem) == MXJIT_OK)
            ASSERT_OK(mxjit_checkpoint_matrices(checkpoint, c.layer, compare_matrix, &c));
        else
            ASSERT_CONTAINS(mxjit_last_error(), "is not quantized: it is BF16");
    }
    ck_assert_int_eq(c.matrices, _i == GPT_OSS ? 8 : 7);
    mxjit_checkpoint_close(checkpoint);
}

LOOP_TEST(the_config_alone_gives_the_problems_of_the_tensors, MX_COUNT(folders)) {
    const char *folder = test_vector_path(folders[_i]);
    ck_assert_int_eq(test_shell(NULL, "cp '%s'/config.json '%s'", folder, test_scratch_path("")),
                     0);
    mxjit_checkpoint *whole = must_open(folder, (mxjit_checkpoint_options){0});
    mxjit_checkpoint *bare = must_open(test_scratch_path(""), (mxjit_checkpoint_options){0});
    ck_assert_str_eq(list_problems(bare), list_problems(whole));
    const char *layer;
    for (size_t i = 0; (layer = mxjit_checkpoint_layer(bare, i)); i++) {
        mxjit_problem told = {.size = sizeof told}, found = told;
        ck_assert_int_eq(mxjit_checkpoint_problem(bare, layer, &told),
                         mxjit_checkpoint_problem(whole, layer, &found));
        ck_assert_mem_eq(&told, &found, offsetof(mxjit_problem, swiglu_limit) + sizeof(float));
    }
    mxjit_checkpoint_close(whole);
    mxjit_checkpoint_close(bare);
}

/* Runs a layer on the tensors "STEM.x" and so on, and compares y with "STEM.y". The tolerance is a
 * share of y's root mean square. */
static void check_layer(int index, const char *layer, const char *stem, int64_t n,
                        double tolerance) {
    const char *const names[] = {"x", "topk_ids", "topk_weights"};
    mxjit_tensor inputs[MX_COUNT(names)];
    size_t count = index == GPT_OSS ? 3 : 1;
    mxjit_safetensors *file;
    ASSERT_OK(mxjit_safetensors_open(expected_path(index), &file));
    for (size_t i = 0; i < count; i++) {
        inputs[i].size = sizeof *inputs;
        ASSERT_OK(mxjit_safetensors_find(file, test_format("%s.%s", stem, names[i]), &inputs[i]));
        inputs[i].name = names[i];
    }
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), inputs, count));
    mxjit_safetensors_close(file);
    outcome result =
        on_device(test_format("run --model '%s' --layer %s --input in -o out --out f32 --check",
                              test_vector_path(folders[index]), layer));
    ASSERT_EXIT(result, 0);
    int64_t elements = inputs[0].shape[0] * n;
    assert_near(read_floats(test_scratch_path("out"), "y", elements),
                read_floats(expected_path(index), test_format("%s.y", stem), elements), elements,
                tolerance);
}

LOOP_TEST(a_linear_layer_runs_in_the_scheme_of_its_config, 2 * GPT_OSS) {
    const char *layer = _i % 2 ? BLOCK "self_attn.k_proj" : BLOCK "mlp.down_proj";
    check_layer(_i / 2, layer, layer, _i % 2 ? 32 : 64, 1e-5);
}

TEST(gpt_oss_experts_run_as_in_transformers) {
    /* Our intermediate values are bf16, and theirs f32. */
    check_layer(GPT_OSS, BLOCK "mlp.experts", "moe", 96, 0.02);
}

static const struct {
    const char *file;
    mxjit_type format;
    int elements, bytes; /* of a block */
} gguf[] = {{"mx_bf16.safetensors", MXJIT_MXFP4, 32, 17},
            {"mx_f32.safetensors", MXJIT_MXFP4, 32, 17},
            {"nvfp4.safetensors", MXJIT_NVFP4, 64, 36}};

LOOP_TEST(gguf_blocks_decode_as_in_ggml, MX_COUNT(gguf)) {
    const char *path = test_vector_path(gguf[_i].file);
    mxjit_safetensors *file;
    mxjit_tensor blocks = {.size = sizeof blocks};
    ASSERT_OK(mxjit_safetensors_open(path, &file));
    ASSERT_OK(mxjit_safetensors_find(file, "ggml.blocks", &blocks));
    size_t count = blocks.bytes / (size_t)gguf[_i].bytes * (size_t)gguf[_i].elements;
    void *codes = lasting(count / 2, 1), *scales = lasting(count / 16, 1);
    float *got = lasting(count, sizeof *got);
    ASSERT_OK(mxjit_gguf_convert(gguf[_i].format, blocks.data, count, codes, scales));
    mxjit_safetensors_close(file);
    mxjit_dequantize_args args = {.size = sizeof args,
                                  .format = gguf[_i].format,
                                  .rows = 1,
                                  .columns = (int64_t)count,
                                  .codes = codes,
                                  .scales = scales,
                                  .values_type = MXJIT_F32,
                                  .values = got};
    ASSERT_OK(mxjit_host_dequantize(&args));
    assert_near(got, read_floats(path, "ggml.dq", (int64_t)count), (int64_t)count, 0);
}

TEST(gguf_keeps_the_halves_of_a_block_apart) {
    uint8_t block[17] = {130, 0x21, 0x43, [16] = 0x65}, codes[16], scale;
    ASSERT_OK(mxjit_gguf_convert(MXJIT_MXFP4, block, 32, codes, &scale));
    const uint8_t wanted[16] = {0x31, [7] = 0x50, [8] = 0x42, [15] = 0x60};
    ck_assert_mem_eq(codes, wanted, sizeof codes);
    ck_assert_int_eq(scale, 130);
    ASSERT_REFUSED(mxjit_gguf_convert(MXJIT_NVFP4, block, 32, codes, &scale),
                   MXJIT_INVALID_ARGUMENT, "not whole GGUF blocks of 64");
    ASSERT_REFUSED(mxjit_gguf_convert(MXJIT_BF16, block, 32, codes, &scale), MXJIT_INVALID_ARGUMENT,
                   "mxfp4 and nvfp4 only");
}
