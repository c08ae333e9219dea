/* Routing at its edges, and the faults that other libraries have had with it. */
#include <math.h>
#include <string.h>

#include "mxjit_workload.h"
#include "runtime/launch/plan.h"
#include "tests/ops/product.h"
#include "tests/ops/streams.h"

static product_spec spec_of(mxjit_op op, int groups, int64_t m, const char *config) {
    mxjit_problem problem = {.op = op,
                             .weights = MXJIT_MXFP4,
                             .y = MXJIT_F32,
                             .groups = groups,
                             .top_k = op == MXJIT_MOE ? 2 : 0,
                             .n = 32,
                             .k = 64,
                             .min_m = 1,
                             .max_m = 4096};
    return (product_spec){.problem = problem, .m = m, .config = config, .compute_units = 3};
}

static bool is_zero_row(const product *l, int64_t row) {
    static const float zeros[64];
    return memcmp(buffer_at(&l->y, row, 0), (const void *)zeros, sizeof zeros) == 0;
}

LOOP_TEST(empty_groups_are_passed_over, LOOP_COUNT) {
    const int32_t counts[] = {162, 0, 2577, 446, 0, 83}, none[6] = {0};
    product l = product_open(spec_of(MXJIT_GROUPED, 6, 3268, configs[_i]));
    buffer_set(&l.counts, counts);
    product_run(&l, l.spec.m);
    buffer_set(&l.counts, none);
    product_run(&l, l.spec.m);
    ck_assert(buffer_is_poison_outside(&l.y, 0));
    product_close(&l);
}

LOOP_TEST(counts_past_the_rows_are_cut_off, 2) {
    const int32_t counts[] = {INT32_MIN, 5, INT32_MAX, INT32_MAX, INT32_MAX, 1};
    product l = product_open(spec_of(_i ? MXJIT_MASKED : MXJIT_GROUPED, 6, 21, configs[SPLIT]));
    buffer_set(&l.counts, counts);
    product_run(&l, l.spec.m);
    product_close(&l);
}

/* The first group fills its steps, and the last with rows overhangs M. */
LOOP_TEST(padded_groups_start_at_whole_steps, LOOP_COUNT) {
    const int32_t counts[] = {128, 0, 129, -3, 1, INT32_MAX, 7};
    product_spec spec = spec_of(MXJIT_GROUPED, MX_COUNT(counts), 530, configs[_i]);
    spec.problem.flags = MXJIT_PROBLEM_PADDED;
    product l = product_open(spec);
    buffer_set(&l.counts, counts);
    memset(buffer_at(&l.x, 257, 0), POISON, 2 * (size_t)l.x.width);
    product_run(&l, l.spec.m);
    for (int row = 0; row < l.spec.m; row++)
        ck_assert(!isnan(product_y(&l, row, 0)) == (row <= 256 || row == 384 || row >= 512));
    product_close(&l);
}

static const struct {
    const char *target;
    mxjit_type weights, x;
    uint32_t flags;
} coded[] = {
    {"sm_90a", MXJIT_MXFP4, MXJIT_MXFP4, MXJIT_PROBLEM_PADDED | MXJIT_PROBLEM_FP8},
    {"sm_90a", MXJIT_MXFP4, MXJIT_MXFP8_E4M3, MXJIT_PROBLEM_FP8},
    {"sm_90a", MXJIT_MXFP6_E2M3, MXJIT_MXFP4, MXJIT_PROBLEM_FP8},
    {"sm_90a", MXJIT_NVFP4, MXJIT_NVFP4, MXJIT_PROBLEM_UNALIGNED},
    {"sm_100a", MXJIT_NVFP4, MXJIT_NVFP4, 0},
    {"sm_120a", MXJIT_MXFP4, MXJIT_MXFP8_E4M3, 0},
    {"gfx942", MXJIT_MXFP4, MXJIT_MXFP4, MXJIT_PROBLEM_PADDED},
    {"gfx950", MXJIT_MXFP4, MXJIT_MXFP4, MXJIT_PROBLEM_PADDED},
    {"gfx950", MXJIT_MXFP8_E4M3, MXJIT_MXFP6_E3M2, 0},
};

