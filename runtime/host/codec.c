/* Numbers to codes and back, for any encoding, and the packing of codes into bytes. */
#include "runtime/host/codec.h"

#include <math.h>

double mx_decode(const mx_encoding *encoding, uint32_t code) {
    int magnitude_bits = encoding->exponent_bits + encoding->mantissa_bits;
    uint32_t magnitude = code & ((1U << magnitude_bits) - 1);
    double sign = encoding->sign_bits && (code >> magnitude_bits & 1) ? -1 : 1;
    uint32_t largest = mx_largest_code(encoding);
    if (magnitude > largest)
        return encoding->specials == MX_IEEE_SPECIALS && magnitude == largest + 1 ? sign * INFINITY
                                                                                  : NAN;
    int exponent = (int)(magnitude >> encoding->mantissa_bits);
    uint32_t one = 1U << encoding->mantissa_bits;
    double fraction = (double)(magnitude % one) / one;
    if (exponent == 0 && encoding->subnormals)
        return sign * ldexp(fraction, 1 - encoding->bias);
    return sign * ldexp(1 + fraction, exponent - encoding->bias);
}

void mx_tabulate_codes(const mx_format *format, mx_code_values *values) {
    for (uint32_t code = 0; code < 256; code++) {
        values->element[code] = mx_decode(format->element, code);
        values->scale[code] = mx_decode(format->scale, code);
    }
}

mx_codec mx_codec_of(const mx_encoding *encoding) {
    uint32_t rebias = (uint32_t)(MX_F32_BIAS - encoding->bias) << MX_F32_MANTISSA_BITS;
    return (mx_codec){
        .sign_shift = encoding->exponent_bits + encoding->mantissa_bits,
        .dropped_bits = MX_F32_MANTISSA_BITS - encoding->mantissa_bits,
        .rebias = rebias,
        .least_normal = rebias + (1U << MX_F32_MANTISSA_BITS),
        .largest = mx_largest_code(encoding),
        .aligner = ldexpf(1, mx_smallest_exponent(encoding) + MX_F32_MANTISSA_BITS),
    };
}

/* Four codes fill bits / 2 whole bytes. */
MX_INLINE void pack(uint8_t *restrict bytes, const uint8_t *restrict codes, int bits, int count) {
    for (int i = 0; i < count; i += 4) {
        uint32_t word = codes[i] | codes[i + 1] << bits | codes[i + 2] << 2 * bits |
                        (uint32_t)codes[i + 3] << 3 * bits;
        memcpy(bytes + i * bits / 8, &word, bits / 2);
    }
}

MX_INLINE void unpack(uint8_t *restrict codes, const uint8_t *restrict bytes, int bits, int count) {
    for (int i = 0; i < count; i += 4) {
        uint32_t word = 0;
        memcpy(&word, bytes + i * bits / 8, bits / 2);
        for (int j = 0; j < 4; j++)
            codes[i + j] = word >> j * bits & ((1U << bits) - 1);
    }
}

/* Each width is spelled out so that its shifts and copies are constants. */
void mx_pack_codes(uint8_t *restrict bytes, const uint8_t *restrict codes, int bits, int count) {
    switch (bits) {
    case 4: pack(bytes, codes, 4, count); break;
    case 6: pack(bytes, codes, 6, count); break;
    default: memcpy(bytes, codes, count);
    }
}

void mx_unpack_codes(uint8_t *restrict codes, const uint8_t *restrict bytes, int bits, int count) {
    switch (bits) {
    case 4: unpack(codes, bytes, 4, count); break;
    case 6: unpack(codes, bytes, 6, count); break;
    default: memcpy(codes, bytes, count);
    }
}
