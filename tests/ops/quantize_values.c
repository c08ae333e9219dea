/* Quantizing on the device: the host's bytes for every option, and the cases that trip others. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/quantized.h"

static mxjit_layout draw_layout(dice *d, bool for_codes) {
    if (for_codes)
        return dice_one_in(d, 2) ? MXJIT_LAYOUT_AITER_CODES : MXJIT_LAYOUT_LINEAR;
    return (mxjit_layout)dice_between(d, MXJIT_LAYOUT_LINEAR, MXJIT_LAYOUT_AITER_SCALES);
}

/* Any bits at all, so NaNs, infinities, subnormals and the largest numbers among them. */
static void scatter_bits(dice *d, uint8_t *values, int64_t bytes) {
    for (int64_t first = 0; first < bytes; first += 128) {
        uint16_t mask = (const uint16_t[]){0xFFFF, 0x81FF, 0x800F}[dice_between(d, 0, 2)];
        for (int64_t i = first; first % 640 == 0 && i < mx_min(first + 128, bytes); i += 2)
            memcpy(values + i, &(uint16_t){(uint16_t)dice_bits(d) & mask}, 2);
    }
}

LOOP_TEST(random_options_give_the_hosts_bytes, test_options.full ? 144 : 12) {
    dice d = {test_seed()};
    uint64_t seed = dice_bits(&d);
    float global_scale = ldexpf(1.3F, dice_between(&d, -12, 2));
    mxjit_quantize_args args = {.format = weight_formats[_i % 6], .flags = _i / 6 % 2};
    args.values_type = MXJIT_F32 + (_i + _i / 6) % 3;
    args.block = 16 << dice_between(&d, 0, test_options.full || _i == 2 ? 3 : 1);
    args.rounding = (mxjit_rounding)(_i % 4);
    args.seed = args.rounding == MXJIT_ROUND_STOCHASTIC ? &seed : NULL;
    args.flags |= dice_between(&d, 0, 7) * MXJIT_QUANTIZE_HADAMARD;
    args.hadamard_signs = args.flags & MXJIT_QUANTIZE_HADAMARD ? dice_bits(&d) & 0xFFFF : 0;
    if (args.format == MXJIT_NVFP4)
        args.global_scale = &global_scale;
    else
        args.scale_rule = (mxjit_scale_rule)dice_between(&d, 0, MXJIT_SCALE_EVEN_175);
    int gap = dice_one_in(&d, 4) ? 3 : 16 * dice_between(&d, 0, 1);

    for (int shape = 0; shape < 4; shape++) {
        args.rows = dice_between(&d, 1, shape ? 140 : 4);
        args.columns = (int64_t)args.block * dice_between(&d, 1, 288 / args.block);
        args.codes_layout = draw_layout(&d, true);
        args.scales_layout = draw_layout(&d, false);
        args.column_codes_layout = draw_layout(&d, true);
        args.column_scales_layout = draw_layout(&d, false);
        int64_t count = args.rows * args.columns;
        uint8_t *values = draw_values(&d, args.values_type, count);
        if (shape == 3)
            scatter_bits(&d, values, count * mxjit_type_bits(args.values_type) / 8);
        args.values = values;
        quantized q = quantized_open(args, gap);
        buffer back = quantized_values(&q, args.values_type);
        buffer_destroy(&back);
        quantized_close(&q);
        free(values);
    }
}

/* Some targets round bf16 in pairs. A block has 16 neighbouring numbers, and then a leader that
 * sets its scale, from 0 to 4 binades above them. */
LOOP_TEST(every_bf16_rounds_to_fp4_as_on_the_host, 2) {
    enum { ROWS = 320, COLUMNS = 2048, RUNS = 4096, LARGEST = 0x7F7F, BINADE = 0x80 };
    static uint16_t values[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int bits = i / 32 % RUNS * 16 + i % 16;
        int leader = (int)mx_min((bits & 0x7FFF) + i / 32 / RUNS * BINADE, LARGEST);
        values[i] = (uint16_t)(i % 32 < 16 ? bits : leader);
    }
    quantized q = quantized_open(
        (mxjit_quantize_args){.format = MXJIT_MXFP4,
                              .values_type = MXJIT_BF16,
                              .rows = ROWS,
                              .columns = COLUMNS,
                              .values = values,
                              .scale_rule = _i ? MXJIT_SCALE_CEIL : MXJIT_SCALE_FLOOR,
                              .flags = MXJIT_QUANTIZE_COLUMNWISE},
        0);
    quantized_close(&q);
}