LOOP_TEST(a_grouped_x_may_come_as_codes, MX_COUNT(coded)) {
    product_spec spec = spec_of(MXJIT_GROUPED, 3, 301, NULL);
    spec.problem.weights = coded[_i].weights;
    spec.problem.x = coded[_i].x;
    spec.problem.flags = coded[_i].flags;
    spec.problem.activation = _i % 2 ? MXJIT_ACTIVATION_SILU : MXJIT_ACTIVATION_NONE;
    spec.problem.k = 160;
    spec.problem.min_m = spec.problem.max_m = spec.m;
    mxjit_plan *plan;
    mxjit_workload *workload;
    ASSERT_OK(plan_spec(device_for(coded[_i].target), spec, &plan));
    ASSERT_OK(mxjit_workload_create(plan, spec.m, &workload));
    ASSERT_OK(mxjit_workload_check(workload, plan, spec.m, NULL));
    mxjit_workload_destroy(workload);
    mxjit_plan_destroy(plan);
}

LOOP_TEST(other_ops_take_neither_padding_nor_codes, 3) {
    static const mxjit_op ops[] = {MXJIT_BMM, MXJIT_MASKED, MXJIT_MOE};
    product_spec spec = spec_of(ops[_i], 2, 1, NULL);
    mxjit_plan *plan;
    spec.problem.flags = MXJIT_PROBLEM_PADDED;
    ASSERT_REFUSED(plan_spec(shared_device(0), spec, &plan), MXJIT_INVALID_ARGUMENT,
                   "does not take the flags");
    spec.problem.flags = 0;
    spec.problem.x = MXJIT_MXFP4;
    ASSERT_REFUSED(plan_spec(shared_device(0), spec, &plan), MXJIT_UNSUPPORTED, "16-bit floats");
}

LOOP_TEST(padded_tokens_do_not_reach_real_ones, LOOP_COUNT) {
    const int32_t counts[] = {1, 7, 32, 33};
    product l = product_open(spec_of(MXJIT_MASKED, 4, 40, configs[_i]));
    buffer_set(&l.counts, counts);
    uint64_t digests[2];
    for (int poisoned = 0; poisoned < 2; poisoned++) {
        for (int row = 0; row < l.x.rows; row++)
            if (row % 40 >= counts[row / 40])
                memset(buffer_at(&l.x, row, 0), poisoned ? POISON : 0, 2 * (size_t)l.x.width);
        digests[poisoned] = product_run(&l, l.spec.m);
    }
    ck_assert_uint_eq(digests[0], digests[1]);
    product_close(&l);
}

TEST(a_token_whose_experts_are_elsewhere_is_zero) {
    const int32_t map[] = {-1, -1, 0, 1}, ids[] = {2, -1, 0, 1, 3, 2};
    product l = product_open(spec_of(MXJIT_MOE, 2, 3, configs[DIRECT]));
    product_set_expert_map(&l, map, MX_COUNT(map));
    buffer_set(&l.topk_ids, ids);
    /* Neither the token nor the weights of its pairs may be looked at. */
    memset(buffer_at(&l.x, 1, 0), POISON, 2 * (size_t)l.x.width);
    memset(buffer_at(&l.topk_weights, 0, 1), POISON, 3 * sizeof(float));
    product_run(&l, l.spec.m);
    ck_assert(!is_zero_row(&l, 0) && is_zero_row(&l, 1) && !is_zero_row(&l, 2));
    product_close(&l);
}

/* With enough pairs for several blocks of the sort, and several rounds in each. */
LOOP_TEST(a_graph_replays_with_other_routing, LOOP_COUNT) {
    product l = product_open(spec_of(MXJIT_MOE, 5, 450, configs[_i]));
    l.stream = stream_create(l.device);
    product_run(&l, l.spec.m);
    const product streamed = {.device = l.device, .stream = l.stream};
    capture_begin(&streamed);
    product_launch(&l, l.spec.m);
    void *graph = capture_end(&streamed);
    for (int turn = 0; turn < 3; turn++) {
        product_draw_routing(&l);
        for (int i = 0; turn > 0 && i < l.topk_ids.width; i++)
            ((int32_t *)l.topk_ids.host)[i] = turn == 1 ? 4 : -1;
        product_upload(&l);
        graph_replay(&streamed, graph);
        product_verify(&l, l.spec.m);
        ck_assert(is_zero_row(&l, 449) == (turn == 2));
    }
    graph_destroy(&streamed, graph);
    stream_destroy(l.device, l.stream);
    product_close(&l);
}

