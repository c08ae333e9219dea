#include "templates/common/elements.h"

#include <math.h>

#include "runtime/base/arithmetic.h"
#include "runtime/problem/quantizing.h"

#define F32_SIGN 0x80000000U

static value bits_of(value number) {
    return reinterpret(number, IR_I32);
}

static value float_of(value bits) {
    return reinterpret(bits, IR_F32);
}

static int dropped_bits(const mx_encoding *encoding) {
    return MX_F32_MANTISSA_BITS - encoding->mantissa_bits;
}

/* Uniform within half of the encoding's last place at 1, and never quite at the edge. */
static value dither(const mx_encoding *encoding, value noise) {
    float unit = ldexpf(1, -16 - encoding->mantissa_bits);
    return fmadd(convert(noise, IR_F32), ir_float(noise.ir, unit),
                 ir_float(noise.ir, (0.5F - 32768) * unit));
}

/* Taking away a large multiple of `peer`, a number in the binade where the magnitude is to be
 * rounded, leaves a sum whose last place is the encoding's. The magnitude can be its own peer,
 * since the multiple of a tie is an even number of those places. */
static value round_beside(const mx_encoding *encoding, value magnitude, value peer) {
    float multiple = ldexpf(1, dropped_bits(encoding));
    value aligned = fmadd(peer, ir_float(peer.ir, -multiple), magnitude);
    return fmadd(peer, ir_float(peer.ir, multiple), aligned);
}

value element_round(const mx_encoding *encoding, mxjit_rounding rounding, value magnitude,
                    value noise) {
    mx_ir *ir = magnitude.ir;
    magnitude = least(magnitude, float_of(ir_constant(ir, IR_I32, mx_largest_as_f32(encoding))));
    value peer = most(magnitude, ir_float(ir, ldexpf(1.5F, 1 - encoding->bias)));

    /* A tie's last bit is clear, so an odd neighbour of it rounds as wanted, and nothing else
     * changes sides. */
    if (rounding == MXJIT_ROUND_TIES_AWAY) {
        magnitude = float_of(bor(bits_of(magnitude), 1));
    } else if (rounding == MXJIT_ROUND_TIES_TO_ZERO) {
        magnitude = float_of(bor(sub(most(bits_of(magnitude), 1), 1), 1));
    } else if (rounding == MXJIT_ROUND_STOCHASTIC) {
        value binade = float_of(band(bits_of(peer), MX_F32_INFINITY));
        magnitude = fmadd(binade, dither(encoding, noise), magnitude);
        peer = mul(binade, ir_float(ir, 1.5F));
    }
    return round_beside(encoding, magnitude, peer);
}

/* With the bias changed to the encoding's, an f32 has the code's bits, subnormal or not. */
value element_code(const mx_encoding *encoding, value magnitude, value sign) {
    value rebiased =
        mul(magnitude, ir_float(magnitude.ir, ldexpf(1, encoding->bias - MX_F32_BIAS)));
    value at_top = shl(bits_of(rebiased), 8 - encoding->exponent_bits);
    return shr(bor(at_top, band(bits_of(sign), F32_SIGN)), 32 - mx_encoding_bits(encoding));
}

/* One f32, or two bf16 that are the same. */
static value float_like(value number, value f32) {
    return number.type == IR_F32 ? f32 : pair_splat(reinterpret(f32, IR_BF16X2), 1);
}

/* Against the magnitude, the codes of each binade lie on a straight line, and the lowest line is
 * the one that applies. Added to a power of two whose last place is a half, a line is rounded to
 * halves, which the last bits count. */
