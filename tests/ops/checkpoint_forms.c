/* Matrices that tools store in forms of their own must read as the values that they stand for. */
#include <math.h>
#include <string.h>

#include "mxjit_host.h"
#include "tests/ops/model_folder.h"

enum { EXPERTS = 3, HIDDEN = 64, INTERMEDIATE = 96, M = 2 };

/* ---- Reading back ---- */

typedef struct {
    mxjit_problem problem;
    float *values[2]; /* of w13 or a linear layer, and of w2 */
    int64_t rows[2];  /* for each expert */
} reading;

static mxjit_status dequantize(void *context, const mxjit_stored_matrix *m) {
    const reading *r = context;
    mxjit_dequantize_args args = {
        .size = sizeof args,
        .format = r->problem.weights,
        .rows = m->rows,
        .columns = m->columns,
        .codes = m->codes,
        .codes_stride = m->codes_stride,
        .scales = m->scales,
        .scales_stride = m->scales_stride,
        .global_scale = r->problem.global_scale ? &m->global_scale : NULL,
        .values_type = MXJIT_F32,
        .values = r->values[m->product] + (m->expert * r->rows[m->product] + m->row) * m->columns};
    return mxjit_host_dequantize(&args);
}

static reading read_layer(const char *layer, int rank, int ranks) {
    mxjit_checkpoint *checkpoint = must_open(
        test_scratch_path(""), (mxjit_checkpoint_options){.rank = rank, .tensor_parallel = ranks});
    reading r = {.problem.size = sizeof r.problem};
    ASSERT_OK(mxjit_checkpoint_problem(checkpoint, layer, &r.problem));
    r.rows[0] = r.problem.n * (r.problem.op == MXJIT_MOE ? 2 : 1);
    r.rows[1] = r.problem.k;
    for (int i = 0; i < 2; i++)
        r.values[i] = lasting((size_t)(r.problem.groups * r.rows[0] * r.problem.k), sizeof(float));
    ASSERT_OK(mxjit_checkpoint_matrices(checkpoint, layer, dequantize, &r));
    mxjit_checkpoint_close(checkpoint);
    return r;
}

/* `got` holds, densely, these rows and columns of `w`. Gives what follows them. */
static const float *assert_window(const float *got, const stored_matrix *w, int64_t row,
                                  int64_t rows, int64_t column, int64_t columns) {
    for (int64_t i = 0; i < rows; i++, got += columns)
        assert_near(got, w->values + (row + i) * w->spec.columns + column, columns, 1e-6);
    return got;
}

/* Runs a layer through the command, on an x of ones, and has the command check y. */
static float *run_on_ones(const char *layer_and_options, int batch, int k, int n) {
    size_t count = (size_t)mx_max(batch, 1) * M * (size_t)k;
    uint16_t *x = lasting(count, sizeof *x);
    for (size_t i = 0; i < count; i++)
        x[i] = 0x3f80;
    mxjit_tensor tensors[] = {tensor_of("x", "BF16", M, k, x, 2 * count),
                              tensor_of("topk_ids", "I32", M, 1, (int32_t[M]){2, 0}, 4 * M),
                              tensor_of("topk_weights", "F32", M, 1, (float[M]){1, 1}, 4 * M)};
    if (batch) {
        tensors[0].rank = 3;
        memcpy(tensors[0].shape, (int64_t[]){batch, M, k}, 3 * sizeof(int64_t));
    }
    ASSERT_OK(mxjit_safetensors_write(test_scratch_path("in"), tensors, MX_COUNT(tensors)));
    outcome result =
        on_device(test_format("run --model . --input in --output out --out f32 --check "
                              "--weight-only --layer %s",
                              layer_and_options));
    ASSERT_EXIT(result, 0);
    return read_floats(test_scratch_path("out"), "y", mx_max(batch, 1) * M * n);
}

/* ---- Stacks of experts ---- */

