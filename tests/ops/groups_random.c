/* Random problems of every op with groups, on every main loop. */
#include "tests/ops/layer.h"

static const mxjit_op ops[] = {MXJIT_BMM, MXJIT_GROUPED, MXJIT_MASKED, MXJIT_MOE, MXJIT_MOE};

static const char *draw_config(dice *d, int turn) {
    const char *own[] = {
        "{loop='direct', tile_m=8, tile_n=48, warps=3, stages=2, blocks=0, group_m=1}",
        "{loop='specialized', tile_m=8, tile_n=64, warps=4, stages=2, blocks=0}",
        "{loop='pipelined', tile_m=16, tile_n=64, warps=2, stages=2, split_k=3}",
        NULL,
    };
    const char *first = turn < CONFIG_COUNT ? configs[turn] : own[turn - CONFIG_COUNT];
    const char *second = configs[dice_between(d, 0, CONFIG_COUNT - 1)];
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
static void draw_routing(layer *l) {
    const mxjit_problem *p = &l->spec.problem;
    dice *d = &l->dice;
    int most = (int)(p->op == MXJIT_MASKED ? l->spec.m + 3 : 2 * l->spec.m / p->groups + 1);
    for (int i = 0; i < l->counts.width; i++)
        ((int32_t *)l->counts.host)[i] = dice_between(d, -2, most);
    if (p->top_k && dice_one_in(d, 3)) {
        int32_t map[9];
        for (int i = 0; i < MX_COUNT(map); i++)
            map[i] = dice_between(d, -1, p->groups);
        layer_set_expert_map(l, map, MX_COUNT(map));
        layer_draw_routing(l);
    }
    for (int i = 0; i < l->topk_ids.width; i++)
        if (dice_one_in(d, 8))
            ((int32_t *)l->topk_ids.host)[i] = DICE_PICK(d, -1, 9, INT32_MAX, INT32_MIN);
}

/* A tiny scale beside the others sends its strip down the exact path. */
static void widen_some_rows(layer *l) {
    for (layer_weights *w = l->products; w < l->products + MX_MAX_PRODUCTS; w++)
        for (int i = 0; w->scales.host && i < 3; i++)
            *buffer_at(&w->scales, dice_between(&l->dice, 0, (int)w->scales.rows - 1), 1) = 1;
}

enum { CONFIG_TURNS = CONFIG_COUNT + 4 };

LOOP_TEST(every_op_agrees_with_the_reference_and_with_itself,
          MX_COUNT(ops) * CONFIG_TURNS * (test_options.full ? 8 : 1)) {
    dice d = {~test_seed()};
    product_spec spec = draw_spec(&d, ops[_i % MX_COUNT(ops)]);
    spec.config = draw_config(&d, _i / MX_COUNT(ops) % CONFIG_TURNS);
    layer l = layer_open(spec);
    mxjit_op op = spec.problem.op;
    l.token_major = (op == MXJIT_BMM || op == MXJIT_MASKED) && dice_one_in(&d, 2);
    draw_routing(&l);
    if (dice_one_in(&d, 2))
        widen_some_rows(&l);
    uint64_t digest = layer_run(&l);

    /* Again, on what the first launch left in the workspace. */
    l.spec.launch_flags = MXJIT_LAUNCH_CONSTANT_WEIGHTS;
    layer_launch(&l);
    layer_launch(&l);
    ck_assert_msg(layer_verify(&l) == digest, "the bits changed: %s", layer_describe(&l));
    layer_close(&l);
}
