/* The facts are those of transformers' models, and for what it lacks, of vLLM's. */
#include "runtime/checkpoint/families.h"

/* clang-format off */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define SIZES(...) (const mx_size[]){__VA_ARGS__, {0}}
#define BLOCKS(...) (const mx_block[]){__VA_ARGS__, {0}}
#define LINEARS(...) (const mx_linear[]){__VA_ARGS__, {0}}

/* ---- Sizes ---- */

const mx_size mx_usual_sizes[] = {
    {"depth", "num_hidden_layers n_layers"},
    {"ordinal", "", "layer+1"},
    {"hidden", "hidden_size dim"},
    {"vocabulary", "vocab_size", "0"},
    {"tied", "tie_word_embeddings tied_embeddings", "0"},
    {"intermediate", "intermediate_size hidden_dim"},
    {"mlp_bias", "mlp_bias", "0"},

    {"heads", "num_attention_heads n_heads"},
    {"kv_heads", "num_key_value_heads n_kv_heads", "heads", .repeats = true},
    {"head", "head_dim", "hidden/heads"},
    {"q_head v_head", "", "head"},
    {"has_k has_v", "", "1"},
    {"attention_bias", "attention_bias", "0"},
    {"qkv_bias o_bias", "", "attention_bias"},

    /* Latent attention, and the indexer that picks its tokens. */
    {"q_rank", "q_lora_rank", "0"},
    {"kv_rank", "kv_lora_rank"},
    {"nope", "qk_nope_head_dim"},
    {"rope", "qk_rope_head_dim"},
    {"qk_head", "", "nope+rope"},
    {"latent_v_head", "v_head_dim"},
    {"kv_head", "", "nope+latent_v_head"},
    {"index_heads", "index_n_heads sparse_attention_config.sparse_num_index_heads", .repeats = true},
    {"index_head", "index_head_dim sparse_attention_config.sparse_index_dim"},
    {"indexes", "indexer_types=full index_topk_pattern=F", "!index_phase"},
    {"index_phase", "", "index_distance%index_period"},
    {"index_distance", "", "ordinal-index_offset"},
    {"index_offset", "index_skip_topk_offset", "2"},
    {"index_period", "index_topk_freq", "1"},

    /* Linear attention. */
    {"linear", "layer_types=linear_attention", "ordinal%full_period"},
    {"full_period", "full_attention_interval layer_group_size", "4"},
    {"key_heads", "linear_num_key_heads"},
    {"key_head", "linear_key_head_dim"},
    {"value_heads", "linear_num_value_heads"},
    {"value_head", "linear_value_head_dim"},
    {"delta_heads", "linear_attn_config.num_heads linear_num_heads"},
    {"delta_head", "linear_attn_config.head_dim linear_head_dim"},
    {"full_gate", "linear_attn_config.use_full_rank_gate", "0"},

    {"experts", "n_routed_experts num_local_experts num_experts moe_num_experts moe.num_experts", "0"},
    {"top_k", "num_experts_per_tok num_experts_per_token experts_per_token top_k_experts moe_top_k "
              "moe_topk moe_k moe.num_experts_per_tok"},
    {"expert", "moe_intermediate_size moe.expert_hidden_dim", "intermediate"},
    {"latent", "routed_expert_hidden_size moe_latent_size", "0"},
    {"expert_input", "", "latent+!latent*hidden"},
    {"expert_bias", "", "0"},
    {"shared", "shared_expert_intermediate_size moe_shared_expert_intermediate_size "
               "shared_intermediate_size share_expert_dim share_expert_dims", "shared_experts*expert"},
    {"shared_experts", "n_shared_experts num_shared_experts moe.num_shared_experts", "0"},

    /* Which layers have experts. */
    {"sparse", "", "experts*marked"},
    {"marked", "mlp_layer_types=sparse|moe|hash_moe moe_layers@layer moe_layers_enum@layer",
     "!listed_dense*!early*!off_step*period*!off_period"},
    {"listed_dense", "mlp_only_layers@layer", "0"},
    {"early", "", "layer<dense_layers"},
    {"dense_layers", "first_k_dense_replace moe.first_k_dense_replace", "0"},
    {"off_step", "", "ordinal%step"},
    {"step", "decoder_sparse_step interleave_moe_layer_step", "1"},
    {"off_period", "", "layer%period"},
    {"period", "moe_layer_freq moe.route_every_n", "1"}, /* or a list of 0 and 1 */
    {0},
};

