/* The epilogue: from a strip's accumulators to y. */
#ifndef MX_TEMPLATES_GEMM_EPILOGUE_H
#define MX_TEMPLATES_GEMM_EPILOGUE_H

#include "templates/common/tile_scheduler.h"

enum { MAX_LANE_ROWS = 8 };

/* What a lane needs to finish its rows of one strip, which are columns of y. */
typedef struct {
    value first_row;
    value factor[MAX_LANE_ROWS];
    value global_scale[MAX_LANE_ROWS];
    value bias[MAX_LANE_ROWS];
    value x_global_scale;
    value y_scale;
    value is_empty; /* the tile's segment */
} strip_terms;

/* `strip` counts from the tile's first. Load early: nothing waits for these until they are used. */
strip_terms epilogue_load(const context *c, const tile *t, value strip);

/* Whether the fast decoder's accumulators for this strip are void. The whole warp agrees. */
value strip_needs_exact(const context *c, const strip_terms *terms);

/* Applies the factors and the bias of one of the lane's rows to its accumulator. */
value epilogue_scale(const context *c, const strip_terms *terms, int row, value sum);

/* The lane's first column of y. */
value epilogue_column(const context *c, const strip_terms *terms);

/* Where a lane's results go, in y or in a buffer in shared memory. */
typedef struct {
    value address; /* of its first column, in the row of its first token */
    value stride;
    value tokens; /* the rows that exist, from that one on */
} destination;

/* Finishes and writes the accumulators of `groups` matrix instructions side by side. `acc` has the
 * instructions' fragments one after another. */
void epilogue_write(const context *c, const strip_terms *terms, const destination *to, int groups,
                    const value acc[]);

/* The same to y itself, where the first instruction is at the tile's `first_token`. */
void epilogue_store(const context *c, const tile *t, const strip_terms *terms, value first_token,
                    int groups, const value acc[]);

#endif
