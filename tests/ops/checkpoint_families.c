/* What a model's family decides, what is refused without one, and what a pack may leave out. */
#include <stdio.h>
#include <string.h>

#include "tests/ops/model_folder.h"

#define EXPERTS BLOCK "mlp.experts"
#define UP BLOCK "mlp.up_proj"
#define COUNTS "'num_local_experts': 1, 'num_experts_per_tok': 1, "

/* The layer's activation, which is "none" for a linear layer, or else the refusal. */
static const char *outcome_of(const char *layer, mxjit_checkpoint_options options) {
    mxjit_checkpoint *checkpoint;
    mxjit_problem problem = {.size = sizeof problem};
    bool runs = open_scratch(options, &checkpoint) == MXJIT_OK &&
                mxjit_checkpoint_problem(checkpoint, layer, &problem) == MXJIT_OK;
    const char *text =
        test_format("%s", runs ? mxjit_problem_activation(&problem) : mxjit_last_error());
    mxjit_checkpoint_close(checkpoint);
    return text;
}

/* One expert in decoder layer `index`, and a linear layer. */
static void write_model(const char *members, int index) {
    model_folder folder = folder_begin(MODELOPT_NVFP4, test_format(COUNTS "%s,", members));
    matrix_spec spec = {.rows = 64, .columns = 64};
    for (int i = 1; i <= 3; i++)
        folder_add(&folder, test_format("model.layers.%d.mlp.experts.0.w%d", index, i), spec);
    folder_add(&folder, UP, spec);
    folder_write(&folder, 1);
}

/* Each is tried on decoder layer 1. */
static const struct {
    const char *members, *activation;
} activations[] = {
    {"'model_type': 'step3p5', 'swiglu_limits': [0, 2.5]",
     "min(silu(gate), 2.5) * clamp(up, -2.5, 2.5)"},
    {"'model_type': 'step3p5', 'swiglu_limits': [2.5, 0], 'swiglu_limits_shared': [0, 3]", "silu"},
    {"'model_type': 'bailing_hybrid', 'expert_swiglu_limit_list': [0, 4]",
     "min(silu(gate), 4) * clamp(up, -4, 4)"},
    {"'model_type': 'deepseek_v4', 'swiglu_limit': 3", "silu(min(gate, 3)) * clamp(up, -3, 3)"},
    {"'model_type': 'deepseek_v4', 'swiglu_limit': Infinity", "silu"},
    {"'model_type': 'glm5_next'", "silu(min(gate, 10)) * clamp(up, -10, 10)"},
    {"'model_type': 'gpt_oss', 'swiglu_alpha': 1.25", "swigluoai(1.25, 7)"},
    {"'model_type': 'gpt_oss', 'swiglu_limit': Infinity",
     "gate * sigmoid(1.702 * gate) * (up + 1)"},
    {"'model_type': 'gpt_oss', 'swiglu_limit': {'__float__': 'Infinity'}",
     "gate * sigmoid(1.702 * gate) * (up + 1)"},
    {"'model_type': 'minimax_m3_vl', 'hidden_act': 'silu'", "swigluoai"},
    {"'model_type': 'kimi_linear', 'hidden_act': 'situ', 'activation_situ_beta': 2, "
     "'activation_situ_linear_beta': 9",
     "situ(2, 9)"},
    {"'model_type': 'gemma4_text'", "gelu_tanh"},
};

LOOP_TEST(a_family_has_its_own_activation, MX_COUNT(activations)) {
    write_model(activations[_i].members, 1);
    const char *layer = "model.layers.1.mlp.experts";
    const char *stated =
        outcome_of(layer, (mxjit_checkpoint_options){.activation = activations[_i].activation});
    ck_assert_msg(!strstr(stated, layer), "%s", stated);
    ck_assert_str_eq(outcome_of(layer, AS_STORED), stated);
    ck_assert_str_ne(outcome_of(layer, (mxjit_checkpoint_options){.activation = "relu2"}), stated);
}

