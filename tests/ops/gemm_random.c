/* Random problems under the built-in schedule and under random ones. */
#include "tests/ops/product.h"

/* Whole tiles, their neighbours, and anything. */
static int64_t draw_extent(dice *d, int tile, int most) {
    if (dice_one_in(d, 2))
        return dice_between(d, 1, most);
    int tiles = dice_between(d, 1, most / tile);
    return tile * tiles + dice_between(d, -1, 1);
}

static void draw_layout(dice *d, product_spec *spec) {
    bool unaligned = dice_one_in(d, 3);
    int x_step = unaligned ? 1 : 8;
    int y_step = unaligned || spec->problem.n % 2 ? 1 : 2;
    spec->problem.flags = unaligned ? MXJIT_PROBLEM_UNALIGNED : 0;
    spec->x_gap = x_step * DICE_PICK(d, 0, 0, 1, 3, 10);
    spec->y_gap = y_step * DICE_PICK(d, 0, 0, 1, 3, 10);
    spec->x_offset = x_step * DICE_PICK(d, 0, 1, 3, 4);
    spec->y_offset = y_step * DICE_PICK(d, 0, 1, 3, 4);
    spec->codes_gap = DICE_PICK(d, 0, 0, 1, 16);
    spec->scales_gap = DICE_PICK(d, 0, 0, 1, 16);
    spec->exact_sizes = dice_one_in(d, 2);
}

/* Successive turns go through the formats, and then through them again with the other x type. */
static product_spec draw_spec(dice *d, int turn) {
    product_spec spec = {0};
    mxjit_problem *problem = &spec.problem;
    problem->weights = weight_formats[turn % MX_COUNT(weight_formats)];
    problem->x = x_types[turn / MX_COUNT(weight_formats) % MX_COUNT(x_types)];
    problem->block = DICE_PICK(d, mxjit_type_block(problem->weights), 16, 32, 64, 128);
    problem->y = DICE_PICK(d, MXJIT_BF16, MXJIT_F16, MXJIT_F32);
    problem->bias = DICE_PICK(d, MXJIT_NONE, MXJIT_BF16, MXJIT_F16, MXJIT_F32);
    problem->global_scale = dice_between(d, MXJIT_GLOBAL_SCALE_NONE, MXJIT_GLOBAL_SCALE_COLUMN);

    int reach = test_options.backend == MXJIT_BACKEND_SIM ? 1 : 4;
    int most_m = DICE_PICK(d, 8, 32, 32, 96, 288) * (dice_one_in(d, 2) ? reach : 1);
    spec.m = draw_extent(d, 8, most_m);
    problem->n = draw_extent(d, 64, 384 * reach);
    int most_k = (spec.m > 96 ? 384 : 1024) * reach;
    problem->k = (int64_t)problem->block * dice_between(d, 1, most_k / problem->block);

    /* Few units make a block walk several tiles, and leave a partial wave to split. */
    spec.compute_units = DICE_PICK(d, 0, 1, 2, 3, 5);
    spec.launch_flags = dice_one_in(d, 2) ? MXJIT_LAUNCH_CONSTANT_WEIGHTS : 0;
    spec.launch_flags |= dice_one_in(d, 4) ? MXJIT_LAUNCH_NO_OVERLAP : 0;
    draw_layout(d, &spec);
    return spec;
}

/* One draw to a statement, since the order in which arguments are evaluated varies. */
static const char *with_field(const char *fields, const char *name, int value) {
    return test_format("%s, %s=%d", fields, name, value);
}

static const char *draw_direct_fields(dice *d) {
    const char *fields = "loop='direct'";
    fields = with_field(fields, "tile_m", 8 * dice_between(d, 1, 4));
    fields = with_field(fields, "tile_n", DICE_PICK(d, 16, 32, 48, 64));
    fields = with_field(fields, "warps", dice_between(d, 1, 16));
    return with_field(fields, "stages", dice_between(d, 1, 6));
}

static const char *with_heights(dice *d, const char *fields, int tile_m) {
    int step = DICE_PICK(d, 8, 16, 40);
    int lower_heights = dice_between(d, 0, (int)mx_min((tile_m - 8) / step, 3));
    return test_format("%s, tile_m=%d, m_step=%d, min_tile_m=%d", fields, tile_m, step,
                       lower_heights ? tile_m - lower_heights * step : 0);
}