/* Joins the tensor that ends so, of the experts "0" to "2" of `apart`. */
static void stack(model_folder *to, const char *name, model_folder *apart, const char *ending,
                  bool transposed) {
    mxjit_tensor first = *folder_tensor(apart, test_format("0%s", ending));
    uint8_t *bytes = lasting(EXPERTS, first.bytes);
    size_t rows = (size_t)first.shape[0], width = first.bytes / rows;
    for (size_t e = 0; e < EXPERTS; e++) {
        const uint8_t *from = folder_tensor(apart, test_format("%zu%s", e, ending))->data;
        for (size_t i = 0; i < first.bytes; i++)
            bytes[e * first.bytes + (transposed ? i % width * rows + i / width : i)] = from[i];
    }
    mxjit_tensor *joined = &to->tensors[to->count++];
    *joined = tensor_of(name, first.dtype, EXPERTS, 0, bytes, EXPERTS * first.bytes);
    if (first.rank == 2) {
        joined->rank = 3;
        joined->shape[1] = first.shape[transposed];
        joined->shape[2] = first.shape[!transposed];
    }
}

static const struct {
    const char *type, *layer, *stem;
    const char *leaves[3];
    const char *codes; /* the ending of their name */
    bool transposed;
    mxjit_gate gate;
} stacks[] = {
    {"llama4",
     "feed_forward.experts",
     "feed_forward.experts",
     {"gate_up_proj", "down_proj"},
     "",
     true,
     MXJIT_GATE_FIRST},
    {"gpt_oss",
     "mlp.experts",
     "mlp.experts",
     {"gate_up_proj", "down_proj"},
     "",
     true,
     MXJIT_GATE_INTERLEAVED},
    {"qwen3_moe",
     "mlp.experts",
     "mlp.experts",
     {"gate_up_proj", "down_proj"},
     "",
     false,
     MXJIT_GATE_FIRST},
    {"step3p5",
     "moe.experts",
     "moe",
     {"gate_proj", "up_proj", "down_proj"},
     ".weight",
     false,
     MXJIT_GATE_FIRST},
};

LOOP_TEST(a_stack_of_experts_reads_in_its_own_orientation, MX_COUNT(stacks)) {
    model_folder apart = folder_begin(
        MODELOPT_NVFP4,
        test_format("'model_type': '%s', %s 'num_local_experts': 3, 'num_experts_per_tok': 1,",
                    stacks[_i].type, stacks[_i].leaves[2] ? "'swiglu_limits': [0.5]," : ""));
    model_folder folder = apart;
    int last = stacks[_i].leaves[2] ? 2 : 1;
    stored_matrix w[3][EXPERTS];
    for (int i = 0; i <= last; i++) {
        const char *leaf = stacks[_i].leaves[i],
                   *name = test_format(BLOCK "%s.%s", stacks[_i].stem, leaf);
        for (int e = 0; e < EXPERTS; e++)
            w[i][e] = folder_add(&apart, test_format("%d%s", e, leaf),
                                 (matrix_spec){i == last ? HIDDEN : 2 * INTERMEDIATE / last,
                                               i == last ? INTERMEDIATE : HIDDEN,
                                               .global_scale = 1e-4F * (float)(2 + e + 4 * i)});
        const char *const parts[] = {"weight_scale", "weight_scale_2", "input_scale"};
        stack(&folder, test_format("%s%s", name, stacks[_i].codes), &apart,
              test_format("%s.weight", leaf), stacks[_i].transposed);
        for (int j = 0; j < MX_COUNT(parts); j++)
            stack(&folder, test_format("%s%c%s", name, *stacks[_i].codes ?: '_', parts[j]), &apart,
                  test_format("%s.%s", leaf, parts[j]), stacks[_i].transposed && j == 0);
    }
    folder_write(&folder, 1);
    const char *layer = test_format(BLOCK "%s", stacks[_i].layer);
    for (int rank = 0; rank < 2; rank++) {
        reading r = read_layer(layer, rank, 2);
        ck_assert_int_eq(r.problem.gate, stacks[_i].gate);
        const float *w13 = r.values[0], *w2 = r.values[1];
        int64_t n = INTERMEDIATE / 2, first = rank * n;
        for (int e = 0; e < EXPERTS; e++) {
            if (stacks[_i].gate == MXJIT_GATE_INTERLEAVED) {
                w13 = assert_window(w13, &w[0][e], 2 * first, 2 * n, 0, HIDDEN);
            } else {
                w13 = assert_window(w13, &w[0][e], first, n, 0, HIDDEN);
                w13 = assert_window(w13, &w[last - 1][e], first + (last == 1) * INTERMEDIATE, n, 0,
                                    HIDDEN);
            }
            w2 = assert_window(w2, &w[last][e], 0, HIDDEN, first, n);
        }
    }
    run_on_ones(test_format("%s --tp 2 --rank 1", layer), 0, HIDDEN, HIDDEN);
}

