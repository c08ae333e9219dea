/* The stream-K fixup: adding up a tile whose K was split among several blocks.
 *
 * Each warp leaves its accumulators in the workspace and counts itself in. Whichever comes last
 * adds them up, always in the order of K, so results repeat. Nobody waits for anybody, so a kernel
 * cannot hang when it has only part of the GPU. */
#ifndef MX_TEMPLATES_GEMM_STREAM_K_H
#define MX_TEMPLATES_GEMM_STREAM_K_H

#include "templates/common/tile_scheduler.h"

/* A host value. */
value stream_k_workspace(const tile_scheduler *scheduler);

/* Once in each computing warp, before its first tile and after pdl_wait. */
void stream_k_prepare(const tile_scheduler *scheduler);

/* Whether this warp finishes its part of the tile. If so, `acc` now cover all of K. */
value stream_k_fixup(const tile_scheduler *scheduler, const tile *t, const variable acc[]);

#endif
