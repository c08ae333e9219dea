/* The FP8 path: exact where scales fold, and rounded as the contract says where they do not. */
#include <math.h>

#include "mxjit_workload.h"
#include "tests/ops/product.h"

static const char *const fp8_configs[] = {
    NULL,
    "{loop='specialized', tile_m=24, tile_n=128, tile_k=256, warps=4, stages=3, split_k=3}",
    "{loop='specialized', tile_m=64, tile_n=64, tile_k=256, warps=8, stages=2, loader='threads'}",
    "{loop='specialized', tile_m=256, tile_n=128, tile_k=128, warps=8, stages=3, swizzle=64, "
    "cluster_n=problem.unaligned and 1 or 2}",
    "{loop='specialized', tile_m=32, tile_n=64, tile_k=128, warps=4, stages=2, blocks=0, "
    "cluster_k=2}",
};

static product_spec fp8_spec(mxjit_type acts, const char *config, int64_t m) {
    if (!has_specialized_loop())
        test_skip("the target has no FP8 path");
    return (product_spec){.problem = {.weights = MXJIT_MXFP4,
                                      .acts = acts,
                                      .y = MXJIT_F32,
                                      .flags = MXJIT_PROBLEM_FP8,
                                      .n = 130,
                                      .k = 416},
                          .m = m,
                          .config = config,
                          .compute_units = 5};
}

LOOP_TEST(random_products_agree_with_the_reference, 4 * MX_COUNT(fp8_configs)) {
    dice d = {test_seed()};
    product_spec spec =
        fp8_spec(_i % 2 ? MXJIT_MXFP8_E4M3 : MXJIT_MXFP4,
                 fp8_configs[_i / 2 % MX_COUNT(fp8_configs)], dice_between(&d, 1, 300));
    spec.problem.n = dice_between(&d, 1, 300);
    if (_i >= 2 * MX_COUNT(fp8_configs)) {
        spec.problem.weights = weight_formats[_i % MX_COUNT(weight_formats)];
        spec.problem.acts =
            _i % 2 || spec.problem.weights == MXJIT_MXFP4 ? MXJIT_NONE : MXJIT_MXFP4;
    }
    spec.problem.block = DICE_PICK(&d, 32, 32, 64, 128);
    spec.problem.k = spec.problem.block * dice_between(&d, 8, 13);
    spec.problem.x = x_types[dice_between(&d, 0, 1)];
    spec.problem.y = DICE_PICK(&d, MXJIT_F32, MXJIT_BF16);
    spec.problem.bias = DICE_PICK(&d, MXJIT_NONE, MXJIT_BF16);
    spec.problem.scale_rule = spec.problem.acts ? dice_between(&d, 0, 3) : 0;
    if (_i % 3 == 0) {
        spec.problem.flags |= MXJIT_PROBLEM_UNALIGNED;
        spec.x_gap = spec.y_offset = 1;
    }
    product p = product_open(spec);
    product_run(&p, spec.m);
    product_close(&p);
}

/* Row i of x picks column i of the weights, so no sum hides a product's last bit. */
static void pick_columns(product *p) {
    for (int64_t row = 0; row < p->spec.m; row++)
        for (int64_t k = 0; k < p->spec.problem.k; k++)
            product_set_x(p, row, k, row == k ? ldexpf(1.5F, (int)(row % 41) - 20) : 0);
}

/* Scales fall by up to `spread` binades along each row of the weights. */
static product picking_product(int spread) {
    product_spec spec = fp8_spec(MXJIT_MXFP4, fp8_configs[1], 416);
    product p = product_open(spec);
    pick_columns(&p);
    int64_t blocks = spec.problem.k / 32;
    for (int64_t row = 0; row < spec.problem.n; row++)
        for (int64_t block = 0; block < blocks; block++)
            p.scales.host[row * blocks + block] = 60 + row - (row + 2 * block) % (spread + 1);
    product_run(&p, spec.m);
    return p;
}

static mxjit_status check_as_exact(const product *p) {
    mxjit_problem exact = p->spec.problem;
    exact.flags = 0;
    mxjit_check_args args = product_check_args(p, p->spec.m);
    return mxjit_host_check(&exact, &args, NULL);
}

TEST(scales_within_eleven_binades_fold_exactly) {
    product p = picking_product(11);
    ASSERT_OK(check_as_exact(&p));
    product_close(&p);
}

TEST(lower_scales_are_rounded_and_the_exact_contract_would_notice) {
    product p = picking_product(18);
    ASSERT_STATUS(check_as_exact(&p), MXJIT_WRONG_RESULT);
    product_close(&p);
}

/* Each block has every code. A row's first block has its largest scale, and between them the rows
 * have every distance below that. The last row has a NaN, and K ends within a chunk. */
