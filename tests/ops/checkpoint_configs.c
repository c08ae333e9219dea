/* What a config alone says: the layers, their schemes, and the distinct problems. */
#include <string.h>

#include "tests/ops/model_folder.h"

#define LLAMA_8B                                                                                   \
    "'model_type': 'llama', "                                                                      \
    "'hidden_size': 4096, 'intermediate_size': 14336, 'num_hidden_layers': 32, "                   \
    "'num_attention_heads': 32, 'num_key_value_heads': 8, 'vocab_size': 128256"

#define GPT_OSS_20B                                                                                \
    "{'model_type': 'gpt_oss', 'hidden_size': 2880, 'intermediate_size': 2880, 'head_dim': 64, "   \
    "'num_hidden_layers': 24, 'num_attention_heads': 64, 'num_key_value_heads': 8, "               \
    "'attention_bias': true, 'num_local_experts': 32, 'num_experts_per_tok': 4, "                  \
    "'swiglu_limit': 7.0, 'quantization_config': {'quant_method': 'mxfp4'}}"

static const char *problems_of(mxjit_checkpoint_options options) {
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), options);
    const char *list = list_problems(checkpoint);
    mxjit_checkpoint_close(checkpoint);
    return list;
}

static const struct {
    const char *config;
    int ranks;
    const char *shapes; /* each ends with a semicolon */
} models[] = {
    {"{" LLAMA_8B "}", 1, "4096x14336;14336x4096;28672x4096;1024x4096;4096x4096;6144x4096;"},
    {"{'text_config': {" LLAMA_8B "}}", 16, /* with more ranks than KV heads */
     "4096x896;896x4096;1792x4096;128x4096;4096x256;256x4096;512x4096;"},
    {"{" LLAMA_8B ", 'model_type': 'mixtral', 'num_local_experts': 8, 'num_experts_per_tok': 2}", 2,
     "7168x4096;512x4096;4096x2048;2048x4096;3072x4096;"},
    {"{'model_type': 'qwen2', 'hidden_size': 3584, 'intermediate_size': 18944, "
     "'num_hidden_layers': 28, 'num_attention_heads': 28, 'num_key_value_heads': 4}",
     1, "3584x18944;18944x3584;37888x3584;512x3584 bias;3584x3584;3584x3584 bias;4608x3584 bias;"},
    {"{'model_type': 'qwen3_moe', 'hidden_size': 2048, 'intermediate_size': 6144, 'head_dim': 128, "
     "'moe_intermediate_size': 768, 'num_experts': 128, 'num_experts_per_tok': 8, "
     "'num_hidden_layers': 48, 'num_attention_heads': 32, 'num_key_value_heads': 4}",
     1, "768x2048;512x2048;2048x4096;4096x2048;5120x2048;"},
    {"{'model_type': 'deepseek_v3', 'hidden_size': 7168, 'intermediate_size': 18432, "
     "'moe_intermediate_size': 2048, 'n_routed_experts': 256, 'n_shared_experts': 1, "
     "'num_experts_per_tok': 8, 'first_k_dense_replace': 3, 'num_hidden_layers': 61, "
     "'num_attention_heads': 128, 'q_lora_rank': 1536, 'kv_lora_rank': 512, 'v_head_dim': 128, "
     "'qk_nope_head_dim': 128, 'qk_rope_head_dim': 64, "
     "'quantization_config': {'quant_method': 'fp8'}}",
     8,
     "7168x2304;2304x7168;4608x7168;576x7168;4096x512;7168x2048;1536x7168;2112x7168;3072x1536;"
     "256x7168;7168x256;256x7168;512x7168;"},
};

LOOP_TEST(well_known_models_have_their_shapes, MX_COUNT(models)) {
    write_json("config.json", models[_i].config);
    const char *list = problems_of(
        (mxjit_checkpoint_options){.weights = MXJIT_MXFP4, .tensor_parallel = models[_i].ranks});
    const char *shapes = "";
    for (const char *at = list; (at = strstr(at, "mxfp4/bf16 ")); at++) {
        at += strlen("mxfp4/bf16 ");
        shapes = test_format("%s%.*s;", shapes, (int)strcspn(at, "\n"), at);
    }
    ck_assert_str_eq(shapes, models[_i].shapes);
}