static const char *draw_specialized_fields(dice *d, const mxjit_problem *problem) {
    const char *loader = dice_one_in(d, 3)                          ? "threads"
                         : problem->flags & MXJIT_PROBLEM_UNALIGNED ? "auto"
                                                                    : "tma";
    const char *fields = test_format("loop='specialized', loader='%s'", loader);
    int warps = 4 * dice_between(d, 1, 4);
    int most_m = DICE_PICK(d, 32, 64, 256);
    int most_k = (int)mx_min(512, mx_round_up(problem->k, 64));
    int k_slices = dice_one_in(d, 2) ? warps / 4 / DICE_PICK(d, 1, 1, 2) : 1;
    k_slices = k_slices > 1 && k_slices <= most_k / 64 ? k_slices : 1;
    fields = with_field(fields, "warps", warps);
    fields =
        with_field(fields, "tile_n",
                   k_slices > 1 ? 16 * warps / k_slices : 16 * warps * DICE_PICK(d, 1, 1, 2, 4));
    fields = with_heights(d, fields, 8 * dice_between(d, 1, most_m / 8));
    fields =
        with_field(fields, "tile_k", 64 * k_slices * dice_between(d, 1, most_k / 64 / k_slices));
    fields = with_field(fields, "stages", dice_between(d, 2, 8));
    fields = with_field(fields, "lookahead", dice_between(d, 0, 4));
    fields = with_field(fields, "split_k", DICE_PICK(d, 1, 2, 3, 4, 7, 64));
    if (!(problem->flags & MXJIT_PROBLEM_UNALIGNED) && problem->n % 8 == 0 && !dice_one_in(d, 4))
        fields = test_format("%s, split_k=1, store='staged'", fields);
    return with_field(fields, "group_m", DICE_PICK(d, 1, 2, 3, 8));
}

static const char *draw_pipelined_fields(dice *d) {
    const char *fields = "loop='pipelined'";
    int tile_n = 64 * dice_between(d, 1, 4);
    int most_m = DICE_PICK(d, 32, 64, 128);
    fields = with_field(fields, "tile_n", tile_n);
    fields = with_field(fields, "warps", tile_n / 16 / DICE_PICK(d, 1, 2, 4));
    fields = with_field(fields, "tile_m", 8 * dice_between(d, 1, most_m / 8));
    fields = with_field(fields, "tile_k", 64 * DICE_PICK(d, 1, 1, 2, 3));
    fields = with_field(fields, "stages", DICE_PICK(d, 2, 2, 3, 5));
    fields = with_field(fields, "split_k", DICE_PICK(d, 1, 2, 3, 7, 64));
    return with_field(fields, "group_m", DICE_PICK(d, 1, 3, 8));
}

/* Of two fields with one name, Lua keeps the later. */
static const char *with_cluster(dice *d, const char *fields, const mxjit_problem *problem) {
    if (problem->k <= 64)
        return fields;
    if (problem->flags & MXJIT_PROBLEM_UNALIGNED || dice_one_in(d, 2))
        return with_field(test_format("%s, blocks=0, split_k=1, store='direct'", fields),
                          "cluster_k", DICE_PICK(d, 2, 2, 4));
    return with_field(fields, "cluster_n", 2);
}

enum { DIRECT_DRAW, SPECIALIZED_DRAW, CLUSTER_DRAW, PIPELINED_DRAW, DRAWS };

static const char *draw_config(dice *d, const mxjit_problem *problem, int which) {
    const char *fields = which == DIRECT_DRAW ? draw_direct_fields(d)
                         : which == PIPELINED_DRAW || !has_specialized_loop()
                             ? draw_pipelined_fields(d)
                             : draw_specialized_fields(d, problem);
    fields = with_field(fields, "swizzle", DICE_PICK(d, 32, 64, 128));
    fields = with_field(fields, "blocks", DICE_PICK(d, 0, 1, 1, 1, 2));
    fields = with_field(fields, "occupancy", DICE_PICK(d, 1, 1, 2));
    return test_format("{%s}", which == CLUSTER_DRAW ? with_cluster(d, fields, problem) : fields);
}

/* Registers and shared memory rule out many draws, but a loop that took none would go untested. */
static const char *draw_legal_config(dice *d, product_spec spec, int which) {
    enum { MOST_DRAWS = 400 };
    for (int draw = 0; draw < MOST_DRAWS; draw++) {
        spec.config = draw_config(d, &spec.problem, which);
        mxjit_plan *plan = NULL;
        mxjit_status status = plan_spec(shared_device(spec.compute_units), spec, &plan);
        if (status == MXJIT_OK)
            mxjit_plan_destroy(plan);
        if (status != MXJIT_BAD_SCHEDULE)
            return spec.config; /* any other failure comes back, and is then reported in full */
    }
    ck_abort_msg("%d schedules in a row were refused; the last was %s: %s", MOST_DRAWS, spec.config,
                 mxjit_last_error());
    return NULL;
}

static void run_spec(product_spec spec) {
    product p = product_open(spec);
    product_run(&p, spec.m);
    product_close(&p);
}

LOOP_TEST(the_built_in_schedule_agrees_with_the_reference, test_options.full ? 120 : 12) {
    dice d = {test_seed()};
    run_spec(draw_spec(&d, _i));
}

LOOP_TEST(legal_schedules_agree_with_the_reference, test_options.full ? 120 : 12) {
    dice d = {test_seed()};
    product_spec spec = draw_spec(&d, _i);
    for (int i = 0; i < DRAWS; i++) {
        spec.config = draw_legal_config(&d, spec, i);
        run_spec(spec);
    }
}
