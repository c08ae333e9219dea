/* Products on an instruction that takes codes and scales as they are, on each target with one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/product.h"

static const mxjit_type mx_formats[] = {MXJIT_MXFP4, MXJIT_MXFP6_E2M3, MXJIT_MXFP6_E3M2,
                                        MXJIT_MXFP8_E4M3, MXJIT_MXFP8_E5M2};
enum { FORMATS = MX_COUNT(mx_formats), PAIRS = FORMATS * FORMATS };

enum { CDNA4, GEFORCE, B200, TARGETS };

static const struct {
    const char *name;
    const char *instruction; /* as the IR names it */
} targets[] = {
    [CDNA4] = {"gfx950", "llvm.amdgcn.mfma.scale"},
    [GEFORCE] = {"sm_120a", "llvm.nvvm.mma.block.scale"},
    [B200] = {"sm_100a", "tcgen05.mma"},
};

static product open_product(int target, product_spec spec) {
    spec.problem.y = MXJIT_F32;
    spec.exact_sizes = true;
    return product_open_on(device_for(targets[target].name), spec);
}

static bool multiplies_codes(int target, const product_spec *spec) {
    void *text;
    size_t bytes;
    ASSERT_OK(mxjit_emit(device_for(targets[target].name), &spec->problem, NULL, spec->m,
                         MXJIT_CODE_LLVM, &text, &bytes));
    bool found = strstr(text, targets[target].instruction) != NULL;
    free(text);
    return found;
}

/* Each format on each side, or with --full every pair, on extents that are ragged throughout. */
LOOP_TEST(every_pair_agrees_with_the_reference, TARGETS *(test_options.full ? PAIRS : FORMATS)) {
    int target = _i % TARGETS;
    int turn = _i / TARGETS;
    dice d = {test_seed()};
    product_spec spec = {.problem = {.weights = mx_formats[turn % FORMATS],
                                     .acts = mx_formats[(2 * turn + 1 + turn / FORMATS) % FORMATS],
                                     .bias = MXJIT_BF16,
                                     .global_scale = MXJIT_GLOBAL_SCALE_COLUMN},
                         .codes_gap = 1};
    spec.problem.block = DICE_PICK(&d, 32, 32, 64, 128);
    spec.problem.acts_block = DICE_PICK(&d, 32, 32, 64, 128);
    spec.problem.k = mx_max(spec.problem.block, spec.problem.acts_block) * dice_between(&d, 3, 9);
    spec.problem.n = dice_between(&d, 65, 300);
    spec.m = dice_between(&d, 1, turn % 2 ? 32 : 100);
    product p = open_product(target, spec);
    ck_assert(multiplies_codes(target, &p.spec));
    product_run(&p, spec.m);
    product_close(&p);
}

/* Blackwell has instructions of their own for 4 bits on both sides. Some scales are negative. */
LOOP_TEST(four_bit_pairs_agree_with_the_reference, (TARGETS - 1) * (test_options.full ? 16 : 2)) {
    int target = GEFORCE + _i % (TARGETS - 1);
    int turn = _i / (TARGETS - 1);
    dice d = {test_seed()};
    mxjit_type format = turn % 2 ? MXJIT_NVFP4 : MXJIT_MXFP4;
    product_spec spec = {.problem = {.weights = format, .acts = format}};
    spec.problem.block = mxjit_type_block(format) << (turn < 2 ? 0 : dice_between(&d, 0, 2));
    spec.problem.acts_block = mxjit_type_block(format) << (turn < 2 ? 0 : dice_between(&d, 0, 2));
    spec.problem.k = mx_max(spec.problem.block, spec.problem.acts_block) * dice_between(&d, 17, 21);
    spec.problem.n = dice_between(&d, 260, 400);
    spec.m = dice_between(&d, 130, 250);
    product p = open_product(target, spec);
    ck_assert(multiplies_codes(target, &p.spec));
    for (int row = 0; format == MXJIT_NVFP4 && row < spec.problem.n; row += 3)
        *buffer_at(&p.scales, row, row % 17) ^= 0x80;
    product_run(&p, spec.m);
    product_close(&p);
}