LOOP_TEST(fp4_codes_are_looked_up_at_every_distance_below_the_largest_scale, 6) {
    product_spec spec = fp8_spec(MXJIT_NONE, fp8_configs[1 + _i % 2], 0);
    bool is_nvfp4 = _i >= 4;
    int block = is_nvfp4 ? 16 : 32;
    int highest = is_nvfp4 ? 0x7E : _i < 2 ? 140 : 220;
    spec.problem.weights = is_nvfp4 ? MXJIT_NVFP4 : MXJIT_MXFP4;
    spec.m = spec.problem.k = 9 * block;
    product p = product_open(spec);
    pick_columns(&p);
    for (int row = 0; row < spec.problem.n; row++) {
        uint8_t *scales = buffer_at(&p.scales, row, 0);
        for (int k = 0; k < spec.problem.k; k++) {
            int largest = highest - row % 8;
            int distance = k < block ? 0 : row / 8 * 8 + k / block;
            scales[k / block] = (uint8_t)mx_max(largest - distance, 0);
            product_set_code(&p, row, k, (k + row + k / block) % 16);
        }
        if (row == spec.problem.n - 1)
            scales[3] = is_nvfp4 ? 0x7F : 0xFF;
    }
    product_run(&p, spec.m);
    ck_assert(isnan(product_y(&p, 0, spec.problem.n - 1)));
    product_close(&p);
}

/* The lanes that fold a row exchange words, however many each has, and also past the end of a row
 * that is too long for their registers. */
LOOP_TEST(x_is_reordered_in_blocks_of_any_length, 8) {
    product_spec spec = fp8_spec(_i % 4 ? MXJIT_MXFP8_E4M3 : MXJIT_NONE, NULL, 3);
    int block = 16 << _i % 4;
    spec.problem.weights = MXJIT_NVFP4;
    spec.problem.acts_block = spec.problem.acts ? block : 0;
    spec.problem.n = 16;
    spec.problem.k = 3 * block + (_i < 4 ? 0 : 32768);
    product p = product_open(spec);
    product_run(&p, spec.m);
    product_close(&p);
}

TEST(a_token_that_is_not_finite_spoils_its_own_row_alone) {
    product p = product_open(fp8_spec(MXJIT_MXFP4, fp8_configs[1], 416));
    product_set_x(&p, 3, 77, INFINITY);
    for (int64_t k = 0; k < p.spec.problem.k; k++)
        product_set_x(&p, 4, k, 0);
    product_run(&p, p.spec.m);
    ck_assert(isfinite(product_y(&p, 2, 0)) && isnan(product_y(&p, 3, 0)));
    ck_assert(product_y(&p, 4, 0) == 0);
    product_close(&p);
}

/* Their repacks differ in nothing but the flag. */
TEST(the_exact_path_shares_neither_kernels_nor_weights_with_it) {
    product_spec spec = fp8_spec(MXJIT_MXFP4, NULL, 3);
    product folded = product_open(spec);
    spec.problem.flags = 0;
    product exact = product_open(spec);
    product_run(&folded, spec.m);
    product_run(&exact, spec.m);
    mxjit_gemm_args args = product_gemm_args(&folded, spec.m);
    args.weights = exact.weights;
    ASSERT_REFUSED(mxjit_gemm(folded.plan, &args), MXJIT_INVALID_ARGUMENT, "repack");
    product_close(&exact);
    product_close(&folded);
}

LOOP_TEST(without_acts_it_shares_the_weights_of_the_exact_path, MX_COUNT(weight_formats)) {
    product_spec spec = fp8_spec(MXJIT_NONE, NULL, 3);
    spec.problem.weights = weight_formats[_i];
    product folded = product_open(spec);
    spec.problem.flags = 0;
    product exact = product_open(spec);
    product_run(&folded, spec.m);
    product_run(&exact, spec.m);
    ck_assert(folded.weights.layout == exact.weights.layout);
    ck_assert_uint_eq(mxjit_packed_bytes(folded.plan), mxjit_packed_bytes(exact.plan));
    product_close(&exact);
    product_close(&folded);
}

/* The last layer is wide enough for its second product to take the path too. */
LOOP_TEST(x_may_come_in_fp8, 12) {
    static const mxjit_op ops[] = {MXJIT_GEMM,   MXJIT_BMM, MXJIT_GROUPED,
                                   MXJIT_MASKED, MXJIT_MOE, MXJIT_MOE};
    product_spec spec =
        fp8_spec(MXJIT_NONE,
                 _i == 8 ? "{loop='specialized', tile_m=8, tile_n=64, tile_k=problem.operand_bits "
                           "== 8 and 128 or 64, warps=4, stages=2}"
                         : NULL,
                 13);
    mxjit_problem *p = &spec.problem;
    p->op = ops[_i / 2];
    p->weights = _i % 3 ? MXJIT_NVFP4 : MXJIT_MXFP8_E4M3;
    p->x = MXJIT_E4M3;
    p->acts_block = _i % 2 ? 128 : 0;
    p->groups = p->op == MXJIT_GEMM ? 1 : 3;
    p->top_k = p->op == MXJIT_MOE ? 2 : 0;
    p->n = _i < 10 ? 128 : 544;
    p->k = 256;
    mxjit_plan *plan;
    mxjit_workload *workload;
    ASSERT_OK(plan_spec(shared_device(0), spec, &plan));
    ASSERT_OK(mxjit_workload_create(plan, spec.m, &workload));
    ASSERT_OK(mxjit_workload_check(workload, plan, spec.m, NULL));
    mxjit_workload_destroy(workload);
    mxjit_plan_destroy(plan);
}
