/* Codes and scales as they are, on their way through a stage to the matrix instruction. */
#ifndef MX_TEMPLATES_GEMM_SCALED_OPERANDS_H
#define MX_TEMPLATES_GEMM_SCALED_OPERANDS_H

#include "templates/common/tile_scheduler.h"

/* The tile's packed x, which is one panel (templates/quantize/packed_x.h). */
value tile_x_panel_address(const context *c, const tile *t, value panel);

/* Multiplies the warp's strips by all the tile's tokens, for one chunk of a stage. */
void multiply_scaled_chunk(const context *c, value weights, value x, int index,
                           const variable acc[]);

#endif
