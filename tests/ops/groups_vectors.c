/* Batches and MoE layers against what other libraries computed. */
#include <math.h>
#include <string.h>

#include "tests/ops/product.h"
#include "tests/ops/quantized.h"

/* `share` is of the largest expected magnitude. */
static void assert_near(const product *l, mxjit_tensor expected, double share) {
    const float *got = (const float *)l->y.host, *wanted = expected.data;
    ck_assert_uint_eq(expected.bytes, l->y.rows * l->y.width * sizeof(float));
    double largest = 0;
    for (size_t i = 0; i < expected.bytes / sizeof(float); i++)
        largest = fmax(largest, fabsf(wanted[i]));
    for (size_t i = 0; i < expected.bytes / sizeof(float); i++)
        if (!(fabsf(got[i] - wanted[i]) <= share * largest))
            ck_abort_msg("%s[%zu] is %g, not %g", expected.name, i, got[i], wanted[i]);
}

LOOP_TEST(mla_products_agree_with_aiter, 6) {
    const char *name = (const char *[]){"wk", "wv", "ragged"}[_i / 2];
    bool quantizes = _i % 2;
    mxjit_tensor x = vector_of("mla_bmm", test_format("%s.x", name));
    mxjit_tensor w = vector_of("mla_bmm", test_format("%s.w_q", name));
    mxjit_problem problem = {.op = MXJIT_BMM,
                             .weights = MXJIT_MXFP4,
                             .acts = quantizes ? MXJIT_MXFP4 : MXJIT_NONE,
                             .y = MXJIT_F32,
                             .groups = (int32_t)w.shape[0],
                             .n = w.shape[1],
                             .k = x.shape[2]};
    product l = product_open((product_spec){.problem = problem, .m = x.shape[0]});
    l.token_major = true;
    buffer_set(&l.x, x.data);
    buffer_set(&l.codes, w.data);
    buffer_set(&l.scales, vector_of("mla_bmm", test_format("%s.w_scale", name)).data);
    product_run(&l, l.spec.m);
    assert_near(&l, vector_of("mla_bmm", test_format("%s.y_a%d", name, quantizes ? 4 : 16)), 1e-5);
    product_close(&l);
}

static const struct {
    const char *y;
    mxjit_problem problem;
    const char *ids;
    bool is_mapped;
} layers[] = {
    {.y = "y_silu"},
    {"y_silu_bias", .problem.bias = MXJIT_BF16},
    {"y_swigluoai_bias", .problem = {.bias = MXJIT_BF16,
                                     .activation = MXJIT_ACTIVATION_SWIGLU_OAI,
                                     .gate = MXJIT_GATE_INTERLEAVED}},
    {"y_weight_on_input", .problem.flags = MXJIT_PROBLEM_WEIGHT_ON_INPUT},
    {"y_dropped", .ids = "topk_ids_dropped"},
    {"y_expert_map", .is_mapped = true},
    {"y_silu_a4", .problem.acts = MXJIT_MXFP4},
};

/* `map` says where each of the file's experts goes; NULL keeps them all. */
static void set_experts(buffer *b, const char *name, const int32_t *map) {
    mxjit_tensor all = vector_of("moe", name);
    size_t bytes = all.bytes / (size_t)all.shape[0];
    for (int e = 0; b->host && e < all.shape[0]; e++)
        if (!map || map[e] >= 0)
            memcpy(b->host + (map ? map[e] : e) * bytes, (const char *)all.data + e * bytes, bytes);
}

static void set_routing(const product *l, const buffer *b, const char *name) {
    mxjit_tensor all = vector_of("moe", name);
    size_t top_k = (size_t)l->spec.problem.top_k;
    for (int64_t t = 0; t < all.shape[0]; t++)
        memcpy(b->host + 4 * top_k * t, (const char *)all.data + 4 * all.shape[1] * t, 4 * top_k);
}

LOOP_TEST(layers_agree_with_vllm, MX_COUNT(layers)) {
    const int32_t *map = layers[_i].is_mapped ? vector_of("moe", "expert_map").data : NULL;
    mxjit_tensor x = vector_of("moe", "a");
    mxjit_problem problem = layers[_i].problem;
    problem.op = MXJIT_MOE;
    problem.weights = MXJIT_MXFP4;
    problem.y = MXJIT_F32;
    problem.groups = map ? 3 : 6;
    problem.top_k = problem.flags & MXJIT_PROBLEM_WEIGHT_ON_INPUT ? 1 : 2;
    problem.n = 64;
    problem.k = x.shape[1];
    product l = product_open((product_spec){.problem = problem, .m = x.shape[0]});
    buffer_set(&l.x, x.data);
    set_experts(&l.codes, "w13_q", map);
    set_experts(&l.scales, "w13_scale", map);
    set_experts(&l.bias, "w13_bias", map);
    set_experts(&l.w2_codes, "w2_q", map);
    set_experts(&l.w2_scales, "w2_scale", map);
    set_experts(&l.w2_bias, "w2_bias", map);
    set_routing(&l, &l.topk_ids, layers[_i].ids ? layers[_i].ids : "topk_ids");
    set_routing(&l, &l.topk_weights, "topk_weights");
    if (map)
        product_set_expert_map(&l, map, 6);
    product_run(&l, l.spec.m);
    /* They keep f32 between the products, where we round to bf16. */
    assert_near(&l, vector_of("moe", layers[_i].y), 5e-3);
    product_close(&l);
}