static const struct {
    const char *members, *message;
} refusals[] = {
    {"'model_type': 'exaone_moe', 'swiglu_limits': [7]", "what 'swiglu_limits' does"},
    {"'model_type': 'deepseek_v3', 'swiglu_limit': 7", "what 'swiglu_limit' does"},
    {"'model_type': 'gpt_oss', 'swiglu_limit': NaN", "'swiglu_limit' must be a number"},
    {"'model_type': 'mixtral', 'hidden_act': 'mish'", "activation is 'mish'"},
};

LOOP_TEST(what_a_family_does_not_explain_is_refused, MX_COUNT(refusals)) {
    write_model(refusals[_i].members, 0);
    ASSERT_CONTAINS(outcome_of(EXPERTS, AS_STORED), refusals[_i].message);
}

TEST(an_unknown_family_runs_its_dense_layers_and_what_the_caller_states) {
    write_model("'model_type': 'novel'", 0);
    mxjit_checkpoint_options halves = {.tensor_parallel = 2}, bare = {.weights = MXJIT_MXFP4};
    ck_assert_str_eq(outcome_of(UP, AS_STORED), "none");
    ck_assert_str_eq(outcome_of(EXPERTS ".0.w2", AS_STORED), "none");
    ASSERT_CONTAINS(outcome_of(EXPERTS, AS_STORED), "activation for the model_type 'novel'");
    ASSERT_CONTAINS(outcome_of(UP, halves), "how ranks share a layer for the model_type 'novel'");
    ASSERT_CONTAINS(outcome_of(UP, bare), "without weights for the model_type 'novel'");
    ck_assert_str_eq(outcome_of(EXPERTS, (mxjit_checkpoint_options){.activation = "gelu"}), "gelu");
    halves.family = bare.family = "llama";
    ck_assert_str_eq(outcome_of(UP, halves), "none");
    ck_assert_str_eq(outcome_of(UP, bare), "none");
    ASSERT_CONTAINS(outcome_of(UP, (mxjit_checkpoint_options){.family = "lama"}),
                    "no family 'lama'");
}

TEST(heads_that_the_config_does_not_describe_are_not_cut) {
    const char *const layers[] = {BLOCK "self_attn.k_proj",
                                  "model.vision_tower.layers.0.self_attn.k_proj"};
    model_folder folder = folder_begin(MODELOPT_NVFP4, "");
    for (int i = 0; i < MX_COUNT(layers); i++)
        folder_add(&folder, layers[i], (matrix_spec){.rows = 64 >> i, .columns = 64});
    folder_write(&folder, 1);
    mxjit_checkpoint_options halves = {.tensor_parallel = 2};
    ASSERT_CONTAINS(outcome_of(layers[0], halves), "its 64 rows are not the config's");
    ASSERT_CONTAINS(outcome_of(layers[1], halves), "how ranks share this k_proj");
}

/* ---- Settings ---- */

#define CT_WITH(top, group, weights)                                                               \
    "'quant_method': 'compressed-tensors', " top                                                   \
    "'config_groups': {'g': {'targets': ['Linear'], " group "'weights': {" weights                 \
    "'type': 'float', 'num_bits': 4, 'strategy': 'group'}}}"

static const char *const unknown_settings[] = {
    "'quant_method': 'modelopt', 'quant_algo': 'NVFP4', 'novel': true",
    "'quant_method': 'modelopt', 'quant_algo': 'MIXED_PRECISION', 'quantized_layers': {'" UP
    "': {'quant_algo': 'NVFP4', 'novel': 1}}",
    CT_WITH("'novel': 'on', ", "", ""),
    CT_WITH("", "'novel': [1], ", ""),
    CT_WITH("", "", "'novel': {'a': 1}, "),
    "'quant_method': 'quark', 'global_quant_config': {'weight': {'dtype': 'fp4', 'qscheme': "
    "'per_group', 'scale_format': 'e8m0', 'novel': 2}}",
    "'quant_method': 'mxfp8', 'novel': true",
};

