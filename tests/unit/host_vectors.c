/* The host's codecs and quantizer against the outputs of other libraries, byte for byte. */
#include <math.h>

#include "mxjit_files.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"
#include "runtime/host/codec.h"
#include "tests/support/harness.h"
#include "tests/support/vectors.h"

enum { MOST = 16384 }; /* elements in any of the tensors */

static const mxjit_type mx_formats[] = {MXJIT_MXFP4, MXJIT_MXFP6_E2M3, MXJIT_MXFP6_E3M2,
                                        MXJIT_MXFP8_E4M3, MXJIT_MXFP8_E5M2};

static mxjit_safetensors *open_vectors(const char *name) {
    mxjit_safetensors *file;
    ASSERT_OK(mxjit_safetensors_open(test_vector_path(test_format("%s.safetensors", name)), &file));
    return file;
}

static mxjit_tensor find(const mxjit_safetensors *file, const char *prefix, const char *name) {
    mxjit_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(mxjit_safetensors_find(file, test_format("%s%s", prefix, name), &tensor));
    return tensor;
}

static void assert_bytes(const uint8_t *got, mxjit_tensor expected) {
    const uint8_t *bytes = expected.data;
    for (size_t i = 0; i < expected.bytes; i++)
        if (got[i] != bytes[i])
            ck_abort_msg("%s[%zu] is %#x, not %#x", expected.name, i, got[i], bytes[i]);
}

static void assert_decodes(const mxjit_safetensors *file, const mx_encoding *encoding) {
    mxjit_tensor table = find(file, encoding->name, ".decode");
    ck_assert_int_eq(table.shape[0], 1 << mx_encoding_bits(encoding));
    for (int code = 0; code < table.shape[0]; code++) {
        float expected = ((const float *)table.data)[code];
        float got = (float)mx_decode(encoding, code);
        ck_assert(isnan(expected) ? isnan(got) : mx_bits_of(got) == mx_bits_of(expected));
    }
}

LOOP_TEST(elements_decode_and_encode, MX_COUNT(mx_formats)) {
    mxjit_safetensors *file = open_vectors("elements");
    const mx_format *format = mx_format_of(mx_formats[_i]);
    assert_decodes(file, format->element);
    assert_decodes(file, format->scale);
    mxjit_tensor x = find(file, format->element->name, ".x");
    mx_codec codec = mx_codec_of(format->element);
    uint8_t codes[MOST] = {0};
    for (int i = 0; i < x.shape[0]; i++)
        codes[i] = mx_encode(codec, ((const float *)x.data)[i], codec.largest);
    assert_bytes(codes, find(file, format->element->name, ".code"));
    mxjit_safetensors_close(file);
}

typedef struct {
    uint8_t codes[MOST];
    uint8_t scales[MOST / 16];
} quantized;

static mxjit_quantize_args args_for(mxjit_tensor x, mxjit_type format, quantized *out) {
    ck_assert_int_le(x.shape[0] * x.shape[1], MOST);
    mxjit_quantize_args args = args_for_vector(x, format);
    args.codes = out->codes;
    args.scales = out->scales;
    return args;
}

static void dequantize(const mxjit_quantize_args *args, float values[MOST]) {
    ASSERT_OK(mxjit_host_dequantize(&(mxjit_dequantize_args){
        .size = sizeof(mxjit_dequantize_args),
        .format = args->format,
        .rows = args->rows,
        .columns = args->columns,
        .codes = args->codes,
        .scales = args->scales,
        .global_scale = args->global_scale,
        .values_type = MXJIT_F32,
        .values = values,
    }));
}

LOOP_TEST(mx_formats_match_torchao, 2 * MX_COUNT(mx_formats)) {
    static const char *const rules[] = {"even", "floor", "ceil", "rceil"};
    mxjit_safetensors *file = open_vectors(_i % 2 ? "mx_f32" : "mx_bf16");
    const mx_format *format = mx_format_of(mx_formats[_i / 2]);
    quantized out;
    mxjit_quantize_args args = args_for(find(file, "", "x"), format->type, &out);
    for (int rule = 0; rule < MX_COUNT(rules); rule++) {
        const char *prefix = test_format("torchao.%s.%s", format->element->name, rules[rule]);
        args.scale_rule = rule;
        ASSERT_OK(mxjit_host_quantize(&args));
        assert_bytes(out.scales, find(file, prefix, ".scale"));

        bool unpacked = mx_format_bits(format) == 6; /* as torchao keeps them */
        uint8_t codes[MOST];
        mx_unpack_codes(codes, out.codes, mx_format_bits(format), (int)(args.rows * args.columns));
        assert_bytes(unpacked ? codes : out.codes, find(file, prefix, ".q"));
        if (rule == MXJIT_SCALE_FLOOR) {
            float values[MOST];
            dequantize(&args, values);
            assert_bytes((const uint8_t *)values, find(file, prefix, ".dq"));
        }
    }
    mxjit_safetensors_close(file);
}

LOOP_TEST(six_bit_codes_are_packed_as_quark_packs_them, 2) {
    mxjit_safetensors *file = open_vectors("mx_bf16");
    const mx_format *format = mx_format_of(mx_formats[1 + _i]);
    const char *prefix = test_format("quark.%s", format->element->name);
    quantized out;
    mxjit_quantize_args args = args_for(find(file, "", "x"), format->type, &out);
    args.codes = (void *)find(file, prefix, ".q").data;
    args.scales = (void *)find(file, prefix, ".scale").data;
    float values[MOST];
    dequantize(&args, values);
    assert_bytes((const uint8_t *)values, find(file, prefix, ".dq"));
    mxjit_safetensors_close(file);
}

LOOP_TEST(nvfp4_matches_modelopt, 3) {
    const char *prefix = (const char *[]){"rand", "ties", "f32"}[_i];
    mxjit_safetensors *file = open_vectors("nvfp4");
    quantized out;
    float global_scale;
    mxjit_quantize_args args = args_for(find(file, prefix, ".x"), MXJIT_NVFP4, &out);
    args.global_scale = &global_scale;
    ASSERT_OK(mxjit_host_global_scale(&args, &global_scale));
    ASSERT_OK(mxjit_host_quantize(&args));
    assert_bytes((const uint8_t *)&global_scale, find(file, prefix, ".modelopt.weight_scale_2"));
    assert_bytes(out.scales, find(file, prefix, ".modelopt.weight_scale"));
    assert_bytes(out.codes, find(file, prefix, ".modelopt.weight"));

    float values[MOST];
    dequantize(&args, values);
    const float *expected = find(file, prefix, ".modelopt.dq").data;
    for (int i = 0; i < args.rows * args.columns; i++)
        if (!(fabsf(values[i] - expected[i]) <= 0x1p-22F * fabsf(expected[i])))
            ck_abort_msg("element %d is %a, not %a", i, values[i], expected[i]);
    mxjit_safetensors_close(file);
}
