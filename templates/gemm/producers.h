/* The warps that fill a ring (templates/gemm/ring.h). They follow the consumers in the block: one
 * warp, of which one lane copies weights, and then the x loader's. */
#ifndef MX_TEMPLATES_GEMM_PRODUCERS_H
#define MX_TEMPLATES_GEMM_PRODUCERS_H

#include "templates/gemm/x_loader.h"

/* An x that is packed (templates/quantize/packed_x.h) takes one thread, and TMA, and the steps must
 * divide its chunks evenly. Any other has the loader of x_loader_open. */
x_loader producers_x_loader(const context *c);

/* How many producers arrive at a stage's `full` mbarrier. */
int producer_arrivals(const x_loader *loader);

void produce(const tile_scheduler *scheduler, const x_loader *loader);

#endif
