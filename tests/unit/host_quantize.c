/* Quantizing and dequantizing on the host, on cases worked out by hand and on random data. */
#include <math.h>

#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/host/codec.h"
#include "tests/support/dice.h"
#include "tests/support/harness.h"

typedef struct {
    float values[32];
    uint8_t codes[32];
    uint8_t scales[2];
    float global_scale;
    float back[32];
} small_row;

static mxjit_quantize_args quantize_args(small_row *row, mxjit_type format) {
    return (mxjit_quantize_args){
        .size = sizeof(mxjit_quantize_args),
        .format = format,
        .values_type = MXJIT_F32,
        .rows = 1,
        .columns = 32,
        .values = row->values,
        .codes = row->codes,
        .scales = row->scales,
    };
}

static mxjit_dequantize_args inverse_of(const mxjit_quantize_args *args, void *values) {
    return (mxjit_dequantize_args){
        .size = sizeof(mxjit_dequantize_args),
        .format = args->format,
        .block = args->block,
        .rows = args->rows,
        .columns = args->columns,
        .codes = args->codes,
        .codes_stride = args->codes_stride,
        .scales = args->scales,
        .scales_stride = args->scales_stride,
        .global_scale = args->global_scale,
        .values_type = MXJIT_F32,
        .values = values,
    };
}

static small_row round_trip(small_row row, mxjit_type format, mxjit_scale_rule rule) {
    mxjit_quantize_args args = quantize_args(&row, format);
    args.scale_rule = rule;
    args.global_scale = &row.global_scale;
    ASSERT_OK(mxjit_host_global_scale(&args, &row.global_scale));
    ASSERT_OK(mxjit_host_quantize(&args));
    mxjit_dequantize_args inverse = inverse_of(&args, row.back);
    ASSERT_OK(mxjit_host_dequantize(&inverse));
    return row;
}

TEST(ties_go_to_the_even_code) {
    static const float expected[] = {0, 1, 1, 2, 2, 4, 4};
    small_row row = {.values = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5}};
    row = round_trip(row, MXJIT_MXFP4, MXJIT_SCALE_EVEN);
    ck_assert_uint_eq(row.scales[0], 127);
    ck_assert_mem_eq(row.back, expected, sizeof expected);
}

TEST(each_scale_rule_has_its_threshold) {
    static const mxjit_scale_rule rules[] = {MXJIT_SCALE_FLOOR, MXJIT_SCALE_EVEN, MXJIT_SCALE_RCEIL,
                                             MXJIT_SCALE_CEIL};
    static const struct {
        float largest;
        uint8_t scales[4];
    } cases[] = {
        {4, {127, 127, 127, 127}}, {6, {127, 127, 127, 128}},    {6.5F, {127, 127, 128, 128}},
        {7, {127, 128, 128, 128}}, {7.5F, {127, 128, 128, 128}}, {0, {0, 0, 0, 0}},
    };
    for (int i = 0; i < MX_COUNT(cases); i++)
        for (int rule = 0; rule < MX_COUNT(rules); rule++) {
            small_row row = {.values = {[17] = -cases[i].largest}};
            ck_assert_uint_eq(round_trip(row, MXJIT_MXFP4, rules[rule]).scales[0],
                              cases[i].scales[rule]);
        }
}

TEST(nvfp4_of_nothing_or_next_to_nothing_stays_finite) {
    static const float largest[] = {0, 1e-38F, 1e-45F, 3e38F};
    for (int i = 0; i < MX_COUNT(largest); i++) {
        small_row row = round_trip((small_row){.values = {largest[i]}}, MXJIT_NVFP4, 0);
        ck_assert(isnormal(row.global_scale));
        for (int k = 0; k < 32; k++)
            ck_assert_float_le(fabsf(row.back[k] - row.values[k]), 1e-6F * largest[i] + 3e-39F);
    }
}