LOOP_TEST(other_scales_and_shorter_blocks_are_decoded, TARGETS) {
    int target = _i;
    static const mxjit_problem problems[] = {
        {.weights = MXJIT_NVFP4, .acts = MXJIT_MXFP4, .n = 64, .k = 64},
        {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP4, .acts_block = 16, .n = 64, .k = 64},
    };
    for (int i = 0; i < MX_COUNT(problems); i++) {
        product p = open_product(target, (product_spec){.problem = problems[i], .m = 3});
        ck_assert(!multiplies_codes(target, &p.spec));
        product_run(&p, 3);
        product_close(&p);
    }
}

LOOP_TEST(what_is_not_finite_spoils_its_own_column_or_row, TARGETS) {
    int target = _i;
    enum { INFINITE_CODE = 0x7C, NAN_SCALE = 0xFF };
    product p = open_product(
        target,
        (product_spec){
            .problem = {.weights = MXJIT_MXFP8_E5M2, .acts = MXJIT_MXFP4, .n = 40, .k = 160},
            .m = 5});
    product_set_code(&p, 7, 150, INFINITE_CODE);
    *buffer_at(&p.scales, 21, 1) = NAN_SCALE;
    *buffer_at(&p.scales, 30, 2) = 0;
    *buffer_at(&p.scales, 30, 3) = 200;
    product_set_x(&p, 2, 40, INFINITY);
    product_run(&p, 5);
    for (int row = 0; row < 5; row++)
        for (int column = 0; column < 40; column++)
            ck_assert_int_eq(!!isnan(product_y(&p, row, column)),
                             row == 2 || column == 7 || column == 21);
    product_close(&p);
}

/* The groups' rows begin in the middle of tiles, and some groups have several tiles or none. */
LOOP_TEST(batches_and_experts_multiply_codes_too, TARGETS *(test_options.full ? 4 * PAIRS : 4)) {
    int target = _i % TARGETS;
    int turn = _i / TARGETS;
    static const mxjit_op ops[] = {MXJIT_BMM, MXJIT_GROUPED, MXJIT_MASKED, MXJIT_MOE};
    static const int32_t counts[] = {5, 0, 37, 1, 18};
    mxjit_problem problem = {.op = ops[turn % 4], .groups = MX_COUNT(counts), .n = 96, .k = 160};
    problem.weights = mx_formats[turn % FORMATS];
    problem.acts = mx_formats[(3 * turn + turn / 20) % FORMATS];
    problem.top_k = problem.op == MXJIT_MOE ? 4 : 0;
    problem.activation = problem.op == MXJIT_BMM ? MXJIT_ACTIVATION_NONE : MXJIT_ACTIVATION_SILU;
    product l = product_open_on(
        device_for(targets[target].name),
        (product_spec){
            .problem = problem,
            .m = problem.op == MXJIT_GROUPED ? 64 : 37,
            .config = "{loop='specialized', tile_m=16, tile_n=128, warps=4, stages=2, split_k=2}",
            .exact_sizes = true});
    ck_assert(multiplies_codes(target, &l.spec));
    if (l.counts.host)
        buffer_set(&l.counts, counts);
    product_run(&l, l.spec.m);
    product_close(&l);
}

/* Blocks go round their rings many times, and take several tiles, some of them shared. */
LOOP_TEST(blackwells_loops_take_any_shape, 6 * (test_options.full ? 10 : 1)) {
    static const struct {
        int target;
        const char *config;
    } shapes[] = {
        {GEFORCE, "{{loop='streamed', tile_m=128, tile_n=256, warps=8, stages=3}}"},
        {GEFORCE,
         "{{loop='streamed', tile_m=24, tile_n=64, tile_k=192, warps=4, stages=2, split_k=3}}"},
        {GEFORCE, "{{loop='pipelined', tile_m=40, tile_n=128, tile_k=128, warps=4, stages=3}}"},
        {B200, "{{loop='tensor', tile_m=256, tile_n=128, tile_k=k, warps=8, stages=2}}"},
        {B200, "{{loop='tensor', tile_m=136, tile_n=128, tile_k=k, warps=8, stages=3, split_k=3}}"},
        {B200, "{{loop='tensor', tile_m=8, tile_n=128, tile_k=k, warps=4, stages=2, occupancy=2}}"},
    };
    int shape = _i % MX_COUNT(shapes);
    dice d = {test_seed()};
    product_spec spec = {.problem = {.n = 270, .k = 544, .bias = MXJIT_F32}};
    spec.problem.weights = weight_formats[dice_between(&d, 0, MX_COUNT(weight_formats) - 1)];
    bool is_mixed = spec.problem.weights != MXJIT_NVFP4 && dice_one_in(&d, 2);
    spec.problem.acts = is_mixed ? mx_formats[dice_between(&d, 0, 4)] : spec.problem.weights;
    spec.m = shape % 3 == 2 ? 45 : 300;
    spec.config =
        test_format("(function(k) return %s end)(device.tile_k_step)", shapes[shape].config);
    product p = open_product(shapes[shape].target, spec);
    uint64_t digest = product_run(&p, spec.m);
    product_launch(&p, spec.m);
    ck_assert(product_verify(&p, spec.m) == digest);
    product_close(&p);
}

