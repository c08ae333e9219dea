/* The checker accepts what the numeric contract allows, and rejects the faults that kernels
 * have. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "tests/support/dice.h"
#include "tests/support/harness.h"
#include "tests/unit/tensor_core.h"

/* An MXFP8 product with f16 x. Its f32 matrices hold exactly what the checker is given. */
typedef struct {
    int64_t m, n, k;
    float *x, *w, *y;
    uint8_t *codes, *scales;
    int64_t budget;
    mxjit_check_report report;
} sample;

static void *allocate(int64_t count, size_t size) {
    void *memory = calloc(count, size);
    ck_assert_ptr_nonnull(memory);
    return memory;
}

static void *converted(const float *values, int64_t count, mxjit_type type) {
    void *result = allocate(count, sizeof(float));
    ASSERT_OK(mxjit_host_convert(result, type, values, MXJIT_F32, count));
    return result;
}

static float *draw(dice *d, int64_t count, bool one_sign) {
    float *values = allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = one_sign ? fabsf(dice_normal(d)) : dice_normal(d);
    void *rounded = converted(values, count, MXJIT_F16);
    ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, rounded, MXJIT_F16, count));
    free(rounded);
    return values;
}

static void multiply(sample *s, int64_t k) {
    for (int64_t i = 0; i < s->m * s->n; i++)
        s->y[i] = tensor_core_sum(s->x + i / s->n * s->k, s->w + i % s->n * s->k, k, false);
}

static sample sample_create(int64_t m, int64_t n, int64_t k, bool one_sign) {
    dice d = {test_seed()};
    sample s = {.m = m, .n = n, .k = k, .report = {.size = sizeof s.report}};
    s.x = draw(&d, m * k, one_sign);
    s.w = draw(&d, n * k, one_sign);
    s.y = allocate(m * n, sizeof(float));
    s.codes = allocate(n * k, 1);
    s.scales = allocate(n * k / 32, 1);
    ASSERT_OK(mxjit_host_quantize(&(mxjit_quantize_args){.size = sizeof(mxjit_quantize_args),
                                                         .format = MXJIT_MXFP8_E5M2,
                                                         .rows = n,
                                                         .columns = k,
                                                         .codes = s.codes,
                                                         .scales = s.scales,
                                                         .values_type = MXJIT_F32,
                                                         .values = s.w}));
    ASSERT_OK(mxjit_host_dequantize(&(mxjit_dequantize_args){.size = sizeof(mxjit_dequantize_args),
                                                             .format = MXJIT_MXFP8_E5M2,
                                                             .rows = n,
                                                             .columns = k,
                                                             .codes = s.codes,
                                                             .scales = s.scales,
                                                             .values_type = MXJIT_F32,
                                                             .values = s.w}));
    multiply(&s, k);
    return s;
}

static void sample_destroy(sample *s) {
    free(s->x), free(s->w), free(s->y), free(s->codes), free(s->scales);
}

static mxjit_problem problem_of(const sample *s, mxjit_type y) {
    return (mxjit_problem){.size = sizeof(mxjit_problem),
                           .weights = MXJIT_MXFP8_E5M2,
                           .x = MXJIT_F16,
                           .y = y,
                           .n = s->n,
                           .k = s->k};
}

static mxjit_status check_with(sample *s, mxjit_problem problem, const float *global_scale,
                               const float *bias) {
    void *x = converted(s->x, s->m * s->k, problem.x);
    void *y = converted(s->y, s->m * s->n, problem.y);
    mxjit_check_args args = {.size = sizeof args,
                             .m = s->m,
                             .x = x,
                             .codes = s->codes,
                             .scales = s->scales,
                             .global_scale = global_scale,
                             .bias = bias,
                             .y = y,
                             .budget = s->budget};
    mxjit_status status = mxjit_host_check(&problem, &args, &s->report);
    free(x), free(y);
    return status;
}

static mxjit_status check(sample *s, mxjit_type y) {
    return check_with(s, problem_of(s, y), NULL, NULL);
}

static const int64_t depths[] = {32, 96, 4096, 28672};

LOOP_TEST(truncated_sums_pass, 2 * MX_COUNT(depths)) {
    sample s = sample_create(3, 35, depths[_i / 2], _i % 2);
    for (mxjit_type y = MXJIT_F32; y <= MXJIT_F16; y++) {
        ASSERT_OK(check(&s, y));
        ck_assert_int_eq(s.report.checked, s.m * s.n);
        ck_assert_double_lt(s.report.worst, 0.5);
    }
    sample_destroy(&s);
}

