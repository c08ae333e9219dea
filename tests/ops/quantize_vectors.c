/* The quantize kernels against the outputs of other libraries, byte for byte. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/ops/quantized.h"

static const struct {
    mxjit_type format;
    const char *element;
    float largest;
} mx_formats[] = {{MXJIT_MXFP4, "e2m1", 6},
                  {MXJIT_MXFP6_E2M3, "e2m3", 7.5F},
                  {MXJIT_MXFP6_E3M2, "e3m2", 28},
                  {MXJIT_MXFP8_E4M3, "e4m3", 448},
                  {MXJIT_MXFP8_E5M2, "e5m2", 57344}};

static int code_at(const quantized *q, int64_t row, int64_t column) {
    int bits = mxjit_type_bits(q->args.format);
    const uint8_t *bytes = buffer_at(&q->results[CODES], row, column * bits / 8);
    int offset = (int)(column * bits % 8);
    return (bytes[0] | (offset + bits > 8 ? bytes[1] << 8 : 0)) >> offset & ((1 << bits) - 1);
}

/* Beside the largest element, and under the floor rule, a value has the scale 1. */
LOOP_TEST(elements_round_as_in_ml_dtypes, MX_COUNT(mx_formats)) {
    mxjit_tensor x = vector_of("elements", test_format("%s.x", mx_formats[_i].element));
    const uint8_t *codes =
        vector_of("elements", test_format("%s.code", mx_formats[_i].element)).data;
    float (*rows)[32] = calloc(x.shape[0], sizeof *rows);
    ck_assert_ptr_nonnull(rows);
    float limit = nextafterf(ldexpf(2, ilogbf(mx_formats[_i].largest)), 0);
    for (int i = 0; i < x.shape[0]; i++) {
        rows[i][i % 31] = fminf(fmaxf(((const float *)x.data)[i], -limit), limit);
        rows[i][31] = mx_formats[_i].largest;
    }
    x.shape[1] = 32;
    x.data = rows;
    mxjit_quantize_args args = args_for_vector(x, mx_formats[_i].format);
    args.scale_rule = MXJIT_SCALE_FLOOR;
    quantized q = quantized_open(args, 0);
    for (int i = 0; i < x.shape[0]; i++)
        if (code_at(&q, i, i % 31) != codes[i])
            ck_abort_msg("%a became %#x, not %#x", rows[i][i % 31], code_at(&q, i, i % 31),
                         codes[i]);
    quantized_close(&q);
    free(rows);
}

/* torchao keeps six-bit codes one to a byte. */
static void assert_codes_match(const quantized *q, mxjit_tensor expected) {
    if (mxjit_type_bits(q->args.format) != 6) {
        assert_matches_vector(&q->results[CODES], expected);
        return;
    }
    const uint8_t *codes = expected.data;
    for (int64_t i = 0; i < (int64_t)expected.bytes; i++)
        if (code_at(q, i / q->args.columns, i % q->args.columns) != codes[i])
            ck_abort_msg("%s differs at %d", expected.name, (int)i);
}

LOOP_TEST(mx_formats_match_torchao, 4 * MX_COUNT(mx_formats)) {
    static const char *const rules[] = {"even", "floor", "ceil", "rceil"};
    int rule = _i % 4;
    const char *prefix = test_format("torchao.%s.%s", mx_formats[_i / 4].element, rules[rule]);
    for (int f32 = 0; f32 < 2; f32++) {
        if (!test_options.full && f32 != (_i + _i / 4) % 2)
            continue;
        const char *file = f32 ? "mx_f32" : "mx_bf16";
        mxjit_quantize_args args = args_for_vector(vector_of(file, "x"), mx_formats[_i / 4].format);
        args.scale_rule = (mxjit_scale_rule)rule;
        quantized q = quantized_open(args, 0);
        assert_matches_vector(&q.results[SCALES], vector_of(file, test_format("%s.scale", prefix)));
        assert_codes_match(&q, vector_of(file, test_format("%s.q", prefix)));
        if (rule == MXJIT_SCALE_FLOOR) {
            buffer values = quantized_values(&q, MXJIT_F32);
            assert_matches_vector(&values, vector_of(file, test_format("%s.dq", prefix)));
            buffer_destroy(&values);
        }
        quantized_close(&q);
    }
}

LOOP_TEST(other_conventions_match_their_libraries, 2) {
    static const struct {
        const char *prefix;
        mxjit_quantize_args options;
    } peers[] = {
        {"te.e2m1",
         {.format = MXJIT_MXFP4,
          .rounding = MXJIT_ROUND_TIES_AWAY,
          .flags = MXJIT_QUANTIZE_PLAIN_ZEROS}},
        {"ct.e4m3", {.format = MXJIT_MXFP8_E4M3, .scale_rule = MXJIT_SCALE_EVEN_175}},
    };
    mxjit_quantize_args args = args_for_vector(vector_of("mx_bf16", "x"), peers[_i].options.format);
    args.scale_rule = peers[_i].options.scale_rule;
    args.rounding = peers[_i].options.rounding;
    args.flags = peers[_i].options.flags;
    quantized q = quantized_open(args, 0);
    const char *prefix = peers[_i].prefix;
    assert_matches_vector(&q.results[SCALES],
                          vector_of("mx_bf16", test_format("%s.scale", prefix)));
    if (args.flags & MXJIT_QUANTIZE_PLAIN_ZEROS) /* otherwise they differ in the sign of a zero */
        assert_codes_match(&q, vector_of("mx_bf16", test_format("%s.q", prefix)));
    quantized_close(&q);
}

