/* Adding up a tile whose K was divided among the k-slices of a block, and the blocks of a cluster.
 * The accumulators pass through shared memory, in an order that never changes. */
#ifndef MX_TEMPLATES_GEMM_REDUCE_K_H
#define MX_TEMPLATES_GEMM_REDUCE_K_H

#include "templates/common/context.h"

value own_k_slice(const context *c);

/* Once in every thread, before the block joins its cluster. */
void reduce_k_prepare(const context *c);

/* Whether this warp goes on with its strips. If so, `acc` now have the others' too. */
value reduce_k(const context *c, const variable acc[]);

#endif