TEST(gpt_oss_quantizes_its_experts_alone) {
    write_json("config.json", GPT_OSS_20B);
    ck_assert_str_eq(problems_of(AS_STORED), "moe4/32 mxfp4/bf16 2880x2880 bias\n");
    ck_assert_str_eq(problems_of((mxjit_checkpoint_options){.x = MXJIT_F16, .tensor_parallel = 2}),
                     "moe4/32 mxfp4/f16 1440x2880 bias\n");
}

static mxjit_status stop_walk(void *context, const char *layer, const mxjit_problem *problem) {
    (void)context, (void)layer, (void)problem;
    return MXJIT_WRONG_RESULT;
}

static mxjit_status walk(mxjit_checkpoint_options options) {
    mxjit_checkpoint *checkpoint;
    mxjit_status status = open_scratch(options, &checkpoint);
    if (status == MXJIT_OK)
        status = mxjit_checkpoint_problems(checkpoint, stop_walk, NULL);
    mxjit_checkpoint_close(checkpoint);
    return status;
}

static mxjit_status note_size(void *size, const char *layer, const mxjit_problem *problem) {
    (void)layer;
    *(size_t *)size = problem->size;
    return MXJIT_OK;
}

/* A program of the first release calls the function, and not the macro. Its problems have 112
 * bytes. */
TEST(a_visitor_gets_problems_that_it_can_copy) {
    write_json("config.json", GPT_OSS_20B);
    mxjit_checkpoint *checkpoint = must_open(test_scratch_path(""), AS_STORED);
    size_t size = 0;
    ASSERT_OK(mxjit_checkpoint_problems(checkpoint, note_size, &size));
    ck_assert_uint_eq(size, sizeof(mxjit_problem));
    ASSERT_OK((mxjit_checkpoint_problems)(checkpoint, note_size, &size));
    ck_assert_uint_eq(size, 112);
    ASSERT_OK(mxjit_checkpoint_problems_sized(checkpoint, 1024, note_size, &size));
    ck_assert_uint_eq(size, 1024);
    mxjit_checkpoint_close(checkpoint);

    checkpoint = must_open(test_scratch_path(""), (mxjit_checkpoint_options){.activation = "situ"});
    ASSERT_OK(mxjit_checkpoint_problems(checkpoint, note_size, &size));
    ASSERT_STATUS((mxjit_checkpoint_problems)(checkpoint, note_size, &size), MXJIT_UNSUPPORTED);
    mxjit_problem older = {.size = 112};
    ASSERT_REFUSED(mxjit_checkpoint_problem(checkpoint, "model.layers.0.mlp.experts", &older),
                   MXJIT_UNSUPPORTED, "has no room");
    mxjit_checkpoint_close(checkpoint);
}

TEST(ranks_share_whole_blocks) {
    write_json("config.json", GPT_OSS_20B);
    ck_assert_str_eq(problems_of((mxjit_checkpoint_options){.tensor_parallel = 4, .rank = 3}),
                     "moe4/32 mxfp4/bf16 736x2880 bias\nmoe4/32 mxfp4/bf16 704x2880 bias\n");
    ASSERT_REFUSED(walk((mxjit_checkpoint_options){.tensor_parallel = 91}), MXJIT_INVALID_ARGUMENT,
                   "'model.layers.0.mlp.experts': 91 ranks cannot share the intermediate size");
    ASSERT_REFUSED(walk((mxjit_checkpoint_options){.tensor_parallel = 2, .rank = 2}),
                   MXJIT_INVALID_ARGUMENT, "no rank 2");
    ASSERT_STATUS(walk(AS_STORED), MXJIT_WRONG_RESULT);
    write_json("config.json", "{'model_type': 'llama', 'hidden_size': 128, 'num_hidden_layers': 1, "
                              "'intermediate_size': 96, 'num_attention_heads': 2}");
    mxjit_checkpoint_options halves = {.weights = MXJIT_MXFP4, .tensor_parallel = 2};
    ASSERT_REFUSED(walk(halves), MXJIT_INVALID_ARGUMENT,
                   "each of 2 ranks would hold 48 columns of down_proj, which cuts a block of 32");
}

