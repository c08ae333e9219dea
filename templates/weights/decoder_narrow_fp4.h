/* The FP8 path's decoder for FP4 weights, which takes about 12 instructions for 8 codes.
 *
 * Under one scale a code has only eight magnitudes, so a byte permutation can look up four codes at
 * once. Shared memory has a line of eight E4M3 bytes for each scale, by its distance below the
 * row's largest.
 *
 * As the weights are packed, each of a row's four lanes has a few codes under every scale of a
 * chunk. They read their words transposed, so that each has 16 consecutive k under one scale.
 * templates/quantize/fold_x.c transposes x alike. */
#ifndef MX_TEMPLATES_WEIGHTS_DECODER_NARROW_FP4_H
#define MX_TEMPLATES_WEIGHTS_DECODER_NARROW_FP4_H

#include "templates/weights/chunk.h"

/* These take the stored_context. All of the block's threads fill the table, before a barrier. */
void fp4_fill_table(const context *c);

/* Where a scale byte of zero has its line, if `top_byte` is the one that has the first. */
value fp4_line_of_zero(const context *c, value top_byte);

/* Of the scales this loads one word, which has the lane's own. */
chunk fp4_load(const context *c, value panels, int panel_chunks, value strip, value offset);

/* `lines_of_zero` has one for each of the lane's rows. */
void fp4_look_up(const context *c, const chunk *packed, const value lines_of_zero[],
                 value operands[]);

#endif
