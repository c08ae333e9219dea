/* Products with quantized activations, and products that accumulate. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/quantized.h"

static product_spec spec_for(mxjit_type weights, mxjit_type acts, const char *config, int64_t m) {
    product_spec spec = usual_spec(config, m);
    spec.problem.weights = weights;
    spec.problem.acts = acts;
    spec.problem.y = MXJIT_F32;
    return spec;
}

/* Every format of x, or with --full every pair. The checker must tell them from weight-only. */
LOOP_TEST(formats_pair_freely, test_options.full ? 36 : 6) {
    product_spec spec = spec_for(weight_formats[(_i / 6 + _i / 2) % 6], weight_formats[_i % 6],
                                 configs[_i % CONFIG_COUNT], 19);
    spec.problem.x = x_types[_i / 3 % 2];
    spec.problem.global_scale = _i % 2 ? MXJIT_GLOBAL_SCALE_COLUMN : MXJIT_GLOBAL_SCALE_NONE;
    if (spec.problem.acts != MXJIT_NVFP4)
        spec.problem.scale_rule = (mxjit_scale_rule)(_i % 5);
    if (_i % 6 == 3) {
        spec.problem.acts_block = 16;
        spec.problem.flags = MXJIT_PROBLEM_UNALIGNED;
        spec.x_gap = spec.x_offset = 1;
    }
    spec.launch_flags = _i % 4 < 2 ? MXJIT_LAUNCH_CONSTANT_WEIGHTS : 0;
    product p = product_open(spec);
    uint64_t digest = product_run(&p, 19);
    product_upload(&p);
    product_launch(&p, 7); /* the next overwrites the workspace that this one reads */
    product_launch(&p, 19);
    ck_assert(product_verify(&p, 19) == digest);

    mxjit_check_args args = product_check_args(&p, 19);
    mxjit_problem weight_only = p.spec.problem;
    weight_only.acts = weight_only.acts_block = weight_only.scale_rule = 0;
    args.x_global_scale = NULL;
    ASSERT_STATUS(mxjit_host_check(&weight_only, &args, NULL), MXJIT_WRONG_RESULT);
    product_close(&p);
}

/* 65504 rounds up to 65536, which f16 lacks. */
TEST(an_f16_x_may_round_past_its_own_range) {
    product_spec spec = spec_for(MXJIT_MXFP4, MXJIT_MXFP4, configs[DIRECT], 2);
    spec.problem.x = MXJIT_F16;
    product p = product_open(spec);
    product_set_x(&p, 0, 5, 65504);
    product_set_x(&p, 1, 5, INFINITY);
    product_run(&p, 2);
    for (int column = 0; column < spec.problem.n; column++)
        ck_assert(isfinite(product_y(&p, 0, column)) && isnan(product_y(&p, 1, column)));
    product_close(&p);
}

/* The padding of a layout, and the rows past M that it holds, become NaN. */
static void poison_padding(buffer *b, mxjit_layout layout, int64_t rows, int64_t row_bytes) {
    uint8_t *ones = malloc(rows * row_bytes);
    uint8_t *is_real = malloc(mxjit_layout_bytes(layout, rows, row_bytes));
    ck_assert(ones && is_real);
    memset(ones, 1, rows * row_bytes);
    ASSERT_OK(mxjit_host_rearrange(is_real, layout, ones, MXJIT_LAYOUT_LINEAR, rows, row_bytes));
    for (int64_t i = 0; layout != MXJIT_LAYOUT_LINEAR && i < b->width; i++)
        b->host[i] = is_real[i] ? b->host[i] : POISON;
    buffer_upload(b);
    free(ones);
    free(is_real);
}

LOOP_TEST(codes_in_any_layout_give_the_bits_of_the_values_they_came_from, 3) {
    static const int64_t counts[] = {1, 7, 32, 33};
    mxjit_type format = weight_formats[_i];
    product_spec spec = spec_for(weight_formats[_i % 2], format, configs[_i], 33);
    product p = product_open(spec);
    mxjit_plan *from_codes;
    spec.problem.x = format;
    ASSERT_OK(plan_spec(p.device, spec, &from_codes));
    for (int i = 0; i < MX_COUNT(counts); i++) {
        int64_t m = counts[i];
        int64_t k = spec.problem.k;
        uint64_t expected = product_run(&p, m);
        quantized x = quantized_open(
            (mxjit_quantize_args){.format = format,
                                  .values_type = MXJIT_BF16,
                                  .rows = m,
                                  .columns = k,
                                  .values = p.x.host,
                                  .flags = MXJIT_QUANTIZE_AS_ACTS,
                                  .global_scale = (const float *)p.x_global_scale.host,
                                  .codes_layout = i % 2 ? MXJIT_LAYOUT_AITER_CODES : 0,
                                  .scales_layout = (mxjit_layout)((i + _i) % 4)},
            16);
        poison_padding(&x.results[CODES], x.args.codes_layout, m, k * mxjit_type_bits(format) / 8);
        poison_padding(&x.results[SCALES], x.args.scales_layout, m, k / x.args.block);
        product_upload(&p);
        mxjit_gemm_args args = product_gemm_args(&p, m);
        quantized_as_x(&x, CODES, &args);
        ASSERT_OK(mxjit_gemm(from_codes, &args));
        ck_assert(product_verify(&p, m) == expected);
        quantized_close(&x);
    }
    mxjit_plan_destroy(from_codes);
    product_close(&p);
}

