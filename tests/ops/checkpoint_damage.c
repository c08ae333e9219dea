/* Damaged checkpoints: each fault is named, and no mutation of a config does harm. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/ops/model_folder.h"

#define UP BLOCK "mlp.up_proj"

/* Opens the scratch folder, and checks all the tensors of a layer. */
static mxjit_status inspect(const char *layer, uint32_t flags) {
    mxjit_checkpoint *checkpoint;
    mxjit_status status = open_scratch((mxjit_checkpoint_options){.flags = flags}, &checkpoint);
    if (status == MXJIT_OK)
        status = mxjit_checkpoint_matrices(checkpoint, layer, pass_matrix, NULL);
    mxjit_checkpoint_close(checkpoint);
    return status;
}

static void assert_damaged(const model_folder *folder, const char *layer, const char *message) {
    folder_write(folder, 1);
    ASSERT_REFUSED(inspect(layer, 0), MXJIT_BAD_FILE, message);
}

static const struct {
    int dialect;
    uint8_t nan;
} nans[] = {{MODELOPT_NVFP4, 0x7f}, {CT_NVFP4, 0xff}, {QUARK_MXFP6, 0xff}};

LOOP_TEST(a_nan_scale_is_named_by_tensor_row_and_block, MX_COUNT(nans)) {
    model_folder folder = folder_begin(nans[_i].dialect, "");
    stored_matrix up = folder_add(&folder, UP, (matrix_spec){.rows = 32, .columns = 128});
    folder_write(&folder, 1);
    ASSERT_OK(inspect(UP, 0));
    up.scales[17 * 128 / mxjit_type_block(folder.dialect->weights) + 3] = nans[_i].nan;
    assert_damaged(&folder, UP, "tensor '" UP ".weight_scale' has a NaN at row 17, block 3");
    outcome result = shell_in("", "mxjit info . --check");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "row 17, block 3");
}

TEST(a_missing_or_misshapen_tensor_is_named) {
    model_folder sound = folder_begin(CT_NVFP4, ""), folder;
    folder_add(&sound, UP, (matrix_spec){.rows = 32, .columns = 64, .bias = true});
    for (size_t i = 0; i < 3; i++) {
        folder = sound;
        folder.tensors[i].name = "other";
        assert_damaged(&folder, UP, test_format("has no tensor '%s'", sound.tensors[i].name));
    }
    folder = sound;
    folder_tensor(&folder, UP ".input_global_scale")->name = "other";
    folder_write(&folder, 1);
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_UNSUPPORTED,
                   "input_global_scale'; it can still run weight-only");
    ASSERT_OK(inspect(UP, MXJIT_CHECKPOINT_WEIGHT_ONLY));

    folder = sound;
    memcpy(folder_tensor(&folder, UP ".weight_scale")->shape, (int64_t[]){4, 32}, 16);
    assert_damaged(&folder, UP,
                   "weight_scale' is F8_E4M3 [4, 32], but the config and the codes "
                   "call for the shape 32, 4");
    folder = sound;
    folder_tensor(&folder, UP ".weight_scale")->dtype = "F8_E5M2";
    folder_write(&folder, 1);
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_UNSUPPORTED,
                   "weight_scale' is F8_E5M2 [32, 4], but by the config it holds");
    folder = sound;
    folder_tensor(&folder, UP ".bias")->dtype = "I32";
    assert_damaged(&folder, UP, "bias' is I32 [32], but it must be");
    folder = sound;
    folder_tensor(&folder, UP ".weight_global_scale")->data = &(float){0};
    assert_damaged(&folder, UP, "weight_global_scale' is 0, but must be positive");
    folder_tensor(&folder, UP ".weight_global_scale")->data = &(float){NAN};
    assert_damaged(&folder, UP, "weight_global_scale' is nan");

    folder = sound;
    folder_tensor(&folder, UP ".bias")->name = UP ".novel_scale";
    folder_write(&folder, 1);
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_UNSUPPORTED, "cannot apply tensor '" UP ".novel_scale");
    ASSERT_REFUSED(inspect(BLOCK "up", 0), MXJIT_INVALID_ARGUMENT, "no layer '" BLOCK "up'");
}

