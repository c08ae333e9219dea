#include "runtime/checkpoint/architecture.h"

#include <fnmatch.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

enum { MAX_DEPTH = 1024 };

/* Where a family of models departs from Llama in ways that its config does not spell out. */
typedef struct {
    const char *model_type; /* with wildcards */
    const char *mlp;        /* the name of the feed-forward block, if not "mlp" */
    int experts;            /* MX_EXPERTS_* */
    bool qkv_bias;          /* by default */
    bool no_output_bias;    /* even with attention_bias */
    bool clamped;           /* gpt-oss's activation, and biases in the experts */
    bool weight_on_input;
} family;

static const family families[] = {
    {"qwen2*", .qkv_bias = true, .no_output_bias = true},
    {"glm4*", .no_output_bias = true},
    {"mixtral", .mlp = "block_sparse_moe", .experts = MX_EXPERTS_NUMBERED},
    {"minimax*", .mlp = "block_sparse_moe", .experts = MX_EXPERTS_NUMBERED},
    {"gpt_oss", .experts = MX_EXPERTS_INTERLEAVED, .clamped = true},
    {"llama4*", .mlp = "feed_forward", .weight_on_input = true},
    {.model_type = "*"},
};

static const family *family_of(const json_t *sizes) {
    const family *found = families;
    while (fnmatch(found->model_type, mx_json_text(sizes, "model_type"), 0) != 0)
        found++;
    return found;
}

/* ---- Sizes ---- */

typedef struct {
    int64_t depth, hidden, vocabulary, intermediate;
    int64_t heads, kv_heads, head;
    int64_t q_rank, kv_rank, nope_head, rope_head, v_head; /* of latent attention */
    int64_t experts, top_k, expert_intermediate, shared_experts, shared_intermediate;
    int64_t dense_layers, moe_step, moe_period;
} dimensions;

#define AT(field) offsetof(dimensions, field)

/* Of two keys for one field, the later prevails. */
static const struct {
    const char *key;
    size_t offset;
} keys[] = {
    {"num_hidden_layers", AT(depth)},
    {"hidden_size", AT(hidden)},
    {"vocab_size", AT(vocabulary)},
    {"intermediate_size", AT(intermediate)},
    {"intermediate_size_mlp", AT(intermediate)},
    {"num_attention_heads", AT(heads)},
    {"num_attention_heads", AT(kv_heads)},
    {"num_key_value_heads", AT(kv_heads)},
    {"head_dim", AT(head)},
    {"q_lora_rank", AT(q_rank)},
    {"kv_lora_rank", AT(kv_rank)},
    {"qk_nope_head_dim", AT(nope_head)},
    {"qk_rope_head_dim", AT(rope_head)},
    {"v_head_dim", AT(v_head)},
    {"num_experts", AT(experts)},
    {"num_local_experts", AT(experts)},
    {"n_routed_experts", AT(experts)},
    {"experts_per_token", AT(top_k)},
    {"top_k_experts", AT(top_k)},
    {"num_experts_per_tok", AT(top_k)},
    {"intermediate_size", AT(expert_intermediate)},
    {"moe_intermediate_size", AT(expert_intermediate)},
    {"n_shared_experts", AT(shared_experts)},
    {"shared_expert_intermediate_size", AT(shared_intermediate)},
    {"first_k_dense_replace", AT(dense_layers)},
    {"decoder_sparse_step", AT(moe_step)},
    {"interleave_moe_layer_step", AT(moe_step)},
    {"moe_layer_freq", AT(moe_period)},
};

/* Reads the fields from `first` to `last`, so that an odd key spoils only what depends on it. */
static mxjit_status read_dimensions(const json_t *sizes, size_t first, size_t last, dimensions *d) {
    *d = (dimensions){0};
    for (int i = 0; i < MX_COUNT(keys); i++)
        if (keys[i].offset >= first && keys[i].offset <= last)
            MX_TRY(mx_json_count(sizes, keys[i].key, (int64_t *)((char *)d + keys[i].offset)));
    return MXJIT_OK;
}

static mxjit_status require(int64_t size, const char *key) {
    return size > 0 ? MXJIT_OK : MX_FAIL(MXJIT_BAD_FILE, "'%s' is missing from the config", key);
}

static bool is_set(const json_t *sizes, const char *key, bool otherwise) {
    const json_t *value = mx_json_get(sizes, key);
    return value ? json_is_true(value) : otherwise;
}

mxjit_status mx_architecture_heads(const json_t *sizes, int64_t *heads, int64_t *kv_heads) {
    dimensions d;
    MX_TRY(read_dimensions(sizes, AT(heads), AT(kv_heads), &d));
    *heads = d.heads;
    *kv_heads = d.kv_heads;
    return MXJIT_OK;
}