/* ---- Attention ---- */

#define QKVO                                                                    \
    {"q_proj", "heads*q_head", "hidden", MX_ROWS, "qkv_bias"},                  \
    {"k_proj", "kv_heads*head", "hidden", MX_ROWS, "qkv_bias", "has_k"},        \
    {"v_proj", "kv_heads*v_head", "hidden", MX_ROWS, "qkv_bias", "has_v"},      \
    {"o_proj", "hidden", "heads*v_head", MX_COLUMNS, "o_bias"}

#define LATENT(output)                                                          \
    {"q_proj", "heads*qk_head", "hidden", MX_ROWS, .when = "!q_rank"},          \
    {"q_a_proj", "q_rank", "hidden", MX_WHOLE, "attention_bias"},               \
    {"q_b_proj", "heads*qk_head", "q_rank", MX_ROWS},                           \
    {"kv_a_proj_with_mqa", "kv_rank+rope", "hidden", MX_WHOLE, "attention_bias"}, \
    {"kv_b_proj", "heads*kv_head", "kv_rank", MX_ROWS},                         \
    {output, "hidden", "heads*latent_v_head", MX_COLUMNS, "attention_bias"}

#define DELTA                                                                   \
    {"q_proj", "delta_heads*delta_head", "hidden", MX_ROWS},                    \
    {"k_proj", "delta_heads*delta_head", "hidden", MX_ROWS},                    \
    {"v_proj", "delta_heads*delta_head", "hidden", MX_ROWS},                    \
    {"b_proj", "delta_heads", "hidden", MX_ROWS},                               \
    {"g_proj", "delta_heads*delta_head", "hidden", MX_ROWS, .when = "full_gate"}, \
    {"o_proj", "hidden", "delta_heads*delta_head", MX_COLUMNS}

static const mx_linear qkvo[] = {QKVO, {0}};
static const mx_linear latent[] = {LATENT("o_proj"), {0}};

static const mx_linear indexer[] = {
    {"wq_b", "index_heads*index_head", "q_rank", MX_WHOLE},
    {"wk", "index_head", "hidden", MX_WHOLE},
    {"weights_proj", "index_heads", "hidden", MX_ROUTER},
    {0},
};

static const mx_linear kimi_delta[] = {
    DELTA,
    {"f_a_proj|forget_gate.f_a_proj", "delta_head", "hidden", MX_WHOLE},
    {"f_b_proj|forget_gate.f_b_proj", "delta_heads*delta_head", "delta_head", MX_ROWS},
    {"g_a_proj", "delta_head", "hidden", MX_WHOLE, .when = "!full_gate"},
    {"g_b_proj", "delta_heads*delta_head", "delta_head", MX_ROWS, .when = "!full_gate"},
    {0},
};

static const mx_block plain_attention[] = {{"self_attn", qkvo}, {0}};
static const mx_block latent_attention[] = {{"self_attn", latent}, {0}};

/* Qwen3-Next's rows are in the order of the key heads already, and Qwen3.5's are not. */
static const mx_block qwen_next_attention[] = {
    {"self_attn", qkvo, "!linear"},
    {"linear_attn", LINEARS(
        {"in_proj_qkvz", "key_heads*key_group*2", "hidden", MX_ROWS},
        {"in_proj_ba", "key_heads*group_heads*2", "hidden", MX_ROWS},
        {"out_proj", "hidden", "value_heads*value_head", MX_COLUMNS}), "linear"},
    {0},
};

static const mx_block qwen35_attention[] = {
    {"self_attn", qkvo, "!linear"},
    {"linear_attn", LINEARS(
        {"in_proj_qkv", "key_heads*key_head+key_heads*key_head+value_heads*value_head", "hidden", MX_ROWS},
        {"in_proj_z", "value_heads*value_head", "hidden", MX_ROWS},
        {"in_proj_a", "value_heads", "hidden", MX_ROWS},
        {"in_proj_b", "value_heads", "hidden", MX_ROWS},
        {"out_proj", "hidden", "value_heads*value_head", MX_COLUMNS}), "linear"},
    {0},
};

