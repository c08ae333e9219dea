/* The warps that fill a ring (templates/gemm/ring.h). They follow the consumers in the block: one
 * warp, of which one lane copies weights, and then the x loader's. */
#ifndef MX_TEMPLATES_GEMM_PRODUCERS_H
#define MX_TEMPLATES_GEMM_PRODUCERS_H

#include "templates/gemm/x_loader.h"

/* For an x that is packed (templates/quantize/packed_x.h): one thread, and TMA. The steps must
 * divide the chunks evenly. */
x_loader packed_x_loader_open(const context *c);

/* How many producers arrive at a stage's `full` mbarrier. */
int producer_arrivals(const x_loader *loader);

void produce(const tile_scheduler *scheduler, const x_loader *loader);

#endif
