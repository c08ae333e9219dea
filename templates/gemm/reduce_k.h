/* Split-K reduction within a block, over its k-slices, and within a cluster, by st.async into
 * distributed shared memory (DSMEM). The accumulators are added in an order that never changes. */
#ifndef MX_TEMPLATES_GEMM_REDUCE_K_H
#define MX_TEMPLATES_GEMM_REDUCE_K_H

#include "templates/common/context.h"

enum { MX_ACC_VECTOR = 4 };

/* A warp hands its accumulators to another through a slot in memory. They lie there vector by
 * vector, with the lanes' vectors side by side. The lane's place in a slot is what the rest
 * take. */
int slot_bytes(const context *c);
value own_place(const context *c, value slot);
void store_partials(const context *c, value place, const variable acc[]);
void add_partials(const context *c, value place, value counts, const variable acc[]);

value own_k_slice(const context *c);

/* Once in every thread, before the block joins its cluster. */
void reduce_k_prepare(const context *c);

/* Whether this warp goes on with its strips. If so, `acc` now have the others' too. */
value reduce_k(const context *c, const variable acc[]);

#endif