static mxjit_status read_activation(const json_t *sizes, mxjit_activation *activation) {
    static const char *const spellings[] = {"mlp_hidden_act", "hidden_activation", "hidden_act"};
    static const mx_word functions[] = {{"", MXJIT_ACTIVATION_SILU},
                                        {"silu", MXJIT_ACTIVATION_SILU},
                                        {"swish", MXJIT_ACTIVATION_SILU},
                                        {"gelu", MXJIT_ACTIVATION_GELU},
                                        {"gelu_new", MXJIT_ACTIVATION_GELU_TANH},
                                        {"gelu_pytorch_tanh", MXJIT_ACTIVATION_GELU_TANH},
                                        {"relu2", MXJIT_ACTIVATION_RELU2},
                                        {0}};
    int i = 0;
    while (i < MX_COUNT(spellings) - 1 && !mx_json_get(sizes, spellings[i]))
        i++;
    int function = mx_json_word(sizes, spellings[i], functions);
    if (function < 0)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the experts' %s is '%.100s', which mxjit lacks",
                       spellings[i], mx_json_text(sizes, spellings[i]));
    if (json_number_value(json_object_get(sizes, "swiglu_limit")) != 0)
        return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit knows what swiglu_limit means only for gpt_oss");
    *activation = (mxjit_activation)function;
    return MXJIT_OK;
}

mxjit_status mx_architecture_experts(const json_t *sizes, mxjit_problem *problem) {
    const family *kin = family_of(sizes);
    dimensions d;
    MX_TRY(read_dimensions(sizes, AT(experts), AT(top_k), &d));
    MX_TRY(require(d.experts, "num_local_experts"));
    MX_TRY(require(d.top_k, "num_experts_per_tok"));
    problem->groups = (int32_t)d.experts;
    problem->top_k = (int32_t)d.top_k;
    problem->flags |= kin->weight_on_input ? MXJIT_PROBLEM_WEIGHT_ON_INPUT : 0;
    if (!kin->clamped && problem->gate == MXJIT_GATE_INTERLEAVED)
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "mxjit knows the order of the rows of gate_up_proj only for gpt_oss");
    if (!kin->clamped)
        return read_activation(sizes, &problem->activation);
    problem->activation = MXJIT_ACTIVATION_SWIGLU_OAI;
    problem->swiglu_limit = (float)json_number_value(json_object_get(sizes, "swiglu_limit"));
    return MXJIT_OK;
}

/* ---- Modules ---- */

typedef struct {
    const char *leaf;
    mx_shape shape; /* no rows: the model lacks it */
} linear;

static mxjit_status add_linears(mxjit_checkpoint *checkpoint, const char *stem, const char *block,
                                const linear *linears, int count) {
    char name[MX_LAYER_NAME_BYTES];
    (void)snprintf(name, sizeof name, "%.200s.%.50s", stem, block);
    for (int i = 0; i < count; i++)
        if (linears[i].shape.rows > 0 && linears[i].shape.columns > 0)
            MX_TRY(mx_module_add(checkpoint, name, linears[i].leaf, NULL, linears[i].shape));
    return MXJIT_OK;
}

static mxjit_status add_attention(mxjit_checkpoint *checkpoint, const char *stem,
                                  const dimensions *d) {
    const json_t *sizes = checkpoint->sizes;
    const family *kin = family_of(sizes);
    bool bias = is_set(sizes, "qkv_bias", is_set(sizes, "attention_bias", false) || kin->qkv_bias);
    bool output_bias = bias && !kin->no_output_bias;
    int64_t head = d->head ? d->head : d->hidden / d->heads;
    int64_t q_rows = d->heads * (d->kv_rank ? d->nope_head + d->rope_head : head);
    const linear plain[] = {{"q_proj", {q_rows, d->hidden, bias}},
                            {"k_proj", {d->kv_heads * head, d->hidden, bias}},
                            {"v_proj", {d->kv_heads * head, d->hidden, bias}},
                            {"o_proj", {d->hidden, q_rows, output_bias}}};
    const linear latent[] = {
        {"q_proj", {d->q_rank ? 0 : q_rows, d->hidden, false}},
        {"q_a_proj", {d->q_rank, d->hidden, bias}},
        {"q_b_proj", {q_rows, d->q_rank, false}},
        {"kv_a_proj_with_mqa", {d->kv_rank + d->rope_head, d->hidden, bias}},
        {"kv_b_proj", {d->heads * (d->nope_head + d->v_head), d->kv_rank, false}},
        {"o_proj", {d->hidden, d->heads * d->v_head, output_bias}}};
    return d->kv_rank ? add_linears(checkpoint, stem, "self_attn", latent, MX_COUNT(latent))
                      : add_linears(checkpoint, stem, "self_attn", plain, MX_COUNT(plain));
}