TEST(a_config_of_another_format_does_not_fit) {
    model_folder folder = folder_begin(QUARK_MXFP6, "");
    folder_add(&folder, UP, (matrix_spec){.rows = 32, .columns = 64});
    folder_begin(QUARK_W4A6, "");
    assert_damaged(&folder, UP, "weight_scale' is U8 [32, 2], but");
}

TEST(a_lost_or_odd_expert_is_named) {
    const char *const leaves[] = {"w1", "w3", "w2"}, *layer = BLOCK "mlp.experts";
    model_folder folder = folder_begin(QUARK_W4A6, "'num_experts': 3, 'num_experts_per_tok': 2,");
    for (int i = 0; i < 12; i++) {
        if (i == 8)
            assert_damaged(&folder, layer, "has no tensor '" BLOCK "mlp.experts.2.w2.weight'");
        if (i == 9)
            assert_damaged(&folder, layer, "experts.2.w2' is 32 x 32 with a bias, but the rest");
        folder_add(&folder, test_format("%s.%d.%s", layer, i / 3, leaves[i % 3]),
                   (matrix_spec){.rows = 32, .columns = 32, .bias = i == 8});
    }
    assert_damaged(&folder, layer, "experts.3.w2', but its config counts only 3 experts");
}

static void in_scratch(const char *command) {
    ck_assert_int_eq(test_shell(NULL, "cd '%s' && %s", test_scratch_path(""), command), 0);
}

TEST(a_damaged_shard_is_named) {
    model_folder folder = folder_begin(CT_NVFP4, "");
    folder_add(&folder, UP, (matrix_spec){.rows = 32, .columns = 64});
    folder_write(&folder, 2);
    in_scratch("cp part-1.safetensors stray.safetensors");
    ASSERT_OK(inspect(UP, 0));
    in_scratch("mv model.safetensors.index.json index");
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_BAD_FILE, "is in stray.safetensors and in another file");
    in_scratch("mv index model.safetensors.index.json && truncate -s -1 part-1.safetensors");
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_BAD_FILE, "part-1.safetensors: tensor '" UP);
    in_scratch("cp part-0.safetensors part-1.safetensors");
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_BAD_FILE, "part-1.safetensors has no tensor '" UP);
    in_scratch("rm part-1.safetensors");
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_BAD_FILE, "lacks the file 'part-1.safetensors'");
    in_scratch("rm *.safetensors");
    ASSERT_REFUSED(inspect(UP, 0), MXJIT_BAD_FILE, "has no safetensors file");
}

/* ---- Fuzzing ---- */

static mxjit_status read_ends(void *context, const mxjit_stored_matrix *matrix) {
    const uint8_t *codes = matrix->codes, *scales = matrix->scales;
    *(int *)context += codes[(matrix->rows - 1) * matrix->codes_stride + matrix->columns / 2 - 1] +
                       scales[(matrix->rows - 1) * matrix->scales_stride];
    return MXJIT_OK;
}

/* Returns whether some layer is still whole. Every refusal must be of a kind that blames the
 * input. */
static bool survey(int ranks) {
    mxjit_checkpoint *checkpoint;
    mxjit_checkpoint_options options = {.tensor_parallel = ranks, .rank = ranks - 1};
    mxjit_status status = open_scratch(options, &checkpoint);
    bool whole = false;
    const char *layer;
    for (size_t i = 0; i < 16 && (layer = mxjit_checkpoint_layer(checkpoint, i)); i++) {
        mxjit_problem problem = {.size = sizeof problem};
        whole |= mxjit_checkpoint_problem(checkpoint, layer, &problem) == MXJIT_OK;
        status = mxjit_checkpoint_matrices(checkpoint, layer, read_ends, &(int){0});
    }
    mxjit_checkpoint_close(checkpoint);
    ck_assert(status == MXJIT_OK || status == MXJIT_BAD_FILE || status == MXJIT_UNSUPPORTED ||
              status == MXJIT_INVALID_ARGUMENT);
    return whole;
}

