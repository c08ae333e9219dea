/* Number formats as rows of properties. Code reads the properties and never tests a name. */
#ifndef MX_FORMATS_H
#define MX_FORMATS_H

#include <stdbool.h>

#include "mxjit.h"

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

/* The largest code, sign aside, that is finite. */
uint32_t mx_largest_code(const mx_encoding *encoding);

/* floor(log2) of the largest finite value, and of the smallest positive one. */
int mx_largest_exponent(const mx_encoding *encoding);
int mx_smallest_exponent(const mx_encoding *encoding);

#endif
