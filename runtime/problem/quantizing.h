/* What the host's quantizer and the templates' must agree on, to give the same bytes. */
#ifndef MX_RUNTIME_PROBLEM_QUANTIZING_H
#define MX_RUNTIME_PROBLEM_QUANTIZING_H

#include "runtime/problem/formats.h"

enum {
    MX_F32_MANTISSA_BITS = 23,
    MX_F32_BIAS = 127,
    MX_F32_MAGNITUDE = 0x7fffffff,
    MX_F32_INFINITY = 0x7f800000,
    MX_HADAMARD = 16,
};

/* The bits of the f32 that equals the encoding's largest finite value. */
static inline uint32_t mx_largest_as_f32(const mx_encoding *encoding) {
    return (mx_largest_code(encoding) << (MX_F32_MANTISSA_BITS - encoding->mantissa_bits)) +
           ((uint32_t)(MX_F32_BIAS - encoding->bias) << MX_F32_MANTISSA_BITS);
}

/* A scale rule as a number: added to the bits of a block's largest magnitude, it carries into the
 * exponent exactly when the scale doubles. */
static inline uint32_t mx_scale_rule_carry(mxjit_scale_rule rule, const mx_encoding *element) {
    uint32_t one = 1U << MX_F32_MANTISSA_BITS;
    switch (rule) {
    case MXJIT_SCALE_EVEN: return one >> (element->mantissa_bits + 1);
    case MXJIT_SCALE_EVEN_175: return one / 4;
    case MXJIT_SCALE_CEIL: return one - 1;
    case MXJIT_SCALE_RCEIL: return ~mx_largest_as_f32(element) & (one - 1);
    default: return 0;
    }
}

/* Stochastic rounding draws from a counter, so that an element's noise depends on its place alone.
 * With mix the finalizer of MurmurHash3, and `half` 1 for the columnwise results:
 *
 *     key   = mix(mix(mix(seed's low word + STEP) ^ seed's high word) ^ (2 * row + half))
 *     noise = mix(key + column / 2 * STEP), of which an even column takes the low 16 bits
 */
#define MX_NOISE_STEP 0x9E3779B9U
#define MX_MIX_FIRST 0x85EBCA6BU
#define MX_MIX_SECOND 0xC2B2AE35U

/* On the FP8 path, the largest scale of each row of the weights is brought to this exponent. */
static inline int mx_fp8_top_exponent(const mx_encoding *element) {
    int fitting = 8 - mx_largest_exponent(element);
    return fitting < element->bias ? fitting : element->bias;
}

/* A row whose scales are all below 2^this is treated as if one were that large. */
enum { MX_FP8_LEAST_TOP = -100 };

#endif