/* Mostly swaps a value for another, which leaves the text JSON. */
static const char *mutate(dice *d, const char *text) {
    static const char *const values[] = {
        "null",       "0",       "-1",        "1",         "3",           "16",         "128",
        "1073741823", "1e99",    "0.5",       "true",      "[]",          "{}",         "[null]",
        "\"\"",       "\"fp4\"", "\"group\"", "\"quark\"", "\"gpt_oss\"", "[\"re:(\"]", "NaN"};
    int at = dice_between(d, 0, (int)strlen(text) - 1);
    const char *colon = strstr(text + at, ": ");
    if (!colon || dice_one_in(d, 8))
        return test_format("%.*s%c%s", at, text, dice_between(d, 1, 255), text + at + 1);
    return test_format("%.*s: %s, \"was\"%s", (int)(colon - text), text,
                       values[dice_between(d, 0, MX_COUNT(values) - 1)], colon);
}

LOOP_TEST(no_mutation_of_a_config_or_an_index_does_harm, 2 * DIALECTS) {
    const char *const leaves[] = {"gate_proj", "up_proj", "down_proj"};
    model_folder folder = folder_begin(
        _i / 2,
        "'model_type': 'glm4_moe', 'num_experts': 2, 'num_experts_per_tok': 1, 'head_dim': 16, "
        "'kv_lora_rank': null, 'n_shared_experts': 1, 'decoder_sparse_step': 1,");
    for (int i = 0; i < 9; i++)
        folder_add(&folder,
                   test_format(BLOCK "mlp.%s%s", i < 6 ? test_format("experts.%d.", i / 3) : "",
                               leaves[i % 3]),
                   (matrix_spec){.rows = 64, .columns = 64});
    bool stored = _i % 2;
    if (stored)
        folder_write(&folder, 2);
    int whole = 0, rounds = test_options.full ? 2000 : 150;
    const char *names[] = {"config.json", "model.safetensors.index.json"};
    const char *sound[] = {read_text(names[0]), read_text(names[stored])};
    for (int round = 0; round < rounds; round++) {
        int which = stored && round % 4 == 0;
        write_json(names[which], mutate(&folder.dice, mutate(&folder.dice, sound[which])));
        whole += survey(1 + round % 3);
        write_json(names[which], sound[which]);
    }
    ck_assert(whole > 0 && whole < rounds);
}

TEST(no_expression_does_harm) {
    static const char *const pieces[] = {
        ".",     "*",     "+",     "?",     "(", ")",   "(?:",   "(?!", "(?=", "[",
        "]",     "[^",    "|",     "^",     "$", "{2}", "{1,9}", "{",   "}",   "\\\\",
        "\\\\d", "\\\\w", "\\\\-", "\\\\1", "-", "mlp", "model", ".*"};
    dice d = {test_seed()};
    int whole = 0, rounds = test_options.full ? 10000 : 1000;
    for (int round = 0; round < rounds; round++) {
        char pattern[128] = "", *end = pattern;
        for (int i = dice_between(&d, 0, 12); i > 0; i--)
            end = stpcpy(end, pieces[dice_between(&d, 0, MX_COUNT(pieces) - 1)]);
        write_config(test_format("'quantization_config': {'quant_method': 'modelopt', "
                                 "'quant_algo': 'NVFP4', 'ignore': ['re:%s']}",
                                 pattern));
        whole += survey(1);
    }
    ck_assert(whole > 0 && whole < rounds);
}
