/* Number formats as rows of properties. Code reads the properties and never tests a name. */
#ifndef MX_RUNTIME_PROBLEM_FORMATS_H
#define MX_RUNTIME_PROBLEM_FORMATS_H

#include <stdbool.h>

#include "mxjit.h"

enum { MX_MIN_BLOCK = 16, MX_MAX_BLOCK = 128 };

typedef enum {
    MX_ALL_FINITE,
    MX_TOP_CODE_IS_NAN, /* all ones in exponent and mantissa; there is no infinity */
    MX_IEEE_SPECIALS,   /* the top exponent holds the infinities and NaNs */
} mx_specials;

/* A floating-point encoding: from the top, a sign (if any), the exponent, the mantissa. */
typedef struct {
    const char *name;
    int sign_bits;
    int exponent_bits;
    int mantissa_bits;
    int bias;
    bool subnormals; /* false: exponent 0 is an ordinary one, and there is no zero */
    mx_specials specials;
} mx_encoding;

typedef struct {
    mxjit_type type;
    const char *name;
    const mx_encoding *element;
    const mx_encoding *scale; /* NULL for a plain float */
    int block;                /* elements that share a scale, unless the problem says otherwise */
} mx_format;

/* NULL for an unknown type. */
const mx_format *mx_format_of(mxjit_type type);

static inline int mx_encoding_bits(const mx_encoding *encoding) {
    return encoding->sign_bits + encoding->exponent_bits + encoding->mantissa_bits;
}

static inline int mx_format_bits(const mx_format *format) {
    return mx_encoding_bits(format->element);
}

/* Whether it is f32, bf16 or f16. `format` may be NULL. */
static inline bool mx_format_is_float(const mx_format *format) {
    return format && !format->scale && mx_format_bits(format) >= 16;
}

static inline int mx_block_bytes(const mx_format *format, int block) {
    return block * mx_format_bits(format) / 8;
}

/* The widest access, up to 16 bytes, that suits every block of an aligned row of codes. */
static inline int mx_codes_alignment(const mx_format *format, int block) {
    int bytes = mx_block_bytes(format, block) | 16;
    return bytes & -bytes;
}

/* A scale with a mantissa has too little range by itself, and needs one for the whole tensor. */
static inline bool mx_format_has_global_scale(const mx_format *format) {
    return format && format->scale && format->scale->mantissa_bits > 0;
}

/* The largest code, sign aside, that is finite. */
uint32_t mx_largest_code(const mx_encoding *encoding);

/* floor(log2) of the largest finite value, and of the smallest positive one. */
int mx_largest_exponent(const mx_encoding *encoding);
int mx_smallest_exponent(const mx_encoding *encoding);

/* Checks that the format is block-scaled and the block a legal one; 0 becomes the format's own.
 * `role` is what messages call the format. */
mxjit_status mx_resolve_block(const char *role, const mx_format *format, int32_t *block);

extern const char *const mx_scale_rule_names[MXJIT_SCALE_EVEN_175 + 1];

mxjit_status mx_check_scale_rule(const mx_format *format, mxjit_scale_rule rule);

#endif