/* ---- Other tools' spellings of a linear layer ---- */

#define DOWN BLOCK "mlp.down_proj"

static void set_quantization(const char *members) {
    write_config(test_format("'quantization_config': {%s}", members));
}

static mxjit_status keep_matrix(void *context, const mxjit_stored_matrix *matrix) {
    *(mxjit_stored_matrix *)context = *matrix;
    return MXJIT_OK;
}

TEST(swapped_nibbles_are_swapped_back) {
    model_folder folder = folder_begin(MODELOPT_NVFP4, "");
    stored_matrix w = folder_add(&folder, DOWN, (matrix_spec){.rows = 8, .columns = 128});
    uint8_t *codes = (uint8_t *)folder_tensor(&folder, DOWN ".weight")->data, first = codes[0];
    for (int i = 0; i < 8 * 64; i++)
        codes[i] = (uint8_t)(codes[i] % 16 * 16 + codes[i] / 16);
    folder_write(&folder, 1);
    set_quantization(
        "'quant_method': 'modelopt', 'quant_algo': 'NVFP4', 'swap_weight_nibbles': true");
    assert_window(read_layer(DOWN, 1, 2).values[0], &w, 0, 8, 64, 64);

    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), AS_STORED);
    mxjit_stored_matrix kept;
    ASSERT_OK(mxjit_checkpoint_matrices(checkpoint, DOWN, keep_matrix, &kept));
    ck_assert_int_eq(*(const uint8_t *)kept.codes, first); /* the copy outlives its visit */
    mxjit_checkpoint_close(checkpoint);
}

#define QUARK_STAGES(dynamic)                                                                      \
    "[{'dtype': 'fp4', 'qscheme': 'per_group', 'group_size': 16, 'is_dynamic': " dynamic "}, "     \
    "{'dtype': 'fp8_e4m3', 'qscheme': 'per_tensor', 'is_scale_quant': true}]"

static const struct {
    const char *quantization;
    const char *from, *to; /* a tensor that the tool calls otherwise */
    int dialect;
    mxjit_type acts;
} spellings[] = {
    {"'quant_method': 'modelopt', 'quant_algo': 'MXFP4'", "weight", "weight", QUARK_W4A6,
     MXJIT_MXFP4},
    {"'quant_method': 'modelopt', 'quant_algo': 'W4A16_MXFP4'", "weight", "weight", QUARK_W4A6,
     MXJIT_NONE},
    {"'quant_method': 'modelopt', 'quant_algo': 'NVFP4_AWQ'", "weight", "weight", MODELOPT_NVFP4,
     MXJIT_NVFP4},
    {"'quant_method': 'compressed-tensors', 'config_groups': {'g': {'targets': ['re:.*renamed'], "
     "'weights': {'type': 'float', 'num_bits': 6, 'strategy': 'group', 'group_size': 32}}}",
     "weight", "weight_packed", QUARK_MXFP6, MXJIT_NONE},
    {"'quant_method': 'quark', 'global_quant_config': {'weight': " QUARK_STAGES(
         "false") ", 'input_tensors': " QUARK_STAGES("true") "}",
     "input_scale", "input_scale_2", MODELOPT_NVFP4, MXJIT_NVFP4},
    {"'quant_method': 'mxfp8', 'weight_block_size': [1, 32]", "weight_scale", "weight_scale_inv",
     CT_MXFP8, MXJIT_MXFP8_E4M3},
};

LOOP_TEST(each_tool_has_its_own_spelling_of_a_scheme, MX_COUNT(spellings)) {
    model_folder folder = folder_begin(spellings[_i].dialect, "");
    stored_matrix w = folder_add(&folder, DOWN, (matrix_spec){.rows = 8, .columns = 128});
    folder_tensor(&folder, test_format(DOWN ".%s", spellings[_i].from))->name =
        test_format(DOWN ".%s", spellings[_i].to);
    folder_write(&folder, 1);
    set_quantization(spellings[_i].quantization);
    reading r = read_layer(DOWN, 1, 2);
    ck_assert_int_eq(r.problem.acts, spellings[_i].acts);
    assert_window(r.values[0], &w, 0, 8, 64, 64);
}