LOOP_TEST(weights_in_any_layout_give_the_same_bits, 3) {
    product_spec spec = spec_for(weight_formats[_i], MXJIT_NONE, configs[DIRECT], 3);
    spec.problem.n = 130;
    product p = product_open(spec);
    uint64_t expected = product_run(&p, spec.m);
    const buffer *linear[] = {&p.codes, &p.scales};
    const mxjit_layout layouts[] = {MXJIT_LAYOUT_AITER_CODES, MXJIT_LAYOUT_128X4 + _i};
    buffer tiled[2];
    for (int i = 0; i < 2; i++) {
        int64_t rows = linear[i]->rows, width = linear[i]->width;
        int64_t bytes = (int64_t)mxjit_layout_bytes(layouts[i], rows, width);
        tiled[i] = buffer_create(p.device, 1, (buffer_shape){1, bytes, .before = _i % 2});
        ASSERT_OK(mxjit_host_rearrange(tiled[i].host, layouts[i], linear[i]->host, 0, rows, width));
        poison_padding(&tiled[i], layouts[i], rows, width);
    }
    mxjit_repack_args args = product_repack_args(&p);
    args.codes = tiled[0].device;
    args.codes_layout = layouts[0];
    args.scales = tiled[1].device;
    args.scales_layout = layouts[1];
    buffer_fill(&p.packed, POISON);
    buffer_upload(&p.packed);
    product_upload(&p);
    ASSERT_OK(mxjit_repack(p.plan, &args, &p.weights));
    product_launch(&p, spec.m);
    ck_assert(product_verify(&p, spec.m) == expected);
    buffer_destroy(&tiled[0]);
    buffer_destroy(&tiled[1]);
    product_close(&p);
}

LOOP_TEST(an_accumulating_product_adds_to_y_once, LOOP_COUNT) {
    product_spec spec = spec_for(MXJIT_MXFP4, MXJIT_NONE, configs[_i], 21);
    spec.problem.flags = MXJIT_PROBLEM_ACCUMULATE;
    spec.problem.bias = MXJIT_BF16;
    product p = product_open(spec);
    product_upload(&p);
    product_repack(&p);
    float *before = draw_values(&p.dice, MXJIT_F32, spec.m * spec.problem.n);
    memcpy(p.y.host, before, spec.m * spec.problem.n * sizeof *before);
    buffer_upload(&p.y);
    mxjit_check_args args = product_check_args(&p, spec.m);
    args.y_before = before;
    for (int launches = 1; launches <= 2; launches++) {
        product_launch(&p, spec.m);
        ASSERT_OK(mxjit_synchronize(p.device, NULL));
        buffer_download(&p.y);
        ASSERT_STATUS(mxjit_host_check(&p.spec.problem, &args, NULL),
                      launches == 1 ? MXJIT_OK : MXJIT_WRONG_RESULT);
    }
    free(before);
    product_close(&p);
}

TEST(unsound_activations_are_refused_by_name) {
    static const struct {
        mxjit_problem problem;
        mxjit_status status;
        const char *why;
    } cases[] = {
        {{.acts = MXJIT_F16}, MXJIT_INVALID_ARGUMENT, "acts must be block-scaled"},
        {{.acts = MXJIT_MXFP4, .acts_block = 128}, MXJIT_INVALID_ARGUMENT, "x's block of 128"},
        {{.acts = MXJIT_NVFP4, .scale_rule = MXJIT_SCALE_CEIL}, MXJIT_INVALID_ARGUMENT, "no other"},
        {{.acts = MXJIT_NVFP4, .x = MXJIT_MXFP4}, MXJIT_INVALID_ARGUMENT, "x comes as mxfp4"},
        {{.scale_rule = MXJIT_SCALE_CEIL}, MXJIT_INVALID_ARGUMENT, "set acts"},
        {{.rounding = MXJIT_ROUND_STOCHASTIC}, MXJIT_INVALID_ARGUMENT, "only quantize"},
        {{.flags = MXJIT_PROBLEM_ACCUMULATE}, MXJIT_UNSUPPORTED, "f32"},
    };
    for (int i = 0; i < MX_COUNT(cases); i++) {
        mxjit_problem problem = cases[i].problem;
        problem.size = sizeof problem;
        problem.weights = MXJIT_MXFP4;
        problem.n = problem.k = 64;
        ASSERT_REFUSED(mxjit_supported(shared_device(0), &problem), cases[i].status, cases[i].why);
    }
}

/* The host refuses such a scale, but a launch cannot read it. */
TEST(a_global_scale_of_x_that_is_not_positive_and_normal_gives_nan) {
    static const float scales[] = {0, -1, 0x1p-127F, INFINITY};
    product p = product_open((product_spec){
        .problem = {.weights = MXJIT_NVFP4, .acts = MXJIT_NVFP4, .n = 16, .k = 64}, .m = 1});
    for (int i = 0; i < MX_COUNT(scales); i++) {
        memcpy(p.x_global_scale.host, &scales[i], sizeof(float));
        product_upload(&p);
        buffer_fill(&p.y, 0);
        buffer_upload(&p.y);
        product_repack(&p);
        product_launch(&p, 1);
        ASSERT_OK(mxjit_synchronize(p.device, p.stream));
        buffer_download(&p.y);
        ck_assert_float_nan(product_y(&p, 0, 0));
    }
    product_close(&p);
}