static const struct {
    const char *members;
    int ranks;
    const char *added;
} mlps[] = {
    {"'num_hidden_layers': 3", 1, "gemm nvfp4/bf16 128x64 silu\n"},
    {"'hidden_act': 'gelu', 'mlp_bias': true", 2, "gemm nvfp4/bf16 64x64 bias gelu\n"},
    {"'hidden_act': 'gelu', 'hidden_activation': 'gelu_pytorch_tanh'", 1,
     "gemm nvfp4/bf16 128x64 gelu_tanh\n"},
    {"'model_type': 'phi3'", 2, "gemm nvfp4/bf16 64x64 silu\n"}, /* stored as one */
    {"'model_type': 'mixtral', 'num_local_experts': 4, 'num_experts_per_tok': 2", 1, ""},
    {"'hidden_act': 'relu2'", 1, ""},
    {"'hidden_act': 'mish'", 1, ""},
};

LOOP_TEST(fused_mlps_follow_the_other_problems_if_asked_for, MX_COUNT(mlps)) {
    write_config(mlps[_i].members);
    mxjit_checkpoint_options options = {.weights = MXJIT_NVFP4, .tensor_parallel = mlps[_i].ranks};
    const char *unasked = problems_of(options);
    options.flags = MXJIT_CHECKPOINT_FUSED_MLPS;
    ck_assert_str_eq(problems_of(options), test_format("%s%s", unasked, mlps[_i].added));
}

TEST(a_fused_mlp_needs_no_family_but_as_many_gates_as_ups) {
    model_folder folder = folder_begin(QUARK_MXFP6, "'model_type': 'unheard_of',");
    folder_add(&folder, BLOCK "mlp.gate_up_proj", (matrix_spec){.rows = 96, .columns = 64});
    folder_add(&folder, BLOCK "odd.gate_up_proj", (matrix_spec){.rows = 33, .columns = 64});
    folder_write(&folder, 1);
    uint32_t flags = MXJIT_CHECKPOINT_FUSED_MLPS | MXJIT_CHECKPOINT_WEIGHT_ONLY;
    ck_assert_str_eq(problems_of((mxjit_checkpoint_options){.flags = flags}),
                     "gemm mxfp6_e2m3/bf16 96x64\ngemm mxfp6_e2m3/bf16 33x64\n"
                     "gemm mxfp6_e2m3/bf16 48x64 silu\n");
    ASSERT_REFUSED(walk((mxjit_checkpoint_options){.flags = 2 * MXJIT_CHECKPOINT_FUSED_MLPS}),
                   MXJIT_INVALID_ARGUMENT, "unknown flags");
}

/* "weights/x", or the refusal. */
static const char *scheme_of(const char *layer, uint32_t flags) {
    mxjit_checkpoint *checkpoint =
        must_open(test_scratch_path(""), (mxjit_checkpoint_options){.flags = flags});
    mxjit_problem p = {.size = sizeof p};
    const char *scheme = mxjit_checkpoint_problem(checkpoint, layer, &p) != MXJIT_OK
                             ? test_format("%s", mxjit_last_error())
                             : test_format("%s/%s", mxjit_type_name(p.weights),
                                           mxjit_type_name(p.acts ? p.acts : p.x));
    mxjit_checkpoint_close(checkpoint);
    return scheme;
}

/* Each is tried on model.layers.12.mlp.gate_proj. */
static const struct {
    const char *pattern;
    bool matches;
} patterns[] = {
    {"model.layers.12.mlp.gate_proj", true},
    {"model.layers.12.mlp.gate", false},
    {"model.layers.1", false},
    {"model.layers.12", true},
    {"model.layers.*.mlp", true},
    {"model.layers.1?.mlp*", true},
    {"*self_attn*", false},
    {"re:.*gate$", false},
    {"re:.*gate", true},
    {"re:mlp", false},
    {"re:lm_head|mlp", false},
    {"re:^model\\\\.layers\\\\.\\\\d{1,2}\\\\.mlp\\\\.(?:gate|up)_proj$", true},
    {"re:model[.]layers[.][\\\\d\\\\-]\\\\..*?proj", false},
    {"re:.*layers\\\\.([0-9]|1[0-2])\\\\.\\\\w+\\\\.", true},
    {"re:^(?!.*mlp).*", false},
    {"re:^(?!.*attn).*", true},
    {"re:.*\\\\.mlp\\\\.(?!gate|up).*", false},
    {"re:.*\\\\.mlp\\\\.(?=gate|up)\\\\w+$", true},
    {"re:.*(?<!gate)_proj$", false},
    {"re:lm_head|(?!.*attn)model", true},
};