TEST(a_layer_may_have_1024_experts) {
    product_spec spec = spec_of(MXJIT_MOE, MX_MAX_EXPERTS, 9, configs[DIRECT]);
    spec.problem.k = 32;
    spec.problem.gate = MXJIT_GATE_NONE;
    product l = product_open(spec);
    ((int32_t *)l.topk_ids.host)[5] = MX_MAX_EXPERTS - 1;
    product_run(&l, l.spec.m);

    /* Each pair has a row of h and one of results, two indices, and a share of the tile lists. */
    size_t growth = mxjit_workspace_bytes(l.plan, 4096) - mxjit_workspace_bytes(l.plan, 2048);
    ck_assert_uint_le(growth, (size_t)2048 * 2 * (32 * 2 + 32 * 4 + 32));
    product_close(&l);
}

LOOP_TEST(there_may_be_more_splits_than_steps, 2) {
    const char *config = "{loop='specialized', tile_m=8, tile_n=64, warps=4, stages=2, split_k=64}";
    product_spec spec = spec_of(_i ? MXJIT_MOE : MXJIT_BMM, 2, 3, config);
    spec.problem.n = spec.problem.k = 160;
    spec.compute_units = 0;
    product l = product_open(spec);
    product_run(&l, l.spec.m);
    product_close(&l);
}

/* Only the rows that are used are ever touched. */
LOOP_TEST(offsets_take_64_bits, 2 * LOOP_COUNT) {
    const int64_t far = INT64_C(1) << 30;
    bool routed = _i % 2;
    product l =
        product_open(spec_of(routed ? MXJIT_MOE : MXJIT_BMM, 3, routed ? 3 : 1, configs[_i / 2]));
    uint64_t digest = product_run(&l, l.spec.m);
    void *x, *y;
    size_t x_bytes = 2 * (size_t)l.x.width, y_bytes = 4 * (size_t)l.y.width;
    ASSERT_OK(mxjit_alloc(l.device, 2 * far * 2 + x_bytes, &x));
    ASSERT_OK(mxjit_alloc(l.device, far * 4 + y_bytes, &y));
    for (int row = 0; row < 3; row++)
        ASSERT_OK(
            mxjit_upload(l.device, (char *)x + row * far * 2, buffer_at(&l.x, row, 0), x_bytes));

    mxjit_moe_args moe = product_moe_args(&l, l.spec.m);
    mxjit_bmm_args bmm = product_bmm_args(&l, l.spec.m);
    moe.x = bmm.x = x;
    moe.y = bmm.y = y;
    moe.x_stride = bmm.x_batch_stride = far;
    moe.y_stride = bmm.y_batch_stride = far / 2;
    ASSERT_OK(routed ? mxjit_moe(l.plan, &moe) : mxjit_bmm(l.plan, &bmm));
    ASSERT_OK(mxjit_synchronize(l.device, NULL));
    for (int row = 0; row < 3; row++)
        ASSERT_OK(
            mxjit_download(l.device, buffer_at(&l.y, row, 0), (char *)y + row * far * 2, y_bytes));
    ck_assert_uint_eq(buffer_digest(&l.y, 3), digest);
    mxjit_free(l.device, x);
    mxjit_free(l.device, y);
    product_close(&l);
}

