/* Summing a tile that several blocks share.
 *
 * Each warp leaves its sums in the workspace and counts itself in. Whichever comes last adds them
 * up, always in the order of K, so results repeat. Nobody waits for anybody, so a kernel cannot
 * hang when it has only part of the GPU. */
#ifndef MX_SHARED_TILE_H
#define MX_SHARED_TILE_H

#include "templates/walker.h"

/* A host value. */
value shared_tile_workspace(const walker *walk);

/* Once in each computing warp, before its first tile and after the wait for the predecessor. */
void shared_tile_prepare(const walker *walk);

/* Whether this warp finishes its part of the tile. If so, `sums` now cover all of K. */
value shared_tile_combine(const walker *walk, const tile *t, const variable sums[]);

#endif
