/* Storing y through shared memory, in whole lines.
 *
 * A warp's accumulators hold only 32 bytes of each row of y, and where K is short such stores take
 * longer than the products. So the warps of a warpgroup put a few rows together in a buffer, and
 * store those 16 bytes to a thread while they fill a second buffer. */
#ifndef MX_TEMPLATES_GEMM_STAGED_STORE_H
#define MX_TEMPLATES_GEMM_STAGED_STORE_H

#include "templates/gemm/epilogue.h"

/* The whole warpgroup calls this, with the terms and accumulators of each warp's strips. What it
 * stores for a strip that needs the exact path is void, and may be overwritten afterwards. */
void staged_store(const context *c, const tile *t, const strip_terms terms[], const variable acc[]);

#endif
