/* The FP8 path's decoder: from weights that are packed for bf16 to E4M3 operands.
 *
 * It decodes them exactly, with each row's multipliers raised so that the row's largest scale is
 * 2^mx_fp8_top_exponent, and then rounds. A lane holds other k of a bf16 instruction than of an FP8
 * one, so x is stored in the order that suits: see narrow_order. FP4 has a shorter way to the same
 * operands (decoder_narrow_fp4.h). */
#ifndef MX_TEMPLATES_WEIGHTS_DECODER_NARROW_H
#define MX_TEMPLATES_WEIGHTS_DECODER_NARROW_H

#include "templates/weights/chunk.h"

enum { NARROW_ROWS = 2, NARROW_RUN = 16 };

/* The k that comes `position`-th in a run of x. */
static inline int narrow_order(int position) {
    return position / 2 + position % 2 * 8;
}

/* What raises the scales of a lane's rows. */
typedef struct {
    value first[NARROW_ROWS]; /* bf16 has too small a range for one factor */
    value second[NARROW_ROWS];
    value lines_of_zero[NARROW_ROWS]; /* in their place, for FP4 (decoder_narrow_fp4.h) */
} row_raises;

/* For every thread of the block, before a barrier. */
void narrow_prepare(const context *c);

/* These take the stored_context. `factors` are the rows' own, as they are packed. */
row_raises narrow_raises(const context *c, const value factors[]);

/* What then takes the place of a row's factor. */
value narrow_factor(const context *c, value factor);

/* What strip_locate and chunk_load would find in shared memory, as narrow_decode wants it. */
chunk narrow_load(const context *c, value panels, int panel_chunks, value strip, value offset);

/* Gives half of MX_CHUNK_OPERANDS words. */
void narrow_decode(const context *c, const chunk *packed, const row_raises *raises,
                   value operands[]);

#endif