/* Repacking 4 GB would take the simulator an hour, so a plan for one expert fills the last slot. */
TEST(the_last_of_many_large_experts_lies_past_4_gb) {
    enum { EXPERTS = MX_MAX_EXPERTS };
    product_spec spec = spec_of(MXJIT_GROUPED, 1, 1, configs[DIRECT]);
    spec.problem.weights = MXJIT_MXFP8_E4M3;
    spec.problem.n = spec.problem.k = 2048;
    product l = product_open(spec);
    *(int32_t *)l.counts.host = 1;
    product_upload(&l);

    mxjit_plan *plan;
    spec.problem.groups = EXPERTS;
    ASSERT_OK(plan_spec(l.device, spec, &plan));
    size_t last = (EXPERTS - 1) * mxjit_packed_bytes(l.plan);
    ck_assert_uint_gt(last, UINT32_MAX);
    void *packed, *counts, *workspace;
    ASSERT_OK(mxjit_alloc(l.device, mxjit_packed_bytes(plan), &packed));
    ASSERT_OK(mxjit_alloc(l.device, sizeof(int32_t[EXPERTS]), &counts));
    ASSERT_OK(mxjit_alloc(l.device, mxjit_workspace_bytes(plan, 1), &workspace));
    ASSERT_OK(mxjit_upload(l.device, counts, (int32_t[EXPERTS]){[EXPERTS - 1] = 1},
                           sizeof(int32_t[EXPERTS])));
    product redirected = l;
    redirected.packed.device = (uint8_t *)packed + last;
    product_repack(&redirected);

    mxjit_grouped_args args = product_grouped_args(&l, l.spec.m);
    args.weights = (mxjit_weights){packed, plan->program->layout};
    args.counts = counts;
    args.workspace = workspace;
    args.workspace_bytes = mxjit_workspace_bytes(plan, 1);
    ASSERT_OK(mxjit_grouped(plan, &args));
    product_verify(&l, l.spec.m);
    mxjit_free(l.device, packed);
    mxjit_free(l.device, counts);
    mxjit_free(l.device, workspace);
    mxjit_plan_destroy(plan);
    product_close(&l);
}

TEST(no_tokens_need_no_pointers) {
    for (mxjit_op op = MXJIT_BMM; op <= MXJIT_MOE; op++) {
        mxjit_plan *plan;
        ASSERT_OK(plan_spec(shared_device(3), spec_of(op, 6, 0, configs[DIRECT]), &plan));
        ASSERT_STATUS(mxjit_bmm(plan, &(mxjit_bmm_args){.size = sizeof(mxjit_bmm_args)}),
                      op == MXJIT_BMM ? MXJIT_OK : MXJIT_INVALID_ARGUMENT);
        ASSERT_STATUS(mxjit_moe(plan, &(mxjit_moe_args){.size = sizeof(mxjit_moe_args)}),
                      op == MXJIT_MOE ? MXJIT_OK : MXJIT_INVALID_ARGUMENT);
        ASSERT_STATUS(
            mxjit_grouped(plan, &(mxjit_grouped_args){.size = sizeof(mxjit_grouped_args)}),
            op == MXJIT_BMM || op == MXJIT_MOE ? MXJIT_INVALID_ARGUMENT : MXJIT_OK);
        mxjit_plan_destroy(plan);
    }
}

#define REFUSES_PROBLEM(change, status, words)                                                     \
    do {                                                                                           \
        mxjit_problem p = with_defaults(spec_of(MXJIT_MOE, 2, 1, NULL)).problem;                   \
        (change);                                                                                  \
        ASSERT_REFUSED(mxjit_supported(shared_device(3), &p), status, words);                      \
    } while (0)

TEST(bad_problems_are_refused_by_name) {
    REFUSES_PROBLEM(p.groups = 0, MXJIT_INVALID_ARGUMENT, "groups is 0");
    REFUSES_PROBLEM(p.groups = 1025, MXJIT_UNSUPPORTED, "over the limit of 1024");
    REFUSES_PROBLEM(p.top_k = 33, MXJIT_UNSUPPORTED, "top_k is 33");
    REFUSES_PROBLEM(p.n = 48, MXJIT_INVALID_ARGUMENT, "intermediate size N is 48");
    REFUSES_PROBLEM(p.max_m = (1 << 23) + 1, MXJIT_UNSUPPORTED, "over the limit of 8388608");
    REFUSES_PROBLEM(p.swiglu_limit = 7, MXJIT_INVALID_ARGUMENT, "only swigluoai");
    REFUSES_PROBLEM(p.flags = MXJIT_PROBLEM_Y_SCALE, MXJIT_INVALID_ARGUMENT, "moe does not take");
    REFUSES_PROBLEM(p.op = MXJIT_BMM, MXJIT_INVALID_ARGUMENT, "bmm does not take top_k");
    REFUSES_PROBLEM(p.x = MXJIT_MXFP4, MXJIT_UNSUPPORTED, "16-bit floats");
    REFUSES_PROBLEM((p.gate = MXJIT_GATE_NONE, p.global_scale = MXJIT_GLOBAL_SCALE_HALF),
                    MXJIT_INVALID_ARGUMENT, "needs a gate");
}