static const char *interleaved(int tile_m, const char *more) {
    return test_format("{{loop='interleaved', tile_m=%d, tile_n=256, tile_k=128, warps=4, %s}}",
                       tile_m, more);
}

/* One to four quads, with fewer steps than stages and with many more, and tiles that are shared. */
LOOP_TEST(the_interleaved_loop_takes_any_shape, 4 * (test_options.full ? PAIRS : 1)) {
    static const struct {
        const char *config;
        int k;
    } shapes[] = {{"stages=3, split_k=3", 928},
                  {"stages=3", 96},
                  {"stages=2, blocks=0", 288},
                  {"stages=2", 416}};
    int shape = _i % 4;
    int pair = test_options.full ? _i / 4 : 7 * _i;
    product_spec spec = {.problem = {.n = 270, .k = shapes[shape].k, .bias = MXJIT_F32},
                         .m = 64 * shape + 70,
                         .config = interleaved(64 * (shape + 1), shapes[shape].config)};
    spec.problem.weights = mx_formats[pair % FORMATS];
    spec.problem.acts = mx_formats[pair / FORMATS];
    product p = open_product(CDNA4, spec);
    product_run(&p, spec.m);
    product_close(&p);
}

LOOP_TEST(the_interleaved_loop_takes_batches_and_experts, 2) {
    mxjit_problem problem = {.op = _i ? MXJIT_MOE : MXJIT_BMM, .groups = 2, .n = 96, .k = 160};
    problem.weights = problem.acts = MXJIT_MXFP4;
    problem.top_k = 2 * _i;
    product_spec spec = {.problem = problem, .m = 70, .config = interleaved(64, "stages=4")};
    product p = product_open_on(device_for(targets[CDNA4].name), spec);
    product_run(&p, spec.m);
    product_close(&p);
}

/* A batch-invariant problem may take either loop, by M. */
TEST(the_interleaved_loop_has_the_bits_of_the_pipelined_one) {
    product_spec spec = {
        .problem = {.weights = MXJIT_MXFP8_E4M3, .acts = MXJIT_MXFP8_E5M2, .n = 72, .k = 416},
        .m = 20};
    const char *both[] = {
        interleaved(128, "stages=2"),
        "{{loop='pipelined', tile_m=32, tile_n=64, tile_k=256, warps=2, stages=2}}"};
    uint64_t digests[2];
    for (int i = 0; i < 2; i++) {
        spec.config = both[i];
        product p = open_product(CDNA4, spec);
        digests[i] = product_run(&p, spec.m);
        product_close(&p);
    }
    ck_assert(digests[0] == digests[1]);
}

LOOP_TEST(the_rest_of_blackwell_multiplies_too, 4) {
    static const char *const names[] = {"sm_100f", "sm_103a", "sm_110a", "sm_121a"};
    product_spec spec = {.problem = {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP4, .n = 16, .k = 64},
                         .m = 3};
    product p = product_open_on(device_for(names[_i]), spec);
    product_run(&p, 3);
    product_close(&p);
}

TEST(weights_that_tma_pads_need_32_bytes_of_alignment) {
    product p = open_product(
        B200, (product_spec){
                  .problem = {.weights = MXJIT_MXFP4, .acts = MXJIT_MXFP8_E4M3, .n = 8, .k = 32},
                  .m = 1});
    product_run(&p, 1);
    mxjit_repack_args repack = product_repack_args(&p);
    void *room;
    ASSERT_OK(mxjit_alloc(p.device, repack.packed_bytes + 16, &room));
    repack.packed = (char *)room + 16;
    ASSERT_OK(mxjit_repack(p.plan, &repack, &p.weights));
    mxjit_gemm_args args = product_gemm_args(&p, 1);
    ASSERT_REFUSED(mxjit_gemm(p.plan, &args), MXJIT_INVALID_ARGUMENT, "aligned to 32 bytes");
    mxjit_free(p.device, room);
    product_close(&p);
}