static const mx_block deepseek_v4_attention[] = {
    {"attn|self_attn", LINEARS(
        {"wq_a|q_a_proj", "q_rank", "hidden", MX_WHOLE},
        {"wq_b|q_b_proj", "heads*head", "q_rank", MX_ROWS},
        {"wkv|kv_proj", "head", "hidden", MX_WHOLE},
        {"wo_a|o_a_proj", "o_groups*o_rank", "heads*head/o_groups", MX_GROUPS},
        {"wo_b|o_b_proj", "hidden", "o_groups*o_rank", MX_COLUMNS})},
    {"attn.compressor|self_attn.compressor", LINEARS(
        {"wkv|kv_proj", "head+indexes*head", "hidden", MX_ROUTER},
        {"wgate|gate_proj", "head+indexes*head", "hidden", MX_ROUTER}), "compresses"},
    {"attn.indexer|self_attn.compressor.indexer", LINEARS(
        {"wq_b|q_b_proj", "index_heads*index_head", "q_rank", MX_WHOLE},
        {"weights_proj|scorer.weights_proj", "index_heads", "hidden", MX_ROUTER},
        {"compressor.wkv|kv_proj", "2*index_head", "hidden", MX_ROUTER},
        {"compressor.wgate|gate_proj", "2*index_head", "hidden", MX_ROUTER}), "indexes"},
    {0},
};

/* ---- Feed-forward ---- */

/* Some checkpoints store the first two fused. A config never says so. */
#define GATED(gate, up, down, width)                                            \
    {gate, width, "hidden", MX_ROWS, "mlp_bias"},                               \
    {up, width, "hidden", MX_ROWS, "mlp_bias"},                                 \
    {"gate_up_proj", width "+" width, "hidden", MX_ROWS, .when = "0"},          \
    {down, "hidden", width, MX_COLUMNS, "mlp_bias"}

#define UNGATED(width)                                                          \
    {"up_proj", width, "hidden", MX_ROWS, "mlp_bias"},                          \
    {"down_proj", "hidden", width, MX_COLUMNS, "mlp_bias"}

#define EXPERTS {"experts", "expert", "expert_input", MX_EXPERTS, "expert_bias"}

static const mx_linear mlp[] = {GATED("gate_proj", "up_proj", "down_proj", "intermediate"), {0}};
static const mx_linear shared[] = {GATED("gate_proj", "up_proj", "down_proj", "shared"), {0}};
static const mx_linear numbered_shared[] = {
    GATED("w1|gate_proj", "w3|up_proj", "w2|down_proj", "shared"), {0}};
static const mx_linear fused_mlp[] = {
    {"gate_up_proj", "intermediate+intermediate", "hidden", MX_ROWS},
    {"down_proj", "hidden", "intermediate", MX_COLUMNS},
    {0},
};

/* Some routers are linear layers, which a config may quantize. */
static const mx_linear experts[] = {EXPERTS, {0}};
static const mx_linear routed[] = {EXPERTS, {"gate|router", "experts", "hidden", MX_ROUTER}, {0}};

static const mx_block dense[] = {{"mlp", mlp}, {0}};
static const mx_block mixtral_moe[] = {{"block_sparse_moe|mlp", routed}, {0}};

static const mx_block qwen_moe[] = {
    {"mlp", mlp, "!sparse"},
    {"mlp", routed, "sparse"},
    {"mlp.shared_expert", shared, "sparse"},
    {"mlp", LINEARS({"shared_expert_gate", "1", "hidden", MX_ROUTER}), "sparse*shared"},
    {0},
};

static const mx_block deepseek_moe[] = {
    {"mlp", mlp, "!sparse"},
    {"mlp", experts, "sparse"},
    {"mlp.shared_experts", shared, "sparse"},
    {0},
};

/* ---- Families ---- */

