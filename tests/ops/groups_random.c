/* Random problems of every op with groups, on every main loop. */
#include "tests/ops/product.h"

static const mxjit_op ops[] = {MXJIT_BMM, MXJIT_GROUPED, MXJIT_MASKED, MXJIT_MOE, MXJIT_MOE};

static const char *draw_config(dice *d, int turn) {
    const char *own[] = {
        "{loop='direct', tile_m=8, tile_n=48, warps=3, stages=2, blocks=0, group_m=1}",
        "{loop='specialized', tile_m=8, tile_n=64, warps=4, stages=2, blocks=0}",
        "{loop='pipelined', tile_m=16, tile_n=64, warps=2, stages=2, split_k=3, loader='threads'}",
        "{loop='specialized', tile_m=24, min_tile_m=8, m_step=8, tile_n=128, warps=4, stages=3,"
        " loader='threads', store=problem.n % 16 == 0 and not problem.unaligned and 'staged' or "
        "nil}",
        "{loop='specialized', tile_m=40, min_tile_m=8, tile_n=128, warps=8, stages=2, group_m=1,"
        " store=problem.n % 16 == 0 and not problem.unaligned and 'staged' or nil}",
        NULL,
    };
    const char *first = turn < CONFIG_COUNT ? configs[turn] : own[turn - CONFIG_COUNT];
    int other = dice_between(d, 0, CONFIG_COUNT + MX_COUNT(own) - 2);
    const char *second = other < CONFIG_COUNT ? configs[other] : own[other - CONFIG_COUNT];
    if (!first)
        return NULL;
    return test_format("(problem.op ~= 'moe' or problem.activation ~= 'none') and %s or %s", first,
                       second);
}

static void draw_activation(dice *d, mxjit_problem *p) {
    p->activation = dice_between(d, p->op == MXJIT_MOE, MXJIT_ACTIVATION_SWIGLU_OAI);
    if (!p->activation)
        return;
    bool needs_gate = p->activation == MXJIT_ACTIVATION_SWIGLU_OAI;
    p->gate = dice_between(d, 0, needs_gate ? MXJIT_GATE_INTERLEAVED : MXJIT_GATE_NONE);
    p->swiglu_limit = needs_gate ? 1.5F : 0;
}

static product_spec draw_spec(dice *d, mxjit_op op) {
    mxjit_problem p = {.op = op, .groups = dice_between(d, 1, 6)};
    p.weights = weight_formats[dice_between(d, 0, MX_COUNT(weight_formats) - 1)];
    p.acts = dice_one_in(d, 4) ? weight_formats[dice_between(d, 0, 5)] : MXJIT_NONE;
    p.x = x_types[dice_between(d, 0, 1)];
    p.y = DICE_PICK(d, MXJIT_BF16, MXJIT_F16, MXJIT_F32);
    p.bias = DICE_PICK(d, MXJIT_NONE, MXJIT_BF16, MXJIT_F32);
    p.k = 32 * (int64_t)dice_between(d, 2, 9);
    p.n = op == MXJIT_MOE ? 32 * dice_between(d, 2, 5) : dice_between(d, 1, 140);
    draw_activation(d, &p);
    p.global_scale = dice_between(d, 0, MXJIT_GLOBAL_SCALE_COLUMN + mx_is_gated(&p));
    p.top_k = op == MXJIT_MOE ? dice_between(d, 1, 3) : 0;
    if (op == MXJIT_MOE && dice_one_in(d, 4))
        p.flags |= MXJIT_PROBLEM_WEIGHT_ON_INPUT;
    if (op == MXJIT_BMM && dice_one_in(d, 2))
        p.flags |= MXJIT_PROBLEM_Y_SCALE;

    product_spec spec = {.m = dice_between(d, 1, op == MXJIT_GROUPED ? 90 : 35)};
    int step = 8;
    if (dice_one_in(d, 5)) {
        p.flags |= MXJIT_PROBLEM_UNALIGNED;
        spec.x_offset = spec.y_offset = step = 1;
    }
    spec.problem = p;
    spec.x_gap = step * dice_between(d, 0, 2);
    spec.y_gap = step * dice_between(d, 0, 2);
    spec.codes_gap = dice_between(d, 0, 3);
    spec.compute_units = dice_between(d, 2, 7);
    spec.launch_flags = DICE_PICK(d, 0, MXJIT_LAUNCH_NO_OVERLAP);
    return spec;
}

