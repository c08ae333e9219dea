/* The kernel of a loop whose consumer warps multiply what producers (templates/gemm/producers.h)
 * bring, and then store y themselves. */
#ifndef MX_TEMPLATES_GEMM_CONSUMERS_H
#define MX_TEMPLATES_GEMM_CONSUMERS_H

#include "templates/gemm/epilogue.h"
#include "templates/gemm/ring.h"
#include "templates/gemm/x_loader.h"

/* Adds a tile's steps to one warp's accumulators, and releases their stages. */
typedef void tile_multiplier(const x_loader *loader, const ring_cursor *ring, const tile *t,
                             const strip_terms terms[], const variable acc[]);

void emit_consumers_and_producers(const x_loader *loader, tile_multiplier *multiply_tile);

#endif