TEST(a_value_that_is_not_finite_spoils_its_block_alone) {
    small_row row = round_trip((small_row){.values = {INFINITY, [16] = 3}}, MXJIT_NVFP4, 0);
    ck_assert_float_nan(row.back[15]);
    ck_assert_float_eq_tol(row.back[16], 3, 1e-6F);
    row = round_trip((small_row){.values = {1, [31] = NAN}}, MXJIT_MXFP8_E5M2, 0);
    ck_assert_uint_eq(row.scales[0], 255);
}

static double least_error(const mx_encoding *element, double scale, double value) {
    double least = INFINITY;
    for (uint32_t code = 0; code <= mx_largest_code(element); code++)
        least = fmin(least, fabs(fabs(value) - mx_decode(element, code) * scale));
    return least;
}

/* Rows are longer than the quantizer's pieces, and every stride leaves a gap. */
LOOP_TEST(each_value_gets_its_nearest_code, 6 * 4) {
    enum { ROWS = 3, COLUMNS = 1152, STRIDE = COLUMNS + 3, POISON = 0xa5 };
    const mx_format *format = mx_format_of(MXJIT_MXFP4 + _i / 4);
    mxjit_type type = MXJIT_F32 + _i % 3;
    dice d = {test_seed()};
    float values[ROWS][STRIDE], stored[ROWS][STRIDE], back[ROWS][COLUMNS];
    uint8_t codes[ROWS][STRIDE], scales[ROWS][STRIDE];
    for (int row = 0; row < ROWS; row++)
        for (int k = 0; k < STRIDE; k++)
            values[row][k] = k < COLUMNS ? ldexpf(dice_normal(&d), k / 16 % 5 - row) : NAN;
    ASSERT_OK(mxjit_host_convert(stored, type, values, MXJIT_F32, (size_t)ROWS * STRIDE));
    ASSERT_OK(mxjit_host_convert(values, MXJIT_F32, stored, type, (size_t)ROWS * STRIDE));
    memset(codes, POISON, sizeof codes);
    memset(scales, POISON, sizeof scales);

    mxjit_quantize_args args = {
        .size = sizeof args,
        .format = format->type,
        .block = 16 << _i % 4,
        .values_type = type,
        .rows = ROWS,
        .columns = COLUMNS,
        .values = stored,
        .values_stride = STRIDE,
        .codes = codes,
        .codes_stride = STRIDE,
        .scales = scales,
        .scales_stride = STRIDE,
    };
    ASSERT_OK(mxjit_host_quantize(&args));
    mxjit_dequantize_args inverse = inverse_of(&args, back);
    ASSERT_OK(mxjit_host_dequantize(&inverse));

    double top = mx_decode(format->element, mx_largest_code(format->element));
    for (int row = 0; row < ROWS; row++) {
        ck_assert_uint_eq(codes[row][COLUMNS * mx_format_bits(format) / 8], POISON);
        ck_assert_uint_eq(scales[row][COLUMNS / args.block], POISON);
        for (int first = 0; first < COLUMNS; first += args.block) {
            double scale = mx_decode(format->scale, scales[row][first / args.block]);
            double largest = 0;
            for (int k = first; k < first + args.block; k++) {
                double value = values[row][k];
                largest = fmax(largest, fabs(value));
                if (fabs(back[row][k] - value) != least_error(format->element, scale, value))
                    ck_abort_msg("%g became %g at scale %g", value, back[row][k], scale);
            }
            ck_assert(largest > top * scale / 2 && largest < top * scale * 1.2);
        }
    }
}

