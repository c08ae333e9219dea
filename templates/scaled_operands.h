/* Codes and scales as they are, on their way through a stage to the matrix instruction. */
#ifndef MX_SCALED_OPERANDS_H
#define MX_SCALED_OPERANDS_H

#include "templates/x_loader.h"

/* The tile's packed x, which is one panel (templates/scaled_packing.h). */
value tile_x_panel_address(const context *c, const tile *t, value panel);

/* Brings it in with the copy engine. The steps must divide the chunks evenly. */
x_loader packed_x_loader_open(const context *c);

/* Multiplies the warp's strips by all the tile's tokens, for one chunk of a stage. */
void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable sums[]);

#endif
