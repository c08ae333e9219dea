#include "runtime/checkpoint/experts.h"

#include <math.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/architecture.h"
#include "runtime/problem/activation.h"

#define ALPHA_KEYS "swiglu_alpha hidden_act_alpha"

/* The first member whose key is among `keys`, or NULL. */
static const struct lh_entry *member_among(const json_object *config, const char *keys) {
    MX_JSON_EACH(member, config) {
        if (mx_is_among(member->k, strlen(member->k), keys))
            return member;
    }
    return NULL;
}

/* `value` comes as the default. Null and 0 give infinity, which as a limit is none. */
static mxjit_status read_positive(const mx_sizes *sizes, const char *keys, double *value) {
    const struct lh_entry *member = member_among(sizes->config, keys);
    if (member) {
        const json_object *given = member->v;
        if (mx_json_length(given) > 0 && (size_t)sizes->layer >= mx_json_length(given))
            return MX_FAIL(MXJIT_UNSUPPORTED, "the list '%s' has no element for this layer",
                           (const char *)member->k);
        if (json_object_is_type(given, json_type_array))
            given = mx_json_at(given, (size_t)sizes->layer);
        *value = given ? mx_json_number(given) : 0;
        if (!(*value >= 0))
            return MX_FAIL(MXJIT_BAD_FILE, "the config's '%s' must be a number, and not negative",
                           (const char *)member->k);
    }
    if (*value == 0 || isinf((float)*value))
        *value = INFINITY;
    return MXJIT_OK;
}

static mxjit_status set_oai(const mx_sizes *sizes, double limit, mxjit_problem *problem) {
    double alpha = 1.702;
    MX_TRY(read_positive(sizes, ALPHA_KEYS, &alpha));
    if (isinf(alpha))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "the config's 'swiglu_alpha' must be positive and finite");
    if (isinf(limit))
        return mx_activation_format(problem, "gate * sigmoid(%.9g * gate) * (up + 1)", alpha);
    return mx_activation_format(problem, "swigluoai(%.9g, %.9g)", alpha, limit);
}

static mxjit_status set_situ(const mx_sizes *sizes, mxjit_problem *problem) {
    double g = INFINITY, u = INFINITY;
    MX_TRY(read_positive(sizes, "activation_situ_beta", &g));
    MX_TRY(read_positive(sizes, "activation_situ_linear_beta", &u));
    if (isinf(g))
        return MX_FAIL(MXJIT_UNSUPPORTED, "'activation_situ_beta' is missing from the config");
    if (isinf(u))
        return mx_activation_format(problem, "%.9g * tanh(gate / %.9g) * sigmoid(gate) * up", g, g);
    return mx_activation_format(problem, "situ(%.9g, %.9g)", g, u);
}

mxjit_status mx_experts_function(const mxjit_checkpoint *checkpoint, const char **function) {
    static const char *const keys[] = {"mlp_hidden_act", "hidden_activation", "hidden_act",
                                       "activation"};
    static const char *const functions[][2] = {{"silu swish", "silu"},
                                               {"gelu", "gelu"},
                                               {"gelu_new gelu_pytorch_tanh", "gelu_tanh"},
                                               {"relu2", "relu2"},
                                               {"situ", "situ"}};
    const mx_family *family = checkpoint->family;
    const char *name = family && family->activation ? family->activation : "silu";
    for (int i = MX_COUNT(keys) - 1; i >= 0; i--)
        if (mx_json_get(checkpoint->language, keys[i]))
            name = mx_json_text(checkpoint->language, keys[i]);
    for (int i = 0; i < MX_COUNT(functions); i++) {
        *function = functions[i][1];
        if (mx_is_among(name, strlen(name), functions[i][0]))
            return MXJIT_OK;
    }
    return MX_FAIL(MXJIT_UNSUPPORTED,
                   "the experts' activation is '%.100s', which mxjit lacks; state it as an "
                   "expression",
                   name);
}

