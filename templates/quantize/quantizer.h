/* Quantizing one block that a thread holds, as the problem's `acts`, `scale_rule`, `rounding` and
 * `quantize_flags` ask. */
#ifndef MX_TEMPLATES_QUANTIZE_QUANTIZER_H
#define MX_TEMPLATES_QUANTIZE_QUANTIZER_H

#include "runtime/problem/quantizing.h"
#include "templates/common/context.h"
#include "templates/quantize/block_scale.h"

typedef struct {
    scale_recipe scaling;
    int block;
    mxjit_rounding rounding;
    bool hadamard;
    bool takes_pairs; /* the values are bf16, and can be rounded two at a time */
    value hadamard_signs;
    value seed; /* mixed down to a word */
} quantizer;

/* Reads the seed, and the global scale with that index, so it must follow pdl_wait. */
quantizer quantizer_open(const context *c, value index);

/* One of the f32 at MX_IN_X_GLOBAL_SCALE, or 1 if that is null. */
value x_global_scale_or_one(const context *c, value index);

/* Gives the block's packed codes. `line` and `block` place it for stochastic rounding: the first is
 * twice its row, plus 1 if it is columnwise. Under a void scale the codes mean nothing. */
block_scale quantize_to_codes(const quantizer *q, value line, value block, value values[],
                              value words[]);

/* Replaces each value with code * scale, as a product takes x. The global scale stays out. */
void quantize_in_place(const quantizer *q, value values[]);

#endif
