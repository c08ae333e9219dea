/* The warps that fill a ring (templates/gemm/ring.h). They follow the consumers in the block: one
 * warp, of which one lane copies weights, and then the x loader's. */
#ifndef MX_TEMPLATES_GEMM_PRODUCERS_H
#define MX_TEMPLATES_GEMM_PRODUCERS_H

#include "templates/gemm/x_loader.h"

/* How many of them arrive at a stage's `full` barrier. */
int producer_arrivals(const x_loader *loader);

void produce(const tile_scheduler *scheduler, const x_loader *loader);

#endif