static value nearest_code(const mx_encoding *encoding, value number, value factor) {
    mx_ir *ir = number.ir;
    float base = number.type == IR_F32 ? 0x1p22F : 0x1p6F;
    value code = {0};
    for (int binade = 0; binade + 1 < 1 << encoding->exponent_bits; binade++) {
        float slope = ldexpf(0.5F, encoding->bias - 1 + encoding->mantissa_bits - binade);
        value start = ir_float(ir, base + ldexpf(0.5F * (float)binade, encoding->mantissa_bits));
        value line = fmadd(absolute(number), float_like(number, mul(factor, ir_float(ir, slope))),
                           float_like(number, start));
        line = number.type == IR_F32 ? bits_of(line) : line;
        code = binade ? least(line, code) : line;
    }
    return sub(bits_of(code), bits_of(float_like(number, ir_float(ir, base))));
}

/* What rounded past the largest code is an 8. */
static value signed_nibbles(value magnitudes, value tops) {
    magnitudes = sub(magnitudes, band(shr(magnitudes, 3), 0x11111111));
    return bor(magnitudes, band(tops, 0x88888888));
}

void elements_round_to_nibbles(const mx_encoding *encoding, int count, const value numbers[],
                               value factor, const value signs[], value words[]) {
    for (int first = 0; first < count; first += 8) {
        value magnitudes = VALUE(0);
        value tops = VALUE(0);
        for (int i = first + 7; i >= first; i--) {
            magnitudes = add(shl(magnitudes, 4), nearest_code(encoding, numbers[i], factor));
            tops = bor(shl(tops, 4), shr(bits_of(signs[i]), 28));
        }
        words[first / 8] = signed_nibbles(magnitudes, tops);
    }
}

void elements_round_pairs_to_nibbles(const mx_encoding *encoding, int count, const value pairs[],
                                     value factor, value words[]) {
    for (int first = 0; first < count; first += 4) {
        value magnitudes = VALUE(0);
        value tops = VALUE(0);
        for (int i = 0; i < 4; i++) {
            magnitudes =
                add(shl(magnitudes, 4), nearest_code(encoding, pairs[first + 3 - i], factor));
            tops = bor(shr(tops, 4), band(bits_of(pairs[first + i]), 0x80008000));
        }
        words[first / 4] = signed_nibbles(magnitudes, tops);
    }
}

value element_value(const mx_encoding *encoding, value code) {
    int magnitude_bits = encoding->exponent_bits + encoding->mantissa_bits;
    value magnitude = band(code, (1 << magnitude_bits) - 1);
    value bits = shl(magnitude, dropped_bits(encoding));
    if (encoding->sign_bits)
        bits = bor(bits, band(shl(code, 31 - magnitude_bits), F32_SIGN));
    uint32_t top_mantissa_bit = 1U << (MX_F32_MANTISSA_BITS - 1);
    if (!encoding->subnormals)
        bits = most(bits, top_mantissa_bit);
    value number = mul(float_of(bits), ir_float(code.ir, ldexpf(1, MX_F32_BIAS - encoding->bias)));
    if (encoding->specials == MX_ALL_FINITE)
        return number;
    uint32_t special =
        MX_F32_INFINITY | (encoding->specials == MX_TOP_CODE_IS_NAN ? top_mantissa_bit : 0);
    return pick(lt(mx_largest_code(encoding), magnitude), float_of(bor(bits, special)), number);
}

/* From a word's last code to its first, so that each step is one funnel shift. */
void elements_pack(int bits, int count, const value codes[], value words[]) {
    for (int first_bit = 0; first_bit < count * bits; first_bit += 32) {
        value word = VALUE(0);
        for (int i = (first_bit + 31) / bits; i >= first_bit / bits; i--) {
            int in_word_before = (int)mx_max(first_bit - i * bits, 0);
            word = bor(shl(word, bits - in_word_before), shr(codes[i], in_word_before));
        }
        words[first_bit / 32] = word;
    }
}

value element_unpack(int bits, const value words[], int index) {
    int word = index * bits / 32;
    int offset = index * bits % 32;
    value code = shr(words[word], offset);
    if (offset + bits > 32)
        code = bor(code, shl(words[word + 1], 32 - offset));
    return band(code, (1 << bits) - 1);
}
