/* The exact path, for strips whose scales spread too far for the fast decoder.
 *
 * It applies to the operand as much of each scale as the window allows, and the rest to that
 * block's accumulators, in f32. It is small and slow: everything comes straight from global
 * memory. */
#ifndef MX_TEMPLATES_GEMM_EXACT_H
#define MX_TEMPLATES_GEMM_EXACT_H

#include "templates/common/tile_scheduler.h"

/* The accumulators of one fragment, over all of K or of the tile's segment. */
void exact_fragment(const context *c, const tile *t, value strip, value first_token,
                    value results[]);

/* Computes and stores, over all of K, those of the given fragments whose strips need the exact
 * path. A tile's fragments are numbered by strip, and within a strip by group of tokens. */
void exact_fragments(const context *c, const tile *t, value begin, value end, int step);

#endif