TEST(awq_runs_only_with_its_input_scale) {
    model_folder folder = folder_begin(MODELOPT_NVFP4, "");
    stored_matrix w = folder_add(&folder, DOWN, (matrix_spec){.rows = 8, .columns = 128});
    float scale[128], wanted[M * 8] = {0};
    for (int k = 0; k < 128; k++)
        scale[k] = 1 + (float)k / 16;
    for (int i = 0; i < M * 8; i++)
        for (int k = 64; k < 128; k++)
            wanted[i] += scale[k] * w.values[i % 8 * 128 + k];
    folder.tensors[folder.count++] =
        tensor_of(DOWN ".pre_quant_scale", "F32", 128, 0, scale, sizeof scale);
    folder_write(&folder, 1);
    assert_near(run_on_ones(DOWN " --tp 2 --rank 1", 0, 64, 8), wanted, M * 8, 1e-5);
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), AS_STORED);
    ASSERT_REFUSED(mxjit_checkpoint_matrices(checkpoint, DOWN, pass_matrix, NULL),
                   MXJIT_UNSUPPORTED, "x must be multiplied by '" DOWN ".pre_quant_scale'");
    mxjit_checkpoint_close(checkpoint);
}

/* ---- FP8 in tiles ---- */

enum { TILE_ROWS = 20, TILE_COLUMNS = 64, ROWS = 48, COLUMNS = 192, TILES = 3 * 3 };

#define DEEPSEEK_V4                                                                                \
    "'model_type': 'deepseek_v4', 'expert_dtype': 'fp4', 'n_routed_experts': 3, "                  \
    "'num_experts_per_tok': 1, 'o_groups': 4, 'o_lora_rank': 12, 'head_dim': 192, "                \
    "'quantization_config': {'quant_method': 'fp8', 'scale_fmt': 'ue8m0', 'weight_block_size': "   \
    "[20, 64]}"

/* The last row of tiles is cut short. */
static stored_matrix add_tiled(model_folder *folder, const char *name, float scales[TILES]) {
    stored_matrix w = {.spec = {.rows = ROWS, .columns = COLUMNS},
                       .values = lasting(ROWS * COLUMNS, sizeof(float))};
    uint8_t *codes = lasting(ROWS * COLUMNS, 1);
    for (int i = 0; i < TILES; i++)
        scales[i] = ldexpf(1, i - 6);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int mantissa = dice_between(&folder->dice, 0, 7);
        codes[i] = (uint8_t)(0x38 + mantissa);
        w.values[i] = (1 + (float)mantissa / 8) *
                      scales[i / COLUMNS / TILE_ROWS * 3 + i % COLUMNS / TILE_COLUMNS];
    }
    folder->tensors[folder->count++] =
        tensor_of(test_format("%s.weight", name), "F8_E4M3", ROWS, COLUMNS, codes, ROWS * COLUMNS);
    folder->tensors[folder->count++] =
        tensor_of(test_format("%s.scale", name), "F32", 3, 3, scales, TILES * sizeof *scales);
    return w;
}

TEST(fp8_tiles_are_mxfp8_if_their_scales_are_powers_of_two) {
    const char *layer = "layers.0.ffn.shared_experts.w2";
    model_folder folder = folder_begin(CT_MXFP8, "");
    write_config(DEEPSEEK_V4);
    float scales[TILES];
    stored_matrix w = add_tiled(&folder, layer, scales);
    folder_write(&folder, 1);
    assert_window(read_layer(layer, 1, 2).values[0], &w, 0, ROWS, 96, 96);

    scales[TILES - 1] *= 1.5F;
    folder_write(&folder, 1);
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), AS_STORED);
    mxjit_layer_kind kind;
    ASSERT_REFUSED(mxjit_checkpoint_matrices(checkpoint, layer, pass_matrix, NULL),
                   MXJIT_UNSUPPORTED, "not powers of two");
    ASSERT_OK(mxjit_checkpoint_kind(checkpoint, layer, &kind));
    ck_assert_int_eq(kind, MXJIT_LAYER_OTHER_FORMAT);
    mxjit_checkpoint_close(checkpoint);
}