#define REFUSES_LAUNCH(op, l, change, words)                                                       \
    do {                                                                                           \
        mxjit_##op##_args a = product_##op##_args(&(l), (l).spec.m);                               \
        (change);                                                                                  \
        ASSERT_REFUSED(mxjit_##op((l).plan, &a), MXJIT_INVALID_ARGUMENT, words);                   \
    } while (0)

TEST(bad_launches_are_refused_by_name) {
    product moe = product_open(spec_of(MXJIT_MOE, 2, 3, configs[DIRECT]));
    product bmm = product_open(spec_of(MXJIT_BMM, 3, 4, configs[DIRECT]));
    product_run(&moe, moe.spec.m);
    product_run(&bmm, bmm.spec.m);
    REFUSES_LAUNCH(moe, moe, a.topk_ids = NULL, "topk_ids is a null pointer");
    REFUSES_LAUNCH(moe, moe, a.expert_map_count = 4, "expert_map_count is 4");
    REFUSES_LAUNCH(moe, moe, a.w2.bias = a.x, "w2_bias is given");
    REFUSES_LAUNCH(moe, moe, a.workspace_bytes -= 1, "the workspace has");
    REFUSES_LAUNCH(moe, moe, a.weights.layout = bmm.weights.layout, "repack them");
    REFUSES_LAUNCH(moe, moe, a.y = a.workspace, "the workspace overlaps y");
    REFUSES_LAUNCH(bmm, bmm, a.y_batch_stride = 64, "the matrices of y overlap");
    REFUSES_LAUNCH(bmm, bmm, a.x_batch_stride = 4 * 64 + 1, "do not all start on 16 bytes");
    REFUSES_LAUNCH(bmm, bmm, a.x_batch_stride = INT64_MAX, "under 2^40 bytes apart");
    REFUSES_LAUNCH(bmm, moe, a.m = 1, "the plan is for moe");
    product_close(&moe);
    product_close(&bmm);
}

/* The bound allows for roundings between the products, and must not swallow mistakes. */
LOOP_TEST(the_checker_rejects_wrong_layers, 2) {
    product_spec spec = spec_of(MXJIT_MOE, 4, 9, configs[DIRECT]);
    spec.problem.n = spec.problem.k = 256;
    spec.problem.acts = _i ? MXJIT_MXFP4 : MXJIT_NONE;
    product l = product_open(spec);
    product_run(&l, l.spec.m);
    mxjit_check_args args = product_check_args(&l, l.spec.m);
    mxjit_problem other = l.spec.problem;
    other.gate = MXJIT_GATE_SECOND;
    ASSERT_STATUS(mxjit_host_check(&other, &args, NULL), MXJIT_WRONG_RESULT);
    other = l.spec.problem;
    other.activation = MXJIT_ACTIVATION_GELU;
    ASSERT_STATUS(mxjit_host_check(&other, &args, NULL), MXJIT_WRONG_RESULT);

    float *weight = (float *)buffer_at(&l.topk_weights, 0, 7);
    float kept = *weight;
    *weight *= 1.1F;
    ASSERT_REFUSED(mxjit_host_check(&l.spec.problem, &args, NULL), MXJIT_WRONG_RESULT, "y[3]");
    *weight = kept;
    *(float *)buffer_at(&l.y, 5, 200) = NAN;
    args.budget = 1;
    ASSERT_REFUSED(mxjit_host_check(&l.spec.problem, &args, NULL), MXJIT_WRONG_RESULT, "y[5][200]");
    product_close(&l);
}
