/* Adding up a tile whose K was divided among the teams of a block, and the blocks of a cluster.
 * The sums pass through shared memory, in an order that never changes. */
#ifndef MX_UNITE_H
#define MX_UNITE_H

#include "templates/context.h"

value own_team(const context *c);

/* Once in every thread, before the block joins its cluster. */
void unite_prepare(const context *c);

/* Whether this warp goes on with its strips. If so, `sums` now have the others' too. */
value unite_sums(const context *c, const variable sums[]);

#endif