/* Some of it is out of range. */
static void draw_routing(product *l) {
    const mxjit_problem *p = &l->spec.problem;
    dice *d = &l->dice;
    int most = (int)(p->op == MXJIT_MASKED ? l->spec.m + 3 : 2 * l->spec.m / p->groups + 1);
    for (int i = 0; i < l->counts.width; i++)
        ((int32_t *)l->counts.host)[i] = dice_between(d, -2, most);
    if (p->top_k && dice_one_in(d, 3)) {
        int32_t map[9];
        for (int i = 0; i < MX_COUNT(map); i++)
            map[i] = dice_between(d, -1, p->groups);
        product_set_expert_map(l, map, MX_COUNT(map));
        product_draw_routing(l);
    }
    for (int i = 0; i < l->topk_ids.width; i++)
        if (dice_one_in(d, 8))
            ((int32_t *)l->topk_ids.host)[i] = DICE_PICK(d, -1, 9, INT32_MAX, INT32_MIN);
}

/* A tiny scale beside the others sends its strip down the exact path. */
static void spread_some_scales(product *l) {
    buffer *both[] = {&l->scales, &l->w2_scales};
    for (int i = 0; i < (l->w2_scales.host ? 6 : 3); i++)
        *buffer_at(both[i / 3], dice_between(&l->dice, 0, (int)both[i / 3]->rows - 1), 1) = 1;
}

enum { CONFIG_TURNS = CONFIG_COUNT + 6 };

static void assert_right_and_repeatable(dice *d, product_spec spec) {
    product l = product_open(spec);
    mxjit_op op = spec.problem.op;
    l.token_major = (op == MXJIT_BMM || op == MXJIT_MASKED) && dice_one_in(d, 2);
    draw_routing(&l);
    if (dice_one_in(d, 2))
        spread_some_scales(&l);
    uint64_t digest = product_run(&l, l.spec.m);

    /* Again, on what the first launch left in the workspace. */
    l.spec.launch_flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS;
    product_launch(&l, l.spec.m);
    product_launch(&l, l.spec.m);
    ck_assert_msg(product_verify(&l, l.spec.m) == digest, "the bits changed: %s",
                  product_describe(&l));
    product_close(&l);
}

LOOP_TEST(every_op_agrees_with_the_reference_and_with_itself,
          MX_COUNT(ops) * CONFIG_TURNS * (test_options.full ? 8 : 1)) {
    dice d = {~test_seed()};
    product_spec spec = draw_spec(&d, ops[_i % MX_COUNT(ops)]);
    spec.config = draw_config(&d, _i / MX_COUNT(ops) % CONFIG_TURNS);
    assert_right_and_repeatable(&d, spec);
}

/* Layers whose x must be staged take the sorted chain, whatever the configuration says. */
LOOP_TEST(unsorted_layers_agree_with_the_reference_and_with_themselves,
          test_options.full ? 96 : 16) {
    dice d = {~test_seed()};
    product_spec spec = draw_spec(&d, MXJIT_MOE);
    spec.m = dice_between(&d, 1, 6);
    spec.problem.acts = MXJIT_NONE;
    int tile_n = 16 * dice_between(&d, 1, 4);
    int warps = spec.problem.top_k * dice_between(&d, 1, 3);
    int stages = dice_between(&d, 1, 3);
    spec.config = test_format(
        "{loop='direct', sort=0, blocks=0, tile_m=8, tile_n=%d, warps=%d, stages=%d, group_m=%d}",
        tile_n, warps, stages, DICE_PICK(&d, 1, 4, 1024));
    assert_right_and_repeatable(&d, spec);
}