LOOP_TEST(patterns_mean_what_they_do_in_python, MX_COUNT(patterns)) {
    write_json("config.json", test_format("{" LLAMA_8B ", 'quantization_config': {'quant_method': "
                                          "'modelopt', 'quant_algo': 'NVFP4', 'ignore': ['%s']}}",
                                          patterns[_i].pattern));
    ASSERT_CONTAINS(scheme_of("model.layers.12.mlp.gate_proj", 0),
                    patterns[_i].matches ? "is not quantized" : "nvfp4/nvfp4");
}

#define MXFP4_GROUP "{'type': 'float', 'num_bits': 4, 'strategy': 'group', 'group_size': 32}"
#define FP8_GROUP "{'type': 'float', 'num_bits': 8, 'strategy': 'channel'}"

TEST(a_target_by_name_prevails_over_a_class) {
    write_config("'quantization_config': {'quant_method': 'compressed-tensors', "
                 "'ignore': ['" BLOCK "mlp', '" BLOCK "mlp.up_proj'], 'config_groups': {"
                 "'a': {'targets': ['Linear'], 'weights': " MXFP4_GROUP "}, "
                 "'b': {'targets': ['re:.*attn.*'], 'weights': " FP8_GROUP "}, "
                 "'c': {'targets': ['" BLOCK "self_attn.o_proj'], 'weights': " MXFP4_GROUP
                 ", 'input_activations': " FP8_GROUP "}}}");
    ck_assert_str_eq(scheme_of(BLOCK "mlp.gate_proj", 0), "mxfp4/bf16");
    ASSERT_CONTAINS(scheme_of(BLOCK "mlp.gate_up_proj", 0), "mlp.up_proj' is not quantized");
    ASSERT_CONTAINS(scheme_of(BLOCK "self_attn.q_proj", 0), "weights, 'strategy' is \"channel\"");
    ASSERT_CONTAINS(scheme_of(BLOCK "self_attn.o_proj", 0), "can still run weight-only");
    ck_assert_str_eq(scheme_of(BLOCK "self_attn.o_proj", MXJIT_CHECKPOINT_WEIGHT_ONLY),
                     "mxfp4/bf16");
    ck_assert_str_eq(problems_of(AS_STORED), "gemm mxfp4/bf16 64x128\ngemm mxfp4/bf16 128x64\n");
}

TEST(quark_overrides_layers) {
    const char *global = dialects[QUARK_W4A6].quantization;
    write_config(test_format(
        "'quantization_config': {'layer_quant_config': {'*k_proj': {'weight': {'dtype': "
        "'fp6_e3m2', 'qscheme': 'per_group', 'scale_format': 'e8m0'}}, '*mlp*': {'weight': "
        "{'dtype': 'int4'}}}, %s",
        global + 1));
    ck_assert_str_eq(scheme_of(BLOCK "self_attn.q_proj", 0), "mxfp4/mxfp6_e3m2");
    ck_assert_str_eq(scheme_of(BLOCK "self_attn.k_proj", 0), "mxfp6_e3m2/bf16");
    ASSERT_CONTAINS(scheme_of(BLOCK "self_attn.qkv_proj", 0), "k_proj' has another");
    ASSERT_CONTAINS(scheme_of(BLOCK "mlp.up_proj", 0), "'dtype' is \"int4\"");
}

TEST(modelopt_may_keep_its_config_apart) {
    write_config("'torch_dtype': 'float16'");
    write_json("hf_quant_config.json",
               "{'producer': {'name': 'modelopt'}, 'quantization': {'quant_algo': "
               "'MIXED_PRECISION', 'quantized_layers': {'" BLOCK "mlp': {'quant_algo': "
               "'W4A16_NVFP4'}, '" BLOCK "self_attn.q_proj': {'quant_algo': 'FP8'}}}}");
    ck_assert_str_eq(scheme_of(BLOCK "mlp.up_proj", 0), "nvfp4/f16");
    ASSERT_CONTAINS(scheme_of(BLOCK "self_attn.q_proj", 0), "'quant_algo' is \"FP8\"");
    ASSERT_CONTAINS(scheme_of(BLOCK "self_attn.k_proj", 0), "is not quantized");
}

#define IGNORING(pattern)                                                                          \
    "'quantization_config': {'quant_method': 'modelopt', 'ignore': " pattern "}"