LOOP_TEST(gross_faults_fail_even_in_bf16, MX_COUNT(depths)) {
    sample s = sample_create(3, 35, depths[_i], false);
    for (int i = 0; i < s.m * s.n; i++)
        s.y[i] *= 0.5F;
    ASSERT_STATUS(check(&s, MXJIT_BF16), MXJIT_WRONG_RESULT);
    ck_assert_int_gt(s.report.wrong, s.m * s.n * 9 / 10);

    multiply(&s, s.k);
    memset(s.y + s.n, 0, s.n * sizeof(float));
    ASSERT_REFUSED(check(&s, MXJIT_BF16), MXJIT_WRONG_RESULT, "y[1][");
    ck_assert_int_gt(s.report.wrong, s.n * 8 / 10);

    multiply(&s, s.k - 16);
    ASSERT_STATUS(check(&s, MXJIT_BF16), MXJIT_WRONG_RESULT);
    ck_assert_int_gt(s.report.wrong, s.m * s.n / 4);
    sample_destroy(&s);
}

/* As one matrix, and as a batch of one. */
LOOP_TEST(the_host_writes_the_rounded_exact_product, 2) {
    sample s = sample_create(70, 37, 96, false);
    mxjit_problem problem = problem_of(&s, MXJIT_F32);
    problem.op = _i ? MXJIT_BMM : MXJIT_GEMM;
    problem.groups = 1;
    void *x = converted(s.x, s.m * s.k, problem.x);
    mxjit_check_args args = {
        .size = sizeof args, .m = s.m, .x = x, .codes = s.codes, .scales = s.scales, .budget = 1};
    memset(s.y, 0xFF, s.m * s.n * sizeof *s.y);
    ASSERT_OK(mxjit_host_product(&problem, &args, s.y));
    for (int64_t i = 0; i < s.m * s.n; i++) {
        double sum = 0;
        for (int64_t k = 0; k < s.k; k++)
            sum += (double)s.x[i / s.n * s.k + k] * s.w[i % s.n * s.k + k];
        ck_assert_double_le(fabs(s.y[i] - sum), 0x1p-23 * fabs(sum));
    }
    ck_assert_int_eq(mxjit_host_product(&problem, &args, NULL), MXJIT_INVALID_ARGUMENT);
    free(x);
    sample_destroy(&s);
}

TEST(subtle_faults_fail_too) {
    sample s = sample_create(3, 35, 96, false);
    void *narrow = converted(s.y, s.m * s.n, MXJIT_F16);
    ASSERT_OK(mxjit_host_convert(s.y, MXJIT_F32, narrow, MXJIT_F16, s.m * s.n));
    ASSERT_STATUS(check(&s, MXJIT_F32), MXJIT_WRONG_RESULT);
    free(narrow);

    multiply(&s, s.k);
    for (int i = 0; i < s.m * s.n; i++) { /* cut to bf16 rather than rounded */
        int exponent = ilogbf(s.y[i]) - 7;
        s.y[i] = ldexpf(truncf(ldexpf(s.y[i], -exponent)), exponent);
    }
    ASSERT_STATUS(check(&s, MXJIT_BF16), MXJIT_WRONG_RESULT);
    sample_destroy(&s);
}

TEST(the_report_names_the_first_wrong_element) {
    sample s = sample_create(150, 70, 64, false);
    float right = s.y[70 * s.n + 69];
    s.y[70 * s.n + 69] += 1;
    s.y[71 * s.n + 2] = NAN;
    ASSERT_REFUSED(check(&s, MXJIT_F32), MXJIT_WRONG_RESULT, "2 of 10500");
    ck_assert(s.report.row == 70 && s.report.column == 69 && isinf(s.report.worst));
    ck_assert_double_eq(s.report.got, right + 1);
    ck_assert_double_eq_tol(s.report.expected, right, 1e-4);
    sample_destroy(&s);
}

TEST(the_global_scale_and_the_bias_count) {
    sample s = sample_create(2, 3, 64, false);
    const float scales[] = {0.3F, -2, 1e-3F};
    const float bias[] = {1, 5, -0.25F};
    for (int i = 0; i < s.m * s.n; i++)
        s.y[i] = s.y[i] * scales[i % 3] + bias[i % 3];
    mxjit_problem problem = problem_of(&s, MXJIT_F32);
    problem.bias = MXJIT_F32;
    ASSERT_REFUSED(check_with(&s, problem, scales, bias), MXJIT_INVALID_ARGUMENT, "global_scale");
    ASSERT_REFUSED(check_with(&s, problem, NULL, NULL), MXJIT_INVALID_ARGUMENT, "bias");
    problem.global_scale = MXJIT_GLOBAL_SCALE_COLUMN;
    ASSERT_OK(check_with(&s, problem, scales, bias));
    problem.global_scale = MXJIT_GLOBAL_SCALE_TENSOR;
    ASSERT_STATUS(check_with(&s, problem, scales, bias), MXJIT_WRONG_RESULT);
    ck_assert_int_eq(s.report.wrong, 4);
    sample_destroy(&s);
}

