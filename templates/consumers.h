/* The kernel of a loop whose consumer warps multiply what producers (templates/producers.h) bring,
 * and then store y themselves. */
#ifndef MX_CONSUMERS_H
#define MX_CONSUMERS_H

#include "templates/ring.h"
#include "templates/x_loader.h"

/* Adds a tile's steps to one warp's sums, and releases their stages. */
typedef void tile_multiplier(const x_loader *loader, const ring_cursor *ring, const tile *t,
                             const variable sums[]);

void emit_consumers_and_producers(const x_loader *loader, tile_multiplier *multiply_tile);

#endif