/* The transform gathers sixteen ones, under matching signs, into one 4. */
LOOP_TEST(a_global_scale_is_fitted_to_what_the_transform_leaves, 2) {
    enum { SIDE = 16, SIGNS = 0x6A35 };
    bool columnwise = _i;
    float values[SIDE][SIDE] = {0}, back[SIDE][SIDE], global_scale;
    uint8_t codes[2][SIDE][SIDE / 2], scales[2][SIDE];
    for (int i = 0; i < SIDE; i++)
        *(columnwise ? &values[i][0] : &values[0][i]) = SIGNS >> i & 1 ? -1 : 1;
    mxjit_quantize_args args = {
        .size = sizeof args,
        .format = MXJIT_NVFP4,
        .values_type = MXJIT_F32,
        .rows = SIDE,
        .columns = SIDE,
        .values = values,
        .global_scale = &global_scale,
        .codes = codes[0],
        .scales = scales[0],
        .flags = MXJIT_QUANTIZE_HADAMARD | (columnwise ? MXJIT_QUANTIZE_COLUMNWISE : 0),
        .hadamard_signs = SIGNS,
        .column_codes = columnwise ? codes[1] : NULL,
        .column_scales = columnwise ? scales[1] : NULL,
    };
    ASSERT_OK(mxjit_host_global_scale(&args, &global_scale));
    ASSERT_OK(mxjit_host_quantize(&args));
    mxjit_dequantize_args inverse = inverse_of(&args, back);
    inverse.codes = codes[columnwise];
    inverse.scales = scales[columnwise];
    ASSERT_OK(mxjit_host_dequantize(&inverse));
    ck_assert_float_eq_tol(back[0][0], 4, 1e-6F);
    for (int i = 1; i < SIDE * SIDE; i++)
        ck_assert_float_eq(back[i / SIDE][i % SIDE], 0);
}

TEST(bad_quantizations_are_refused) {
    small_row row = {.global_scale = -2};
    const mxjit_quantize_args good = quantize_args(&row, MXJIT_MXFP4);
    mxjit_quantize_args args;
#define ASSERT_BAD(change, part)                                                                   \
    args = good, change;                                                                           \
    ASSERT_REFUSED(mxjit_host_quantize(&args), MXJIT_INVALID_ARGUMENT, part)
    ASSERT_BAD(args.size = 0, "size");
    ASSERT_BAD(args.format = MXJIT_BF16, "block-scaled");
    ASSERT_BAD(args.block = 24, "block is 24");
    ASSERT_BAD(args.columns = 48, "multiple of the block");
    ASSERT_BAD(args.rows = -1, "-1 rows");
    ASSERT_BAD(args.rows = INT64_MAX, "no matrix has");
    ASSERT_BAD(args.values_type = MXJIT_NONE, "values_type");
    ASSERT_BAD(args.values_stride = 31, "values_stride");
    ASSERT_BAD(args.codes_stride = -16, "codes_stride");
    ASSERT_BAD(args.scales = NULL, "scales is NULL");
    ASSERT_BAD(args.codes = (void *)args.values, "codes overlaps values");
    ASSERT_BAD(args.scales = args.codes, "scales overlaps codes");
    ASSERT_BAD(args.scale_rule = 9, "scale_rule");
    ASSERT_BAD(args.global_scale = &row.global_scale, "without a global scale");
    ASSERT_BAD((args.format = MXJIT_NVFP4, args.global_scale = &row.global_scale), "positive");
    ASSERT_BAD((args.format = MXJIT_NVFP4, args.scale_rule = MXJIT_SCALE_CEIL), "scale rule");
}

TEST(no_result_may_overlap_its_source) {
    uint8_t bytes[1024] = {0};
    ASSERT_REFUSED(mxjit_host_convert(bytes, MXJIT_F32, bytes + 62, MXJIT_BF16, 16),
                   MXJIT_INVALID_ARGUMENT, "overlaps");
    ASSERT_OK(mxjit_host_convert(bytes, MXJIT_F32, bytes + 64, MXJIT_BF16, 16));
    ASSERT_REFUSED(
        mxjit_host_rearrange(bytes, MXJIT_LAYOUT_128X4, bytes + 511, MXJIT_LAYOUT_LINEAR, 2, 4),
        MXJIT_INVALID_ARGUMENT, "overlaps");
    mxjit_dequantize_args args = {.size = sizeof args,
                                  .format = MXJIT_MXFP4,
                                  .rows = 1,
                                  .columns = 32,
                                  .codes = bytes,
                                  .scales = bytes + 16,
                                  .values_type = MXJIT_F32,
                                  .values = bytes + 16};
    ASSERT_REFUSED(mxjit_host_dequantize(&args), MXJIT_INVALID_ARGUMENT, "values overlaps scales");
}
