/* Numbers to codes and back, for any encoding, and the packing of codes into bytes. */
#ifndef MX_RUNTIME_HOST_CODEC_H
#define MX_RUNTIME_HOST_CODEC_H

#include <string.h>

#include "runtime/base/parallel.h"
#include "runtime/problem/quantizing.h"

MX_INLINE uint32_t mx_bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

MX_INLINE float mx_float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `condition ? a : b`, in a form that no compiler turns into a branch. */
MX_INLINE uint32_t mx_choose(bool condition, uint32_t a, uint32_t b) {
    return b ^ ((a ^ b) & -(uint32_t)condition);
}

/* The value of a code, straight from the definition. Slow: make a table of it. */
double mx_decode(const mx_encoding *encoding, uint32_t code);

/* The values of all the codes of a block-scaled format. */
typedef struct {
    double element[256];
    double scale[256];
} mx_code_values;

void mx_tabulate_codes(const mx_format *format, mx_code_values *values);

/* The constants that relate f32 to a narrower encoding with a sign and subnormals. */
typedef struct {
    int sign_shift;
    int dropped_bits;
    uint32_t rebias;       /* the difference of the biases, in f32's exponent field */
    uint32_t least_normal; /* as f32 bits */
    uint32_t largest;      /* the largest finite code */
    float aligner;         /* its last place is worth the encoding's least subnormal */
} mx_codec;

mx_codec mx_codec_of(const mx_encoding *encoding);

/* Rounds to nearest even. A magnitude whose code would pass `limit` gets that code. */
MX_INLINE uint32_t mx_encode(mx_codec codec, float value, uint32_t limit) {
    uint32_t magnitude = mx_bits_of(value) & MX_F32_MAGNITUDE;
    uint32_t half = (1U << (codec.dropped_bits - 1)) - 1 + (magnitude >> codec.dropped_bits & 1);
    uint32_t normal = (magnitude - codec.rebias + half) >> codec.dropped_bits;
    uint32_t subnormal =
        mx_bits_of(mx_float_of(magnitude) + codec.aligner) - mx_bits_of(codec.aligner);
    uint32_t code = mx_choose(magnitude < codec.least_normal, subnormal, normal);
    return mx_choose(code < limit, code, limit) | mx_bits_of(value) >> 31 << codec.sign_shift;
}

/* Codes of 4, 6 or 8 bits form one little-endian stream. `count` is a multiple of 4. */
void mx_pack_codes(uint8_t *restrict bytes, const uint8_t *restrict codes, int bits, int count);
void mx_unpack_codes(uint8_t *restrict codes, const uint8_t *restrict bytes, int bits, int count);

#endif