TEST(a_grouped_projection_is_a_batch_of_products) {
    model_folder folder = folder_begin(CT_MXFP8, "");
    write_config(DEEPSEEK_V4);
    float scales[TILES], wanted[2 * M * 12] = {0};
    stored_matrix w = add_tiled(&folder, "layers.0.attn.wo_a", scales);
    folder_write(&folder, 1);
    for (int i = 0; i < MX_COUNT(wanted); i++)
        for (int k = 0; k < COLUMNS; k++)
            wanted[i] += w.values[((2 + i / (M * 12)) * 12 + i % 12) * COLUMNS + k];
    assert_near(run_on_ones("layers.0.attn.wo_a --tp 2 --rank 1", 2, COLUMNS, 12), wanted,
                MX_COUNT(wanted), 1e-5);
}

TEST(fp8_models_may_have_fp4_experts) {
    model_folder folder = folder_begin(QUARK_W4A6, "");
    write_config(DEEPSEEK_V4);
    stored_matrix w[3 * EXPERTS];
    for (int i = 0; i < 3 * EXPERTS; i++) {
        const char *name = test_format("layers.0.ffn.experts.%d.w%d", i / 3, i % 3 + 1);
        w[i] = folder_add(&folder, name, (matrix_spec){.rows = HIDDEN, .columns = HIDDEN});
        mxjit_tensor *added = &folder.tensors[folder.count - 2];
        added[0].dtype = "I8";
        added[1].dtype = "F8_E8M0";
        added[1].name = test_format("%s.scale", name);
    }
    folder_write(&folder, 1);
    reading r = read_layer("layers.0.ffn.experts", 0, 1);
    ck_assert(r.problem.weights == MXJIT_MXFP4 && r.problem.acts == MXJIT_MXFP8_E4M3);
    assert_window(r.values[1] + 2 * HIDDEN * HIDDEN, &w[7], 0, HIDDEN, 0, HIDDEN);
    assert_window(read_layer("layers.0.ffn.experts.1.w3", 0, 1).values[0], &w[5], 0, HIDDEN, 0,
                  HIDDEN);
}

/* ---- Matrices that are stored fused ---- */

static const struct {
    const char *members, *leaf;
    int rows;
    int runs[5][2]; /* the first row and the count, for rank 3 of 4 */
} fused[] = {
    {"'model_type': 'phi3',", "self_attn.qkv_proj", 128, {{48, 16}, {80, 16}, {112, 16}}},
    {"'model_type': 'glm4',", "mlp.gate_up_proj", 256, {{96, 32}, {224, 32}}},
    {"'model_type': 'qwen3_5_text', 'linear_num_key_heads': 4, 'linear_key_head_dim': 3, "
     "'linear_num_value_heads': 8, 'linear_value_head_dim': 5,",
     "linear_attn.in_proj_qkv",
     64,
     {{9, 3}, {21, 3}, {54, 10}}},
    {"'model_type': 'nemotron_h', 'mamba_num_heads': 4, 'mamba_head_dim': 5, 'n_groups': 2, "
     "'ssm_state_size': 3,",
     "mixer.in_proj",
     56,
     {{15, 5}, {35, 5}, {43, 3}, {49, 3}, {55, 1}}},
    /* Its only layer has full attention, and so two KV heads, of which ranks 2 and 3 hold one. */
    {"'model_type': 'gemma4_text', 'num_key_value_heads': 4, 'num_global_key_value_heads': 2, "
     "'global_head_dim': 32, 'attention_k_eq_v': true,",
     "self_attn.k_proj",
     64,
     {{32, 32}}},
};

LOOP_TEST(a_rank_holds_whole_heads_of_each_member, MX_COUNT(fused)) {
    const char *layer = test_format(BLOCK "%s", fused[_i].leaf);
    model_folder folder = folder_begin(MODELOPT_NVFP4, fused[_i].members);
    stored_matrix w =
        folder_add(&folder, layer, (matrix_spec){.rows = fused[_i].rows, .columns = HIDDEN});
    folder_write(&folder, 1);
    reading r = read_layer(layer, 3, 4);
    const float *got = r.values[0];
    for (int i = 0; i < MX_COUNT(fused[_i].runs); i++)
        got = assert_window(got, &w, fused[_i].runs[i][0], fused[_i].runs[i][1], 0, HIDDEN);
    ck_assert_int_eq(got - r.values[0], r.problem.n * HIDDEN);
    run_on_ones(test_format("%s --tp 4 --rank 3", layer), 0, HIDDEN, (int)r.problem.n);
}