LOOP_TEST(every_code_dequantizes_under_every_scale, MX_COUNT(weight_formats)) {
    static const float zeros[256][256];
    mxjit_quantize_args args = {.format = weight_formats[_i],
                                .values_type = MXJIT_F32,
                                .rows = 256,
                                .columns = 256,
                                .values = zeros};
    quantized q = quantized_open(args, 0);
    product codes = {.spec.problem.weights = args.format, .codes = q.results[CODES]};
    for (int row = 0; row < 256; row++) {
        memset(buffer_at(&q.results[SCALES], row, 0), row, q.results[SCALES].width);
        for (int code = 0; code < 256; code++)
            product_set_code(&codes, row, code, code);
    }
    buffer_upload(&q.results[CODES]);
    buffer_upload(&q.results[SCALES]);
    buffer values = quantized_values(&q, MXJIT_F32);
    buffer_destroy(&values);
    quantized_close(&q);
}

typedef struct {
    float values[32];
    int scale;
} block;

static block round_trip(block given, mxjit_quantize_args args) {
    args.format = args.format ? args.format : MXJIT_MXFP4;
    args.values_type = MXJIT_F32;
    args.rows = 1;
    args.columns = MX_COUNT(given.values);
    args.values = given.values;
    quantized q = quantized_open(args, 0);
    buffer back = quantized_values(&q, MXJIT_F32);
    block result = {.scale = q.results[SCALES].host[0]};
    memcpy(result.values, back.host, sizeof result.values);
    buffer_destroy(&back);
    quantized_close(&q);
    return result;
}

LOOP_TEST(ties_go_where_the_rounding_says, 3) {
    static const float ties[] = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5};
    static const float expected[][7] = {
        [MXJIT_ROUND_TIES_EVEN] = {0, 1, 1, 2, 2, 4, 4},
        [MXJIT_ROUND_TIES_AWAY] = {0.5F, 1, 1.5F, 2, 3, 4, 6},
        [MXJIT_ROUND_TIES_TO_ZERO] = {0, 0.5F, 1, 1.5F, 2, 3, 4},
    };
    block given = {0};
    for (int i = 0; i < 7; i++) {
        given.values[i] = ties[i];
        given.values[8 + i] = -ties[i];
        given.values[16 + i] = nextafterf(ties[i], 9);
        given.values[24 + i] = nextafterf(ties[i], 0);
    }
    block got = round_trip(given, (mxjit_quantize_args){.rounding = (mxjit_rounding)_i});
    for (int i = 0; i < 7; i++) {
        ck_assert_float_eq(got.values[i], expected[_i][i]);
        ck_assert_float_eq(got.values[8 + i], -expected[_i][i]);
        ck_assert_float_eq(got.values[16 + i], expected[MXJIT_ROUND_TIES_AWAY][i]);
        ck_assert_float_eq(got.values[24 + i], expected[MXJIT_ROUND_TIES_TO_ZERO][i]);
    }
}

/* The kernel divides by a reciprocal and a correction, and the host does not. */
TEST(nvfp4_quotients_beside_ties_are_the_hosts) {
    enum { ROWS = 256, BLOCK = 16 };
    static const float ties[] = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5};
    static const int exponents[] = {-126, -120, -9, 0, 100, 116};
    static float values[ROWS][BLOCK];
    dice d = {test_seed()};
    for (int turn = 0; turn < MX_COUNT(exponents); turn++) {
        float global_scale =
            ldexpf(1 + (float)(dice_bits(&d) % (1 << 23)) * 0x1p-23F, exponents[turn]);
        for (int row = 0; row < ROWS; row++) {
            float scale = ldexpf((float)dice_between(&d, 8, 14), dice_between(&d, -9, 5));
            values[row][0] = 6 * (scale * global_scale);
            for (int i = 1; i < BLOCK; i++) {
                float tie = ties[i % MX_COUNT(ties)] * (scale * global_scale);
                values[row][i] = nextafterf(tie, tie * (float)dice_between(&d, 0, 2));
            }
        }
        quantized q = quantized_open((mxjit_quantize_args){.format = MXJIT_NVFP4,
                                                           .values_type = MXJIT_F32,
                                                           .rows = ROWS,
                                                           .columns = BLOCK,
                                                           .values = values,
                                                           .global_scale = &global_scale},
                                     0);
        quantized_close(&q);
    }
}