LOOP_TEST(an_unknown_setting_is_refused_and_fails_a_pack, MX_COUNT(unknown_settings)) {
    write_config(test_format("'quantization_config': {%s}", unknown_settings[_i]));
    ASSERT_CONTAINS(
        outcome_of(UP, (mxjit_checkpoint_options){.flags = MXJIT_CHECKPOINT_WEIGHT_ONLY}),
        "'novel' is ");
    outcome result = shell_in("", "mxjit pack --model . -o pack");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "model.layers.*.mlp.up_proj (1): the scheme of");
}

LOOP_TEST(weight_only_rescues_any_activation_format, 2) {
    const char *algorithm = _i ? "W4A8_NVFP4_FP8" : "W4A8_MXFP4_FP8";
    write_config(test_format(
        "'quantization_config': {'quant_method': 'modelopt', 'quant_algo': '%s'}", algorithm));
    ASSERT_CONTAINS(outcome_of(UP, AS_STORED), "it can still run weight-only");
    ck_assert_str_eq(
        outcome_of(UP, (mxjit_checkpoint_options){.flags = MXJIT_CHECKPOINT_WEIGHT_ONLY}), "none");
}

TEST(every_expert_of_a_large_model_may_be_named) {
    enum { LAYERS = 60, EACH = 256 };
    FILE *file = fopen(test_scratch_path("hf_quant_config.json"), "w");
    ck_assert_ptr_nonnull(file);
    (void)fputs("{\"quantization\": {\"quant_algo\": \"MIXED_PRECISION\", \"quantized_layers\": {",
                file);
    for (int i = 0; i < LAYERS * EACH * 3; i++)
        (void)fprintf(
            file, "%s\"model.layers.%d.block_sparse_moe.experts.%d.w%d\": {\"quant_algo\": \"%s\"}",
            i ? ", " : "", i / 3 / EACH, i / 3 % EACH, i % 3 + 1, i == 1000 ? "MXFP8" : "NVFP4");
    (void)fputs("}}}", file);
    ck_assert_int_eq(fclose(file), 0);
    write_config("'model_type': 'mixtral', 'num_hidden_layers': 60, 'num_local_experts': 256, "
                 "'num_experts_per_tok': 8");
    outcome result = shell_in("", "mxjit info .");
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, "8 of 256 experts"),
                     LAYERS); /* one is the problem's */
    ASSERT_CONTAINS(result.out, "layers.1.block_sparse_moe.experts.77.w2' has another");
}

/* ---- Packs ---- */

#define MIXED(layers)                                                                              \
    "'quantization_config': {'quant_method': 'modelopt', 'quant_algo': 'MIXED_PRECISION', "        \
    "'quantized_layers': {'" UP "': {'quant_algo': 'W4A16_NVFP4'}, " layers "}}"

static const struct {
    const char *members, *missing;
} gaps[] = {
    {MIXED("'" BLOCK "mlp.down_proj': {'quant_algo': 'NVFP4_SVD'}"),
     "model.layers.*.mlp.down_proj (1)"},
    {MIXED("'mtp.fc': {'quant_algo': 'NVFP4'}"), "'mtp.fc' is quantized by the config"},
    {"'vision_config': {'depth': 1}, 'quantization_config': {'quant_method': 'modelopt', "
     "'quant_algo': 'NVFP4'}",
     "'vision_config' is quantized by the config"},
    {"'model_type': 'novel', " MIXED("'a': {'quant_algo': 'FP8'}"), "model_type 'novel'"},
};