TEST(special_values_must_appear_where_they_are_due) {
    sample s = sample_create(2, 3, 32, true);
    s.codes[1 * s.k + 5] = 0x7c; /* infinity */
    s.scales[2] = 255;
    s.x[s.k] = -INFINITY;
    ASSERT_STATUS(check(&s, MXJIT_F32), MXJIT_WRONG_RESULT);
    ck_assert_int_eq(s.report.wrong, 5);
    s.y[1] = s.y[2] = s.y[4] = s.y[5] = NAN;
    s.y[3] = -INFINITY;
    ASSERT_OK(check(&s, MXJIT_F32));
    s.y[3] = s.y[0] = INFINITY;
    ASSERT_STATUS(check(&s, MXJIT_F32), MXJIT_WRONG_RESULT);
    ck_assert_int_eq(s.report.wrong, 2);
    sample_destroy(&s);
}

TEST(overflow_must_give_infinity) {
    sample s = sample_create(1, 1, 32, true);
    s.scales[0] += 20;
    s.y[0] = 65504;
    ASSERT_STATUS(check(&s, MXJIT_F16), MXJIT_WRONG_RESULT);
    s.y[0] = INFINITY;
    ASSERT_OK(check(&s, MXJIT_F16));
    ASSERT_STATUS(check(&s, MXJIT_BF16), MXJIT_WRONG_RESULT);
    s.scales[0] = 254;
    ASSERT_OK(check(&s, MXJIT_F32));
    s.y[0] = -INFINITY;
    ASSERT_STATUS(check(&s, MXJIT_F32), MXJIT_WRONG_RESULT);
    sample_destroy(&s);
}

static void assert_fault_is_seen(sample *s, int64_t index, float by) {
    float right = s->y[index];
    s->y[index] += by;
    ASSERT_STATUS(check(s, MXJIT_F32), MXJIT_WRONG_RESULT);
    s->y[index] = right;
}

TEST(a_budget_still_sees_every_row_and_column_and_any_nan) {
    sample s = sample_create(70, 90, 32, false);
    s.budget = s.m * s.n * s.k / 5;
    ASSERT_OK(check(&s, MXJIT_F32));
    ck_assert_int_eq(s.report.checked, 7 * s.n + (s.m - 7) * 9);
    for (int64_t row = 0; row < s.m; row++) {
        assert_fault_is_seen(&s, row * s.n, 1);
        assert_fault_is_seen(&s, row * s.n + s.n - 1, 1);
        assert_fault_is_seen(&s, row * s.n + row + 5, row % 2 ? NAN : INFINITY);
    }
    for (int64_t column = 0; column < s.n; column++) {
        assert_fault_is_seen(&s, column, 1);
        assert_fault_is_seen(&s, (s.m - 1) * s.n + column, 1);
    }
    s.x[33 * s.k] = NAN;
    for (int64_t column = 0; column < s.n; column++)
        s.y[33 * s.n + column] = NAN;
    ASSERT_OK(check(&s, MXJIT_F32));
    sample_destroy(&s);
}

/* Every weight is 1.5 * 1.125 = 1.6875, a tie in E4M3 that goes to 1.75. The second block of x has
 * 0.3 of the first one's scale, which becomes 0.3125. */
TEST(the_fp8_path_folds_both_operands_to_e4m3) {
    enum { K = 256, E4M3_ONE = 0x38 };
    uint8_t x[K], codes[K / 2], scales[K / 16];
    memset(x, E4M3_ONE, sizeof x);
    memset(codes, 0x33, sizeof codes);
    memset(scales, E4M3_ONE + 1, sizeof scales);
    float x_scales[] = {10, 3}, y;
    mxjit_problem problem = {.size = sizeof problem,
                             .weights = MXJIT_NVFP4,
                             .x = MXJIT_E4M3,
                             .y = MXJIT_F32,
                             .acts_block = 128,
                             .flags = MXJIT_PROBLEM_FP8,
                             .n = 1,
                             .k = K};
    mxjit_check_args args = {.size = sizeof args,
                             .m = 1,
                             .x = x,
                             .x_scales = x_scales,
                             .codes = codes,
                             .scales = scales};
    ASSERT_OK(mxjit_host_product(&problem, &args, &y));
    ck_assert_float_eq(y, 10 * 128 * (1 + 0.3125F) * 1.75F);
    x_scales[1] = INFINITY;
    ASSERT_OK(mxjit_host_product(&problem, &args, &y));
    ck_assert_float_nan(y);
}