static const mx_size qwen2_sizes[] = {{"qkv_bias", "qkv_bias", "1"}, {"o_bias", "", "0"}, {0}};
static const mx_size glm_sizes[] = {{"o_bias", "", "0"}, {0}};

/* Each head of q_proj has a gate beside it. */
static const mx_size qwen_next_sizes[] = {
    {"head", "head_dim", "256"},
    {"q_head", "", "2*head"},
    {"group_heads", "", "value_heads/key_heads"},
    {"key_group", "", "key_head+group_heads*value_head"},
    {0},
};

const mx_family mx_families[] = {
    {"llama mistral ministral ministral3 bitnet cohere cohere2 cwm diffllama exaone4 granite granite_swa "
     "granite4_vision_text granite_docling_text hunyuan_v1_dense hyperclovax iquestcoder minicpm olmo "
     "olmo2 olmo3 smollm3", plain_attention, dense},
    {"apertus apertus1p5_text arcee jais2 nemotron", plain_attention,
     BLOCKS({"mlp", LINEARS(UNGATED("intermediate"))})},
    {"helium molmo2_text molmo3_text", plain_attention, dense, glm_sizes},
    {"ernie4_5 paddleocr_vl_text", plain_attention, dense, SIZES({"attention_bias mlp_bias", "use_bias", "0"})},
    {"internlm3", plain_attention, dense, SIZES({"qkv_bias", "qkv_bias", "0"}, {"o_bias mlp_bias", "bias", "0"})},
    {"seed_oss", plain_attention, dense, SIZES({"o_bias", "attention_out_bias", "0"})},
    {"stablelm", plain_attention, dense, SIZES({"qkv_bias", "use_qkv_bias", "0"})},
    {"qwen2 qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text mimo", plain_attention, dense, qwen2_sizes},
    {"qwen3 qwen3_vl_text", plain_attention, dense, SIZES({"head", "head_dim", "128"})},
    {"gemma gemma2 gemma3_text vaultgemma", plain_attention, dense,
     SIZES({"head", "head_dim", "256"}, {"tied", "tie_word_embeddings", "1"})},
    {"glm glm4 glm4v_text glm_image_text", plain_attention, BLOCKS({"mlp", fused_mlp}),
     SIZES({"qkv_bias", "attention_bias", "1"}, {"o_bias", "", "0"})},
    {"phi3 phi4_multimodal",
     BLOCKS({"self_attn", LINEARS(
         {"qkv_proj", "heads*head+kv_heads*head+kv_heads*head", "hidden", MX_ROWS},
         {"o_proj", "hidden", "heads*head", MX_COLUMNS})}),
     BLOCKS({"mlp", fused_mlp})},

    {"mixtral minimax_m2 phimoe", plain_attention, mixtral_moe, .experts = MX_NUMBERED},
    {"granitemoe granitemoe_swa", plain_attention, BLOCKS({"block_sparse_moe", experts})},
    {"qwen2_moe", plain_attention, qwen_moe, qwen2_sizes},
    {"qwen3_moe qwen3_vl_moe_text flex_olmo mellum olmoe", plain_attention, qwen_moe},
    {"qwen3_next", qwen_next_attention, qwen_moe, qwen_next_sizes},
    {"qwen3_5_text qwen3_5_moe_text", qwen35_attention, qwen_moe, qwen_next_sizes},
    {"glm4_moe glm4v_moe_text kolibri1 solar_open", plain_attention, deepseek_moe, glm_sizes},
    {"deepseek dots1 exaone_moe hy_v3 unlimited_ocr_text", plain_attention, deepseek_moe},
    {"deepseek_v2 deepseek_v3 kimi_k2 axk1 glm4_moe_lite minicpm3 mistral4 youtu",
     latent_attention, deepseek_moe},
    {"deepseek_v32 glm_moe_dsa",
     BLOCKS({"self_attn", latent}, {"self_attn.indexer", indexer, "indexes"}), deepseek_moe,
     SIZES({"mlp_bias", "", "0"})},

    {"deepseek_v4", deepseek_v4_attention,
     BLOCKS({"ffn|mlp", experts}, {"ffn.shared_experts|mlp.shared_experts", numbered_shared}),
     SIZES({"o_groups", "o_groups"}, {"o_rank", "o_lora_rank"}, {"q_rank", "q_lora_rank"},
           {"head", "head_dim"}, {"shared", "", "expert"},
           {"indexes", "layer_types=compressed_sparse_attention compress_ratios=4", "0"},
           {"compresses", "layer_types=compressed_sparse_attention|heavily_compressed_attention "
                          "compress_ratios", "0"}),
     .root = "", .head = "head", .experts = MX_NUMBERED,
     .clamp = MX_CLAMP_BEFORE, .limit = "swiglu_limit", .usual_limit = 10},

    {"glm5_next glm5_next_text",
     BLOCKS({"self_attn", kimi_delta, "linear"}, {"self_attn", latent, "!linear"},
            {"self_attn.indexer", indexer, "!linear*indexes"}),
     deepseek_moe, SIZES({"dense_layers", "first_k_dense_replace", "3"}),
     .clamp = MX_CLAMP_BEFORE, .limit = "swiglu_limit", .usual_limit = 10},

    {"kimi_k3 kimi_linear",
     BLOCKS({"self_attn", kimi_delta, "linear"},
            {"self_attn", LINEARS(LATENT("o_proj"),
                {"g_proj", "heads*latent_v_head", "hidden", MX_ROWS, .when = "output_gate"}), "!linear"}),
     BLOCKS({"mlp|block_sparse_moe", mlp, "!sparse"},
            {"block_sparse_moe|mlp", LINEARS(EXPERTS,
                {"routed_expert_down_proj", "latent", "hidden", MX_WHOLE},
                {"routed_expert_up_proj", "hidden", "latent", MX_WHOLE}), "sparse"},
            {"block_sparse_moe.shared_experts|mlp.shared_experts", shared, "sparse"}),
     SIZES({"linear", "layer_types=linear_attention linear_attn_config.kda_layers@ordinal", "!layer+layer%4"},
           {"output_gate", "mla_use_output_gate", "0"}, {"dense_layers", "first_k_dense_replace", "1"}),
     .experts = MX_NUMBERED},

    {"bailing_hybrid",
     BLOCKS({"attention|self_attn", LINEARS(DELTA,
                {"f_proj|forget_gate.f_proj", "delta_heads*delta_head", "hidden", MX_ROWS}), "linear"},
            {"attention|self_attn", LINEARS(LATENT("dense|o_proj"),
                {"g_proj", "heads", "hidden", MX_ROWS}), "!linear"}),
     deepseek_moe,
     SIZES({"delta_heads", "", "heads"}, {"delta_head", "linear_head_dim head_dim"}, {"full_gate", "", "1"}),
     .clamp = MX_CLAMP_AFTER, .limit = "expert_swiglu_limit_list swiglu_limits"},

    {"step3p5 step3p7",
     BLOCKS({"self_attn", LINEARS(QKVO, {"g_proj", "heads", "hidden", MX_ROWS})}),
     BLOCKS({"mlp", mlp, "!sparse"}, {"moe|mlp", routed, "sparse"},
            {"share_expert|mlp.shared_experts", shared, "sparse"}),
     SIZES({"heads", "^num_attention_heads", "sliding*sliding_heads+!sliding*full_heads"},
           {"sliding", "layer_types=sliding_attention", "0"},
           {"sliding_heads", "num_sliding_attention_heads attention_other_setting.num_attention_heads", "full_heads"},
           {"full_heads", "num_attention_heads"},
           {"kv_heads", "num_key_value_heads num_attention_groups", .repeats = true},
           {"dense_layers", "first_k_dense_replace", "3"}),
     .clamp = MX_CLAMP_AFTER, .limit = "swiglu_limits"},

    {"minimax_m3 minimax_m3_vl minimax_m3_vl_text",
     BLOCKS({"self_attn", qkvo},
            {"self_attn", LINEARS(
                {"index_q_proj|indexer.q_proj", "index_heads*index_head", "hidden", MX_ROWS},
                {"index_k_proj|indexer.k_proj", "index_head", "hidden", MX_WHOLE}), "indexes"}),
     BLOCKS({"mlp", mlp, "!sparse"}, {"block_sparse_moe|mlp", routed, "sparse"},
            {"block_sparse_moe.shared_experts|mlp.shared_experts", shared, "sparse"}),
     SIZES({"intermediate", "dense_intermediate_size"}, {"expert", "intermediate_size"},
           {"indexes", "layer_types=indexed_attention|minimax_m3_sparse "
                       "sparse_attention_config.sparse_attention_freq", "0"}),
     .experts = MX_NUMBERED, .clamp = MX_CLAMP_OAI, .limit = "swiglu_limit", .usual_limit = 7},

    {"gpt_oss", plain_attention, BLOCKS({"mlp", experts}),
     SIZES({"head", "head_dim", "64"}, {"attention_bias", "attention_bias", "1"}, {"expert_bias", "", "1"}),
     .experts = MX_FUSED, .interleaved = true,
     .clamp = MX_CLAMP_OAI, .limit = "swiglu_limit", .usual_limit = 7},

    {"llama4 llama4_text", plain_attention,
     BLOCKS({"feed_forward", mlp, "!sparse"},
            {"feed_forward", LINEARS(EXPERTS, {"router", "experts", "hidden", MX_ROUTER}), "sparse"},
            {"feed_forward.shared_expert", shared, "sparse"}),
     SIZES({"intermediate", "intermediate_size_mlp"}, {"expert shared", "intermediate_size"}),
     .weight_on_input = true},

    /* Layers of full attention have heads of their own, and the last layers may reuse K and V. */
    {"gemma4 gemma4_text gemma4_unified_text", plain_attention,
     BLOCKS({"mlp", mlp},
            {"", LINEARS(EXPERTS, {"router.proj", "experts", "hidden", MX_ROUTER}), "has_experts"},
            {"", LINEARS({"per_layer_input_gate", "layer_input", "hidden", MX_WHOLE},
                         {"per_layer_projection", "hidden", "layer_input", MX_WHOLE})}),
     SIZES({"full", "layer_types=full_attention", "!local+!remaining"}, {"local", "", "ordinal%6"},
           {"remaining", "", "depth-ordinal"},
           {"global", "", "!overrides*!sliding"}, {"sliding", "", "!full"}, {"overrides", "per_layer_config", "0"},
           {"head", "^head_dim", "global*global_head+!global*local_head"},
           {"global_head", "global_head_dim", "512"}, {"local_head", "head_dim", "256"},
           {"kv_heads", "^num_key_value_heads", "few*global_kv_heads+!few*local_kv_heads", .repeats = true},
           {"few", "", "global*k_is_v"}, {"k_is_v", "attention_k_eq_v", "0"},
           {"global_kv_heads", "num_global_key_value_heads", "local_kv_heads"},
           {"local_kv_heads", "num_key_value_heads"},
           {"reuses", "", "remaining<reusing"}, {"reusing", "num_kv_shared_layers", "0"},
           {"has_k", "", "!reuses"}, {"has_v", "", "!reuses*!full+!reuses*!k_is_v"},
           {"intermediate", "", "narrow+reuses*doubles*narrow"}, {"narrow", "intermediate_size"},
           {"doubles", "use_double_wide_mlp", "0"},
           {"expert", "moe_intermediate_size expert_intermediate_size"},
           {"has_experts", "enable_moe_block", "0"}, {"layer_input", "hidden_size_per_layer_input", "0"},
           {"tied", "tie_word_embeddings", "1"}),
     .activation = "gelu_pytorch_tanh"},

    /* Each layer is one mixer. Mamba's in_proj holds z, x, B, C and dt. */
    {"nemotron_h",
     BLOCKS({"mixer", qkvo, "attends"},
            {"mixer", LINEARS(
                {"in_proj", "mamba_heads*mamba_head+mamba_heads*mamba_head+groups*state+groups*state+mamba_heads",
                 "hidden", MX_ROWS, "mamba_bias"},
                {"out_proj", "hidden", "mamba_heads*mamba_head", MX_COLUMNS, "mamba_bias"}), "mamba"}),
     BLOCKS({"mixer", LINEARS(UNGATED("intermediate")), "dense"},
            {"mixer", LINEARS(EXPERTS,
                {"fc1_latent_proj", "latent", "hidden", MX_WHOLE, "mlp_bias"},
                {"fc2_latent_proj", "hidden", "latent", MX_WHOLE, "mlp_bias"}), "sparse"},
            {"mixer.shared_experts", LINEARS(UNGATED("shared")), "sparse"}),
     SIZES({"depth", "layers_block_type# hybrid_override_pattern#"},
           {"attends", "layers_block_type=attention|full_attention hybrid_override_pattern=*"},
           {"mamba", "layers_block_type=mamba|linear_attention hybrid_override_pattern=M"},
           {"dense", "layers_block_type=mlp hybrid_override_pattern=-"},
           {"sparse", "layers_block_type=moe hybrid_override_pattern=E"},
           {"head", "head_dim attention_head_dim", "hidden/heads"}, {"attention_bias", "", "0"},
           {"mamba_heads", "mamba_num_heads"}, {"mamba_head", "mamba_head_dim"},
           {"groups", "mamba_n_groups n_groups", .repeats = true}, {"state", "ssm_state_size"},
           {"mamba_bias", "use_bias", "0"}),
     .root = "backbone.", .experts = MX_UNGATED, .activation = "relu2"},

    /* Mistral's own folders, whose params.json names no model_type. */
    {"mistral_params",
     BLOCKS({"attention", LINEARS(
                {"wq", "heads*head", "hidden", MX_ROWS},
                {"wk", "kv_heads*head", "hidden", MX_ROWS},
                {"wv", "kv_heads*head", "hidden", MX_ROWS},
                {"wo", "hidden", "heads*head", MX_COLUMNS}), "!kv_rank"},
            {"attention", LINEARS(
                {"wq_a", "q_rank", "hidden", MX_WHOLE},
                {"wq_b", "heads*qk_head", "q_rank", MX_ROWS},
                {"wkv_a_with_mqa", "kv_rank+rope", "hidden", MX_WHOLE},
                {"wkv_b", "heads*kv_head", "kv_rank", MX_ROWS},
                {"wo", "hidden", "heads*latent_v_head", MX_COLUMNS}), "kv_rank"}),
     BLOCKS({"feed_forward", LINEARS(GATED("w1", "w3", "w2", "intermediate")), "!sparse"},
            {"feed_forward", routed, "sparse*!shared"}, {"", experts, "sparse*shared"},
            {"shared_experts", numbered_shared, "sparse"}),
     SIZES({"kv_rank", "kv_lora_rank", "0"}),
     .root = "", .head = "output", .experts = MX_NUMBERED},

    /* Families whose experts we know, and those of their layers that are as in the ones above. */
    {"hy_v4 hy_v4_vl_text", latent_attention, deepseek_moe, .partial = true,
     .clamp = MX_CLAMP_BEFORE, .limit = "swiglu_limit", .usual_limit = 10},
    {"afmoe axk2 bailing_moe beam cohere2_moe deepseek_ocr2_text diffusion_gemma_text dots3_note_text "
     "ernie4_5_moe flint granitemoehybrid granitemoeshared hunyuan_v1_moe inkling_text jamba kolibri1_1 "
     "laguna lara_mini lfm2_moe mimo_v2_flash minicpm5_moe minimax mistral_large4_text param2moe "
     "qwen3_omni_moe_text qwen4_exp_text qwen4_moe_text sarvam_mla sarvam_moe zaya "
     "bamba doge dory falcon_h1 gemma3n_text glm_ocr_text mllama_text_model muse_glimmer_text nanochat nemotron-nas "
     "olmo_hybrid qwen4_text starcoder2",
     BLOCKS({"self_attn", qkvo, "!kv_rank"}, {"self_attn", latent, "kv_rank"}),
     BLOCKS({"mlp|feed_forward", mlp}, {"mlp|feed_forward|block_sparse_moe", routed},
            {"mlp.shared_experts|mlp.shared_expert|mlp.shared_mlp", shared}),
     SIZES({"kv_rank", "kv_lora_rank", "0"}), .partial = true},
    {0},
};