/* Hopper's schedule has rules of its own. The second product's warps follow top_k. */
LOOP_TEST(other_targets_leave_few_pairs_unsorted_and_gather_more, 4) {
    if (has_specialized_loop())
        test_skip("the target has its own schedule");
    static const struct {
        int tokens, top_k;
        const char *choice;
    } cases[] = {{1, 3, "sort=0"},
                 {4, 1, "sort=0"},
                 {2, 3, "loader=\"threads\""},
                 {8, 2, "loader=\"threads\""}};
    dice d = {~test_seed()};
    product_spec spec = {
        .problem = {.op = MXJIT_MOE, .groups = 16, .top_k = cases[_i].top_k, .n = 96, .k = 192},
        .m = cases[_i].tokens};
    spec.problem.weights = weight_formats[dice_between(&d, 0, MX_COUNT(weight_formats) - 1)];
    product p = product_open(spec);
    mxjit_kernel_info kernel = {.size = sizeof kernel};
    ASSERT_OK(mxjit_plan_kernel(p.plan, mxjit_plan_kernel_count(p.plan) - 1, &kernel));
    ASSERT_CONTAINS(kernel.schedule, cases[_i].choice);
    product_run(&p, spec.m);
    product_close(&p);
}

static const char *const fp8_configs[] = {
    "{loop='specialized', tile_m=16, min_tile_m=8, m_step=8, tile_n=128, warps=4, stages=3,"
    " tile_k=device.tile_k_step, loader='threads'}",
    "{loop='specialized', tile_m=24, tile_n=64, tile_k=device.tile_k_step, warps=4, stages=2,"
    " split_k=2}",
    NULL,
};

LOOP_TEST(the_fp8_path_agrees_with_the_reference_and_with_itself,
          (MX_COUNT(ops) * MX_COUNT(fp8_configs)) * (test_options.full ? 8 : 1)) {
    if (!has_specialized_loop())
        test_skip("the target has no FP8 path");
    dice d = {~test_seed()};
    product_spec spec = draw_spec(&d, ops[_i % MX_COUNT(ops)]);
    spec.problem.flags |= MXJIT_PROBLEM_FP8;
    if (spec.problem.acts == MXJIT_NVFP4)
        spec.problem.acts = MXJIT_NONE;
    spec.config = fp8_configs[_i / MX_COUNT(ops) % MX_COUNT(fp8_configs)];
    assert_right_and_repeatable(&d, spec);
}

/* On two compute units each block of the sort takes several rounds, of 256 pairs or of 1024. */
LOOP_TEST(many_pairs_are_sorted_in_rounds, 2) {
    dice d = {~test_seed()};
    product_spec spec = draw_spec(&d, MXJIT_MOE);
    spec.problem.acts = MXJIT_NONE;
    spec.problem.n = spec.problem.k = 64;
    spec.problem.top_k = MX_MAX_TOP_K;
    spec.problem.groups = _i ? 3 : 40;
    spec.m = _i ? 70 : 20;
    spec.compute_units = 2;
    spec.config = test_format("{loop='direct', tile_m=%d, tile_n=32, warps=1, stages=1}", 16 << _i);
    assert_right_and_repeatable(&d, spec);
}

/* The loader of a tall tile takes several groups of rows at once, and a tile may end in any. */
LOOP_TEST(a_tall_tile_gathers_every_row, 6) {
    if (!has_specialized_loop())
        test_skip("needs sm_90a");
    dice d = {~test_seed()};
    int tile_m = 72 + 32 * _i;
    product_spec spec = {
        .problem = {.op = MXJIT_MOE, .weights = MXJIT_MXFP4, .groups = 3, .top_k = 2},
        .m = dice_between(&d, tile_m, 2 * tile_m),
        .config = test_format("{loop='specialized', tile_m=%d, min_tile_m=8, m_step=32, tile_n=64,"
                              " tile_k=%d, warps=4, stages=2, loader='threads'}",
                              tile_m, _i % 3 ? 128 : 64),
        .compute_units = 2,
    };
    spec.problem.n = 128;
    spec.problem.k = 288;
    spec.problem.flags = _i % 3 == 1 ? MXJIT_PROBLEM_FP8 : 0;
    assert_right_and_repeatable(&d, spec);
}