LOOP_TEST(scale_rules_differ_as_documented, 3) {
    static const mxjit_scale_rule rules[] = {MXJIT_SCALE_FLOOR, MXJIT_SCALE_RCEIL,
                                             MXJIT_SCALE_EVEN};
    mxjit_quantize_args args = {.scale_rule = rules[_i]};
    ck_assert_int_eq(round_trip((block){.values = {6.5F}}, args).scale, _i == 1 ? 128 : 127);
    ck_assert_int_eq(round_trip((block){.values = {7.5F}}, args).scale, _i == 0 ? 127 : 128);
}

LOOP_TEST(nvfp4_stays_finite_for_zeros_and_tiny_values, 2) {
    block given = {.values = {_i ? 1e-38F : 0}};
    float global_scale;
    mxjit_quantize_args args = {.size = sizeof args,
                                .format = MXJIT_NVFP4,
                                .values_type = MXJIT_F32,
                                .rows = 1,
                                .columns = 32,
                                .values = given.values,
                                .global_scale = &global_scale};
    ASSERT_OK(mxjit_host_global_scale(&args, &global_scale));
    block got = round_trip(given, args);
    ck_assert(got.scale > 0 && got.scale < 0x7F);
    for (int i = 0; i < 32; i++)
        ck_assert(fabsf(got.values[i] - given.values[i]) <= given.values[i] / 4);
}