static bool is_in_effect(json_object *value) {
    for (size_t i = 0; i < mx_json_length(value); i++)
        if (is_in_effect(mx_json_at(value, i)))
            return true;
    return !mx_json_length(value) && mx_json_truth(value) && !isinf(mx_json_number(value));
}

/* Engines clamp some families for which transformers does not, so such a key is never idle. Shared
 * experts are linear layers, whose activation is the caller's. */
static mxjit_status refuse_unread_keys(const mx_family *family, const json_object *config) {
    MX_JSON_EACH(member, config) {
        const char *key = member->k;
        if ((strstr(key, "swiglu") || strstr(key, "clamp")) && !strstr(key, "share") &&
            is_in_effect(lh_entry_v(member)) &&
            !mx_is_among(key, strlen(key), family->limit ?: "") &&
            !(family->clamp == MX_CLAMP_OAI && mx_is_among(key, strlen(key), ALPHA_KEYS)))
            return MX_FAIL(MXJIT_UNSUPPORTED,
                           "mxjit does not know what '%.100s' does in this family; state the "
                           "activation",
                           key);
    }
    return MXJIT_OK;
}

static mxjit_status read_activation(const mxjit_checkpoint *checkpoint, const mx_sizes *sizes,
                                    mxjit_problem *problem) {
    const mx_family *family = checkpoint->family;
    MX_TRY(refuse_unread_keys(family, sizes->config));
    double limit = family->usual_limit;
    MX_TRY(read_positive(sizes, family->limit ?: "", &limit));
    if (family->clamp == MX_CLAMP_OAI)
        return set_oai(sizes, limit, problem);
    const char *function;
    MX_TRY(mx_experts_function(checkpoint, &function));
    bool situ = strcmp(function, "situ") == 0;
    if (isinf(limit))
        return situ ? set_situ(sizes, problem) : mx_activation_format(problem, "%s", function);
    if (situ)
        return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit does not know how a limit applies to situ");
    return mx_activation_format(problem,
                                family->clamp == MX_CLAMP_BEFORE
                                    ? "%s(min(gate, %.9g)) * clamp(up, -%.9g, %.9g)"
                                    : "min(%s(gate), %.9g) * clamp(up, -%.9g, %.9g)",
                                function, limit, limit, limit);
}

mxjit_status mx_experts_describe(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                 mxjit_problem *problem) {
    const mx_family *family = checkpoint->family;
    const mx_expert_layout *layout = module->layout;
    if (module->place == MX_LOST)
        return MX_FAIL(MXJIT_UNSUPPORTED, "mxjit does not know the form of these experts' tensors");
    if (!family && (!checkpoint->activation || layout->fused))
        return mx_refuse_family(checkpoint, checkpoint->activation
                                                ? "the order of the rows of a fused gate and up"
                                                : "the experts' activation");
    mx_sizes sizes = mx_sizes_at(checkpoint, module->name);
    int64_t experts, top_k;
    MX_TRY(mx_evaluate(&sizes, "experts", &experts));
    MX_TRY(mx_evaluate(&sizes, "top_k", &top_k));
    if (experts == 0)
        return MX_FAIL(MXJIT_UNSUPPORTED, "'num_local_experts' is missing from the config");
    problem->groups = (int32_t)experts;
    problem->top_k = (int32_t)top_k;
    problem->flags |= family && family->weight_on_input ? MXJIT_PROBLEM_WEIGHT_ON_INPUT : 0;
    if (layout->fused)
        problem->gate = family->interleaved ? MXJIT_GATE_INTERLEAVED : MXJIT_GATE_FIRST;
    else
        problem->gate = layout->projections[2] ? MXJIT_GATE_FIRST : MXJIT_GATE_NONE;
    if (checkpoint->activation)
        return mxjit_problem_set_activation(problem, checkpoint->activation);
    return read_activation(checkpoint, &sizes, problem);
}
