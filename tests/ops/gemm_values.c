/* Products whose results are known exactly, without the reference. */
#include <math.h>
#include <string.h>

#include "tests/ops/product.h"

enum { FP4_ONE = 2, FP4_SIX = 7, E4M3_LEAST = 0x01, E4M3_448 = 0x7e, E8M0_ONE = 127, M = 2 };

static product open_problem(mxjit_problem problem, int loop) {
    return product_open((product_spec){.problem = problem, .m = M, .config = configs[loop]});
}

static void fill_x(product *p, float value) {
    for (int m = 0; m < M; m++)
        for (int k = 0; k < p->spec.problem.k; k++)
            product_set_x(p, m, k, value);
}

static void fill_weight_row(product *p, int row, int fp4_code, int scale) {
    memset(buffer_at(&p->codes, row, 0), fp4_code * 0x11, p->codes.width);
    memset(buffer_at(&p->scales, row, 0), scale, p->scales.width);
}

static void assert_column(const product *p, int column, float expected) {
    for (int m = 0; m < M; m++)
        ck_assert_msg(product_y(p, m, column) == expected, "y[%d][%d] is %.9g, not %.9g\n    %s", m,
                      column, product_y(p, m, column), expected, product_describe(p));
}

static const mxjit_problem long_nvfp4 = {
    .weights = MXJIT_NVFP4,
    .x = MXJIT_F16,
    .global_scale = MXJIT_GLOBAL_SCALE_COLUMN,
    .n = 3,
    .k = 4096,
};

LOOP_TEST(the_sum_is_not_narrowed_before_the_global_scale, LOOP_COUNT) {
    product p = open_problem(long_nvfp4, _i);
    fill_x(&p, 1);
    fill_weight_row(&p, 1, FP4_SIX, E4M3_448);
    ((float *)p.global_scale.host)[1] = 0x1p-12F;
    product_run(&p, M);
    assert_column(&p, 1, 2688);
    product_close(&p);
}

/* Tensor cores truncate, so here their error is at its most biased. */
LOOP_TEST(a_long_sum_of_one_sign_stays_within_the_bound, LOOP_COUNT) {
    product p = open_problem(
        (mxjit_problem){
            .weights = MXJIT_NVFP4, .x = MXJIT_F16, .y = MXJIT_F32, .n = 16, .k = 28672},
        _i);
    for (int m = 0; m < M; m++)
        for (int k = 0; k < p.spec.problem.k; k++)
            product_set_x(&p, m, k, m ? fabsf(dice_normal(&p.dice)) : 0x1.ffcp0F);
    for (int i = 0; i < p.codes.rows * p.codes.width; i++)
        p.codes.host[i] &= 0x77;
    product_run(&p, M);
    product_close(&p);
}

static const mxjit_problem short_bf16 = {.weights = MXJIT_MXFP4, .n = 3, .k = 32};
static const mxjit_problem short_f16 = {.weights = MXJIT_MXFP4, .x = MXJIT_F16, .n = 3, .k = 32};

LOOP_TEST(a_scale_may_lie_outside_the_range_of_f16, LOOP_COUNT) {
    product p = open_problem(short_f16, _i);
    fill_x(&p, 0x1p-14F);
    fill_weight_row(&p, 0, FP4_SIX, 143);
    product_run(&p, M);
    assert_column(&p, 0, 768);
    product_close(&p);
}

LOOP_TEST(the_end_codes_of_e8m0_are_a_number_and_a_nan, LOOP_COUNT) {
    product p = open_problem(short_bf16, _i);
    fill_x(&p, 0x1p120F);
    fill_weight_row(&p, 0, FP4_ONE, 0);
    fill_weight_row(&p, 1, FP4_ONE, 255);
    fill_weight_row(&p, 2, FP4_ONE, 7);
    product_run(&p, M);
    assert_column(&p, 0, 0.25F);
    ck_assert_float_nan(product_y(&p, 0, 1));
    assert_column(&p, 2, 32);
    product_close(&p);
}

LOOP_TEST(both_ends_of_the_e4m3_scales_decode, MX_COUNT(x_types) * LOOP_COUNT) {
    product p = product_open((product_spec){
        .problem = {.weights = MXJIT_NVFP4,
                    .x = x_types[_i / LOOP_COUNT],
                    .y = MXJIT_F32,
                    .n = 256,
                    .k = 256},
        .m = M,
        .config = configs[_i % LOOP_COUNT],
    });
    fill_x(&p, 1);
    fill_weight_row(&p, 0, FP4_SIX, E4M3_LEAST);
    fill_weight_row(&p, 1, FP4_SIX, E4M3_448);
    product_run(&p, M);
    assert_column(&p, 0, 3);
    assert_column(&p, 1, 688128);
    product_close(&p);
}

/* With x = 1, 1/2 ulp, 1 ulp, 0..., the sums fall on the ties on either side of an odd number. */
LOOP_TEST(y_is_rounded_to_nearest_even, MX_COUNT(x_types) * LOOP_COUNT) {
    bool f16 = _i / LOOP_COUNT;
    float ulp = f16 ? 0x1p-10F : 0x1p-7F;
    product p = open_problem(f16 ? short_f16 : short_bf16, _i % LOOP_COUNT);
    fill_x(&p, 0);
    for (int m = 0; m < M; m++) {
        product_set_x(&p, m, 0, 1);
        product_set_x(&p, m, 1, ulp / 2);
        product_set_x(&p, m, 2, ulp);
    }
    for (int n = 0; n < 3; n++)
        fill_weight_row(&p, n, FP4_ONE, E8M0_ONE);
    product_set_code(&p, 0, 2, 0);
    product_set_code(&p, 2, 1, 0);
    product_run(&p, M);
    assert_column(&p, 0, 1);
    assert_column(&p, 1, 1 + 2 * ulp);
    assert_column(&p, 2, 1 + ulp);
    product_close(&p);
}

LOOP_TEST(overflow_gives_infinity, LOOP_COUNT) {
    product p = open_problem(short_f16, _i);
    fill_x(&p, 2047);
    fill_weight_row(&p, 0, FP4_ONE, E8M0_ONE);
    fill_weight_row(&p, 1, FP4_ONE, E8M0_ONE + 1);
    fill_weight_row(&p, 2, FP4_ONE | 8, E8M0_ONE + 1);
    product_run(&p, M);
    assert_column(&p, 0, 65504);
    assert_column(&p, 1, INFINITY);
    assert_column(&p, 2, -INFINITY);
    product_close(&p);
}