/* A block of nothing but 2.5 has the scale 1/2, so each rounds to 2 or to 3. */
TEST(stochastic_rounding_is_unbiased_and_follows_its_seed) {
    enum { SIDE = 1024, COUNT = SIDE * SIDE };
    uint16_t *values = malloc(COUNT * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (int i = 0; i < COUNT; i++)
        values[i] = 0x4020;
    uint64_t digests[4];
    for (int run = 0; run < 4; run++) {
        uint64_t seed = run < 2 ? 0 : UINT64_C(1) << 32 * (run - 2);
        quantized q = quantized_open((mxjit_quantize_args){.format = MXJIT_MXFP4,
                                                           .values_type = MXJIT_BF16,
                                                           .rows = run ? 8 : SIDE,
                                                           .columns = SIDE,
                                                           .values = values,
                                                           .rounding = MXJIT_ROUND_STOCHASTIC,
                                                           .seed = &seed},
                                     0);
        digests[run] = buffer_digest(&q.results[CODES], 8);
        if (run == 0) {
            buffer back = quantized_values(&q, MXJIT_F32);
            const float *rounded = (const float *)back.host;
            double sum = 0, along = 0, down = 0;
            for (int i = 0; i < COUNT; i++) {
                sum += rounded[i];
                along += rounded[i] == rounded[i ^ 1];
                down += rounded[i] == rounded[i ^ SIDE];
            }
            ck_assert_double_eq_tol(sum / COUNT, 2.5, 0.003);
            ck_assert_double_eq_tol(along / COUNT, 0.5, 0.004);
            ck_assert_double_eq_tol(down / COUNT, 0.5, 0.004);
            buffer_destroy(&back);
        }
        quantized_close(&q);
    }
    ck_assert(digests[1] == digests[0] && digests[2] != digests[0] && digests[3] != digests[0]);
    free(values);
}

TEST(bad_arguments_are_refused_by_name) {
    mxjit_device *device = shared_device(0);
    buffer memory = buffer_create(device, 1, (buffer_shape){.rows = 1, .width = 4096});
    const mxjit_quantize_args sound = {.size = sizeof sound,
                                       .format = MXJIT_MXFP4,
                                       .values_type = MXJIT_F32,
                                       .rows = 2,
                                       .columns = 64,
                                       .values = memory.device,
                                       .codes = memory.device + 1024,
                                       .scales = memory.device + 2048};
    mxjit_problem problem = {.size = sizeof problem};
    mxjit_plan *plan;
    ASSERT_OK(mxjit_quantize_problem(&sound, &problem));
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    ASSERT_OK(mxjit_quantize(plan, &sound));
    ASSERT_OK(mxjit_synchronize(device, NULL));

    QUANTIZE_REFUSED(args.scale_rule = MXJIT_SCALE_CEIL, "the plan is for");
    QUANTIZE_REFUSED(args.columns = 48, "not a multiple of the block");
    QUANTIZE_REFUSED(args.rows = -1, "M is -1");
    QUANTIZE_REFUSED(args.values = memory.device + 4, "MXJIT_PROBLEM_UNALIGNED");
    QUANTIZE_REFUSED(args.codes_stride = 33, "MXJIT_PROBLEM_UNALIGNED");
    QUANTIZE_REFUSED(args.codes = memory.device, "codes overlaps values");
    QUANTIZE_REFUSED(args.scales = NULL, "scales is a null pointer");
    QUANTIZE_REFUSED(args.scales_layout = MXJIT_LAYOUT_AITER_CODES, "not one for scales");
    QUANTIZE_REFUSED((args.scales_layout = MXJIT_LAYOUT_8X4, args.scales_stride = 4),
                     "takes no stride");
    QUANTIZE_REFUSED(args.seed = (const uint64_t *)memory.device, "stochastic");
    QUANTIZE_REFUSED(args.hadamard_signs = 1, "MXJIT_QUANTIZE_HADAMARD");
    QUANTIZE_REFUSED(args.global_scale = (const float *)memory.device, "without a global scale");
    QUANTIZE_REFUSED(args.column_codes = memory.device + 3072, "MXJIT_QUANTIZE_COLUMNWISE");
    ASSERT_OK(mxjit_quantize(
        plan, &(mxjit_quantize_args){sizeof sound, MXJIT_MXFP4, .values_type = MXJIT_F32}));

    mxjit_weights weights;
    ASSERT_REFUSED(
        mxjit_repack(plan, &(mxjit_repack_args){.size = sizeof(mxjit_repack_args)}, &weights),
        MXJIT_INVALID_ARGUMENT, "no weights");
    problem.n = 64;
    ASSERT_REFUSED(mxjit_supported(device, &problem), MXJIT_INVALID_ARGUMENT, "means nothing");
    mxjit_plan_destroy(plan);
    buffer_destroy(&memory);
}

TEST(dequantized_values_keep_clear_of_their_sources) {
    mxjit_device *device = shared_device(0);
    buffer memory = buffer_create(device, 1, (buffer_shape){.rows = 1, .width = 4096});
    mxjit_dequantize_args args = {.size = sizeof args,
                                  .format = MXJIT_NVFP4,
                                  .rows = 2,
                                  .columns = 64,
                                  .codes = memory.device,
                                  .scales = memory.device + 1024,
                                  .global_scale = (const float *)(memory.device + 2048),
                                  .values_type = MXJIT_F32};
    mxjit_problem problem = {.size = sizeof problem};
    mxjit_plan *plan;
    ASSERT_OK(mxjit_dequantize_problem(&args, &problem));
    ASSERT_OK(mxjit_plan_create(device, &problem, NULL, &plan));
    static const char *const sources[] = {"codes", "scales", "global_scale"};
    for (int64_t i = 0; i < MX_COUNT(sources); i++) {
        args.values = memory.device + i * 1024;
        ASSERT_REFUSED(mxjit_dequantize(plan, &args), MXJIT_INVALID_ARGUMENT,
                       test_format("values overlaps %s", sources[i]));
    }
    ASSERT_REFUSED(mxjit_dequantize(NULL, &args), MXJIT_INVALID_ARGUMENT, "the plan");
    mxjit_plan_destroy(plan);
    buffer_destroy(&memory);
}