static const struct {
    const char *members;
    mxjit_status status;
    const char *message;
} refusals[] = {
    {"'a': 1", MXJIT_UNSUPPORTED, "no quantization_config, so name a format"},
    {"'a' 1", MXJIT_BAD_FILE, "config.json is not JSON in UTF-8: line 1: "},
    {"'hidden_size': '64'", MXJIT_BAD_FILE,
     "config.json: the config's 'hidden_size' must be a whole number"},
    {"'hidden_size': NaN", MXJIT_BAD_FILE, "'hidden_size' must be a whole number"},
    {"'hidden_size': null", MXJIT_UNSUPPORTED, "'hidden_size' is missing"},
    {"'num_hidden_layers': 1000000", MXJIT_UNSUPPORTED, "limit of 1024"},
    {"'quantization_config': {'quant_method': 'gptq'}", MXJIT_UNSUPPORTED, "'gptq'"},
    {"'quantization_config': {'quant_method': 'modelopt', 'quant_algo': 'NVFP4_SVD'}",
     MXJIT_UNSUPPORTED, "'quant_algo' is \"NVFP4_SVD\""},
    {"'quantization_config': {'quant_method': 'compressed-tensors', 'config_groups': {'g': "
     "{'targets': ['Linear'], 'weights': " MXFP4_GROUP "}}, 'transform_config': "
     "{'config_groups': {'r': {'apply': [{'location': 'input'}]}}}}",
     MXJIT_UNSUPPORTED, "'transform_config' rotates"},
    {IGNORING("[3]"), MXJIT_BAD_FILE, "'ignore' must be a list of names"},
    {IGNORING("['re:(a']"), MXJIT_UNSUPPORTED, "pattern 're:(a'"},
    {IGNORING("['re:a{,2}']"), MXJIT_UNSUPPORTED, "write {,n} as {0,n}"},
    {IGNORING("['re:(.*)*(.*)*(.*)*[XY]']"), MXJIT_BAD_FILE, "takes over 200000 steps"},
    {IGNORING("['re:((a{99}){99}){99}']"), MXJIT_UNSUPPORTED, "pattern 're:((a{99})"},
};

LOOP_TEST(a_bad_config_is_refused_by_name, MX_COUNT(refusals)) {
    write_config(refusals[_i].members);
    ASSERT_REFUSED(walk(AS_STORED), refusals[_i].status, refusals[_i].message);
}

static const char *const resavings[] = {
    "printf '\\357\\273\\277'; sed 's/, /,\\r\\n\\t/g' saved",
    "sed -E 's/: ([0-9]+)/: \\1.0/g' saved",
    "sed 's/^{/{\"a\": [-Infinity, NaN, 123456789012345678901234, \"NaN\"], /' saved",
    "sed 's/^{/{\"name\": \"caf\\xe9\", /' saved",
};

LOOP_TEST(a_config_saved_by_another_editor_reads_the_same, MX_COUNT(resavings)) {
    folder_begin(CT_NVFP4, "");
    const char *before = problems_of(AS_STORED);
    ASSERT_CONTAINS(before, "gemm nvfp4/nvfp4 256x64 columns\n");
    ck_assert_int_eq(test_shell(NULL, "cd '%s' && mv config.json saved && (%s) >config.json",
                                test_scratch_path(""), resavings[_i]),
                     0);
    ck_assert_str_eq(problems_of(AS_STORED), before);
}

TEST(a_config_in_utf_16_is_refused_as_that) {
    folder_begin(CT_NVFP4, "");
    const char *resave = "mv config.json saved && iconv -t UTF-16 saved >config.json";
    ck_assert_int_eq(test_shell(NULL, "cd '%s' && %s", test_scratch_path(""), resave), 0);
    ASSERT_REFUSED(walk(AS_STORED), MXJIT_BAD_FILE, "config.json is not JSON in UTF-8");
}

TEST(info_lists_layers_shapes_and_schemes) {
    write_json("config.json", GPT_OSS_20B);
    outcome result = shell_in("", "mxjit info .");
    ASSERT_EXIT(result, 0);
    ck_assert_int_eq(occurrences(result.out, "N=2880   K=2880   mxfp4 weights, bf16 x, 4 of 32"),
                     25);
    ck_assert_int_eq(occurrences(result.out, "is not quantized"), 24 * 4);
    result = shell_in("", "mxjit info --json . --weights nvfp4 --acts f16");
    ASSERT_CONTAINS(result.out,
                    "\"name\": \"" BLOCK "self_attn.qkv_proj\", \"op\": \"gemm\", "
                    "\"weights\": \"nvfp4\", \"block\": 16, \"acts\": \"f16\", \"n\": 5120");
    result = shell_in("", "mxjit info absent");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "there is no absent/config.json");
}