LOOP_TEST(nvfp4_matches_modelopt, 3) {
    const char *prefix = (const char *[]){"rand", "ties", "f32"}[_i];
#define NVFP4(name) vector_of("nvfp4", test_format("%s.%s", prefix, name))
    mxjit_quantize_args args = args_for_vector(NVFP4("x"), MXJIT_NVFP4);
    args.global_scale = NVFP4("modelopt.weight_scale_2").data;
    quantized q = quantized_open(args, 0);
    assert_matches_vector(&q.results[SCALES], NVFP4("modelopt.weight_scale"));
    assert_matches_vector(&q.results[CODES], NVFP4("modelopt.weight"));
    quantized_close(&q);
}

/* The second global scale saturates the largest blocks. */
LOOP_TEST(nvfp4_activations_match_vllm, 3) {
    const char *prefix = (const char *[]){"rand", "ties", "f32"}[_i];
    for (int clips = 0; clips < 2; clips++) {
        const char *peer = clips ? "vllm_clip" : "vllm";
        float multiplier = 1 / *(const float *)NVFP4(test_format("%s.global_scale", peer)).data;
        mxjit_quantize_args args = args_for_vector(NVFP4("x"), MXJIT_NVFP4);
        args.global_scale = &multiplier;
        args.flags = MXJIT_QUANTIZE_AS_ACTS;
        quantized q = quantized_open(args, 0);
        assert_matches_vector(&q.results[SCALES], NVFP4(test_format("%s.scale", peer)));
        assert_matches_vector(&q.results[CODES], NVFP4(test_format("%s.q", peer)));
        quantized_close(&q);
    }
}

static void assert_rearranges(const char *matrix, const char *name, mxjit_layout layout) {
    mxjit_tensor in = vector_of("layouts", test_format("%s.in", matrix));
    mxjit_tensor expected = vector_of("layouts", test_format("%s.%s", matrix, name));
    ck_assert_uint_eq(mxjit_layout_bytes(layout, in.shape[0], in.shape[1]), expected.bytes);
    static uint8_t there[8192], back[8192];
    ck_assert_uint_le(expected.bytes, sizeof there);
    memset(there, POISON, sizeof there);
    ASSERT_OK(mxjit_host_rearrange(there, layout, in.data, 0, in.shape[0], in.shape[1]));
    ck_assert_mem_eq(there, expected.data, expected.bytes);
    ASSERT_OK(mxjit_host_rearrange(back, 0, there, layout, in.shape[0], in.shape[1]));
    ck_assert_mem_eq(back, in.data, in.bytes);
}

TEST(layouts_match_flashinfer_and_aiter) {
    static const char *const shapes[] = {"1x1", "5x3", "128x4", "130x5", "200x9", "257x14"};
    for (int i = 0; i < MX_COUNT(shapes); i++) {
        const char *matrix = test_format("scale_%s", shapes[i]);
        assert_rearranges(matrix, "128x4", MXJIT_LAYOUT_128X4);
        assert_rearranges(matrix, "8x4", MXJIT_LAYOUT_8X4);
        assert_rearranges(matrix, "aiter", MXJIT_LAYOUT_AITER_SCALES);
    }
    assert_rearranges("weight_16x32", "aiter16x16", MXJIT_LAYOUT_AITER_CODES);
    assert_rearranges("weight_48x96", "aiter16x16", MXJIT_LAYOUT_AITER_CODES);
}

/* Under the floor rule, the number 2^(b - 125) gets the scale byte b. */
LOOP_TEST(the_kernel_writes_scales_in_those_layouts, 3) {
    static float values[257][14][32];
    const uint8_t *wanted = vector_of("layouts", "scale_257x14.in").data;
    for (int i = 0; i < 257 * 14; i++)
        values[i / 14][i % 14][0] =
            wanted[i] == 255 ? NAN : ldexpf(1, (int)mx_min(wanted[i], 252) - 125);
    quantized q = quantized_open((mxjit_quantize_args){.format = MXJIT_MXFP4,
                                                       .scale_rule = MXJIT_SCALE_FLOOR,
                                                       .values_type = MXJIT_F32,
                                                       .rows = 257,
                                                       .columns = INT64_C(14) * 32,
                                                       .values = values,
                                                       .scales_layout = MXJIT_LAYOUT_128X4 + _i},
                                 0);
    const char *name = (const char *[]){"128x4", "8x4", "aiter"}[_i];
    mxjit_tensor expected = vector_of("layouts", test_format("scale_257x14.%s", name));
    ck_assert_int_eq(q.results[SCALES].width, expected.bytes);
    for (size_t i = 0; i < expected.bytes; i++) {
        int byte = ((const uint8_t *)expected.data)[i];
        if (q.results[SCALES].host[i] != (byte == 255 ? byte : mx_min(byte, 252)))
            ck_abort_msg("%s differs at %zu", expected.name, i);
    }
    quantized_close(&q);
}
