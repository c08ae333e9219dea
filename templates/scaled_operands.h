/* Operands for a matrix instruction that takes codes and scales as they are.
 *
 * Nothing is decoded, so x is packed just as the weights are (compiler/packing.h), in the
 * workspace, with a group of tokens for a strip and one strip to a panel. A chunk is one
 * instruction deep. */
#ifndef MX_SCALED_OPERANDS_H
#define MX_SCALED_OPERANDS_H

#include "templates/walker.h"

/* A panel of the tile's x. Past the last token it is that token's panel again. */
value tile_x_panel_address(const context *c, const tile *t, value panel);

/* Multiplies the warp's strips by all the tile's tokens, for one chunk of a stage. */
void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable sums[]);

#endif