TEST(a_pack_lists_other_formats_and_fails_for_what_it_lacks) {
    write_config(MIXED("'" BLOCK "mlp.down_proj': {'quant_algo': 'FP8'}"));
    outcome result = shell_in("", "mxjit pack --model . --max-m 1 -o pack");
    ASSERT_EXIT(result, 0);
    ASSERT_CONTAINS(result.err, "model.layers.*.mlp.down_proj (1): in another format");
    ASSERT_CONTAINS(result.err, "model.layers.*.mlp.gate_proj (1): not quantized");
    ASSERT_EXIT(shell_in("", "mxjit pack check pack --model . --max-m 1"), 0);
    for (int i = 0; i < 2 * MX_COUNT(gaps); i++) {
        write_config(gaps[i / 2].members);
        result = shell_in("", test_format("mxjit pack %s --model . --max-m 1",
                                          i % 2 ? "check pack" : "-o other"));
        ASSERT_EXIT(result, 1);
        ASSERT_CONTAINS(result.err, gaps[i / 2].missing);
    }
}

/* ---- Folders ---- */

TEST(mistral_s_own_folders_have_their_layers) {
    write_json("params.json",
               "{'dim': 64, 'hidden_dim': 192, 'n_layers': 2, 'n_heads': 4, 'n_kv_heads': 2, "
               "'head_dim': 32, 'moe': {'num_experts': 8, 'num_experts_per_tok': 2, "
               "'expert_hidden_dim': 128, "
               "'num_shared_experts': 2, 'first_k_dense_replace': 1}}");
    mxjit_checkpoint *checkpoint =
        must_open(test_scratch_path(""),
                  (mxjit_checkpoint_options){.weights = MXJIT_MXFP4, .tensor_parallel = 2});
    ck_assert_str_eq(list_problems(checkpoint),
                     "gemm mxfp4/bf16 32x64\ngemm mxfp4/bf16 64x64\ngemm mxfp4/bf16 96x64\n"
                     "gemm mxfp4/bf16 64x96\nmoe2/8 mxfp4/bf16 64x64\ngemm mxfp4/bf16 128x64\n"
                     "gemm mxfp4/bf16 64x128\n");
    ck_assert_str_eq(mxjit_checkpoint_layer(checkpoint, 0), "layers.0.attention.wk");
    mxjit_checkpoint_close(checkpoint);
}

LOOP_TEST(a_git_lfs_pointer_is_named, 2) {
    const char *name = _i ? "model.safetensors" : "config.json";
    write_model("'a': 1", 0);
    write_json(name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n");
    ASSERT_CONTAINS(outcome_of(UP, AS_STORED), test_format("%s is a Git LFS pointer", name));
}

TEST(a_diffusion_model_that_may_be_swizzled_is_refused) {
    write_model("'_class_name': 'FluxTransformer2DModel'", 0);
    const char *header = "{\"__metadata__\": {\"quantization_config\": \"{}\"}}";
    ck_assert_str_eq(outcome_of(UP, AS_STORED), "none");
    ck_assert_int_eq(test_shell(NULL,
                                "cd '%s' && mv model.safetensors b.safetensors && "
                                "printf '\\%03zo\\0\\0\\0\\0\\0\\0\\0%s' >a.safetensors",
                                test_scratch_path(""), strlen(header), header),
                     0);
    ASSERT_CONTAINS(outcome_of(UP, AS_STORED), "may have swizzled the scales");
}

TEST(a_tensor_that_the_index_omits_is_not_lost) {
    model_folder folder = folder_begin(QUARK_MXFP6, "");
    folder_add(&folder, UP, (matrix_spec){.rows = 32, .columns = 64, .bias = true});
    folder_write(&folder, 2);
    write_json("model.safetensors.index.json",
               "{'weight_map': {'" UP ".weight': 'part-0.safetensors', '" UP
               ".weight_scale': 'part-1.safetensors'}}");
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), AS_STORED);
    ASSERT_CONTAINS(list_problems(checkpoint), "32x64 bias");
    mxjit_checkpoint_close(checkpoint);
}
