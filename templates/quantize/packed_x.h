/* Packing x for an instruction that takes codes and scales as they are.
 *
 * Nothing is decoded, so x is packed just as the weights are (compiler/planning/packing.h), in the
 * workspace, with a group of tokens for a strip and a tile's tokens for a panel. */
#ifndef MX_TEMPLATES_QUANTIZE_PACKED_X_H
#define MX_TEMPLATES_QUANTIZE_PACKED_X_H

#include "templates/common/tile_scheduler.h"

/* The context in which the layout's functions speak of x. */
context context_of_x(const context *c, const mx_packing *x_packing);

/* How many panels packed x has, as a host value; and which of them is the tile's. */
value x_panel_count(const context *c);
value x_panel_index(const context *c, const token_tile *t);

/* A tile's x is one panel, so `panel` is 0. */
value tile_x_panel_address(const context *c, const tile *t, value panel);

/* Stores a block of x at MX_IN_Y, and after a row's last block its padding. What a tile lacks of
 * tile_m tokens is never written: it reaches no sum that is stored. */
void pack_x_block(const context *c, const token_tile *t, value token, value block, value scale,
                  value words[]);

#endif