static mxjit_status add_mlp(mxjit_checkpoint *checkpoint, const char *stem, const char *block,
                            int64_t hidden, int64_t intermediate) {
    bool bias = is_set(checkpoint->sizes, "mlp_bias", false);
    const linear linears[] = {{"gate_proj", {intermediate, hidden, bias}},
                              {"up_proj", {intermediate, hidden, bias}},
                              {"down_proj", {hidden, intermediate, bias}}};
    return add_linears(checkpoint, stem, block, linears, MX_COUNT(linears));
}

static bool has_experts(const json_t *sizes, const dimensions *d, int64_t layer) {
    const json_t *dense = json_object_get(sizes, "mlp_only_layers");
    for (size_t i = 0; i < json_array_size(dense); i++)
        if (json_number_value(json_array_get(dense, i)) == (double)layer)
            return false;
    return d->experts > 0 && layer >= d->dense_layers &&
           (layer + 1) % mx_max(d->moe_step, 1) == 0 && layer % mx_max(d->moe_period, 1) == 0;
}

static mxjit_status add_feed_forward(mxjit_checkpoint *checkpoint, const char *stem,
                                     const dimensions *d, int64_t layer) {
    const family *kin = family_of(checkpoint->sizes);
    const char *block = kin->mlp ? kin->mlp : "mlp";
    if (!has_experts(checkpoint->sizes, d, layer)) {
        MX_TRY(require(d->intermediate, "intermediate_size"));
        return add_mlp(checkpoint, stem, block, d->hidden, d->intermediate);
    }
    MX_TRY(require(d->expert_intermediate, "intermediate_size"));
    char name[MX_LAYER_NAME_BYTES];
    (void)snprintf(name, sizeof name, "%.200s.%.50s", stem, block);
    const mx_method *method = checkpoint->schemes.method;
    bool split = kin->experts == MX_EXPERTS_INTERLEAVED && method && method->splits_gate;
    MX_TRY(mx_module_add(checkpoint, name, "experts",
                         &mx_expert_layouts[split ? MX_EXPERTS_NAMED : kin->experts],
                         (mx_shape){d->expert_intermediate, d->hidden, kin->clamped}));
    int64_t shared = kin->weight_on_input ? d->expert_intermediate : d->shared_intermediate;
    MX_TRY(add_mlp(checkpoint, name, "shared_expert", d->hidden, shared));
    MX_TRY(add_mlp(checkpoint, name, "shared_experts", d->hidden,
                   d->shared_experts * d->expert_intermediate));
    /* Routers are linear layers, which a config may quantize, but for DeepSeek's and gpt-oss's. */
    if (checkpoint->options.weights || kin->clamped || kin->weight_on_input ||
        mx_json_get(checkpoint->sizes, "n_routed_experts"))
        return MXJIT_OK;
    const linear routers[] = {{"gate", {d->experts, d->hidden, false}},
                              {"shared_expert_gate", {shared > 0, d->hidden, false}}};
    return add_linears(checkpoint, stem, block, routers, MX_COUNT(routers));
}

/* Models that also see images name their layers in two ways, and only their patterns tell which. */
static const char *prefix_of(const mx_schemes *schemes) {
    static const char *const prefixes[] = {"model.language_model", "language_model.model"};
    for (size_t i = 0; i < schemes->count; i++)
        for (int j = 0; j < MX_COUNT(prefixes); j++)
            if (strstr(schemes->rules[i].pattern.text, prefixes[j]))
                return prefixes[j];
    return "model";
}

mxjit_status mx_architecture_add_modules(mxjit_checkpoint *checkpoint) {
    dimensions d;
    MX_TRY(read_dimensions(checkpoint->sizes, 0, sizeof d, &d));
    MX_TRY(require(d.hidden, "hidden_size"));
    MX_TRY(require(d.depth, "num_hidden_layers"));
    MX_TRY(require(d.heads, "num_attention_heads"));
    if (d.depth > MAX_DEPTH)
        return MX_FAIL(MXJIT_UNSUPPORTED, "'num_hidden_layers' is over the limit of %d", MAX_DEPTH);
    const char *prefix = prefix_of(&checkpoint->schemes);
    for (int layer = 0; layer < d.depth; layer++) {
        char stem[MX_LAYER_NAME_BYTES];
        (void)snprintf(stem, sizeof stem, "%s.layers.%d", prefix, layer);
        MX_TRY(add_attention(checkpoint, stem, &d));
        MX_TRY(add_feed_forward(checkpoint, stem, &d, layer));
    }
    if (checkpoint->options.weights || d.vocabulary == 0 ||
        is_set(checkpoint->config, "tie_word_embeddings", false))
        return MXJIT_OK;
    return mx_module_add(checkpoint, "lm_head", NULL, NULL,
                         (mx_shape){d.vocabulary, d.hidden, false});
}
