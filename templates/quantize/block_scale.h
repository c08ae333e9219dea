/* Choosing a block's scale on the device, as docs/numerics.md describes it. */
#ifndef MX_TEMPLATES_QUANTIZE_BLOCK_SCALE_H
#define MX_TEMPLATES_QUANTIZE_BLOCK_SCALE_H

#include "compiler/ir/ir.h"
#include "runtime/problem/formats.h"

typedef struct {
    const mx_format *format;
    mxjit_scale_rule rule;
    bool plain_zeros;   /* a block of zeros gets the scale 1 */
    bool as_acts;       /* a scale with a mantissa may be zero, and is applied as its reciprocal */
    value global_scale; /* an f32, if the format has one */
} scale_recipe;

typedef struct {
    value code;
    value is_void; /* NaN or zero, so the codes under it are to be zero */
} block_scale;

/* Among f32 values, or each half of pairs; NaN if one of them is. */
value largest_magnitude(int count, const value values[]);

block_scale block_scale_choose(const scale_recipe *recipe, value largest);

/* Takes the block's scale and the global one out of its numbers, all but a power of two, which it
 * returns. An element is to hold |number| times that, which is at most in its top binade. The
 * numbers may lose their signs. */
value block_scale_remove(const scale_recipe *recipe, block_scale scale, int count, value numbers[]);

#endif
