/* One warp's own pipeline over a tile's K, with no barrier: weights go from global memory straight
 * to registers, and x goes through the warp's own shared memory. Several warps may share a tile, by
 * taking its chunks in turn. */
#ifndef MX_TEMPLATES_GEMM_WARP_PIPELINE_H
#define MX_TEMPLATES_GEMM_WARP_PIPELINE_H

#include "templates/common/tile_scheduler.h"
#include "templates/weights/chunk.h"

typedef struct {
    variable codes[MX_MAX_CODE_WORDS];
    variable scales[MX_MAX_SCALE_WORDS];
} held_chunk;

typedef struct {
    const context *c;
    const tile *t;
    value turn; /* the warp's first chunk */
    int turns;  /* the warps that share the tile */

    strip_address strips[MX_MAX_WARP_STRIPS];
    held_chunk weights[MX_MAX_DIRECT_STAGES][MX_MAX_WARP_STRIPS];
    variable acc[MX_MAX_ACCS]; /* fragment by fragment, numbered as in exact.h */
} warp_pipeline;

/* In this order, once the first four members are set. The first may precede pdl_wait. */
void pipeline_fetch_weights(warp_pipeline *p);
void pipeline_fetch_x(const warp_pipeline *p);
void pipeline_multiply(const warp_pipeline *p);

/* A warp's shared memory, which is free for other uses once its pipeline has multiplied. */
value warp_memory(const context *c, value warp);

#endif
