/* On the FP8 path each token has a factor (templates/quantize/fold_x.c), which its accumulators
 * must take. */
#ifndef MX_TEMPLATES_GEMM_TOKEN_FACTORS_H
#define MX_TEMPLATES_GEMM_TOKEN_FACTORS_H

#include "templates/common/tile_scheduler.h"

/* `acc` are those of all the warp's strips. Does nothing on other paths. */
void apply_token_factors(const context *c, const tile *t, const variable acc[]);

#endif
