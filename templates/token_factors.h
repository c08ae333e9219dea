/* On the FP8 path each token has a factor (templates/fold_x.c), which its sums must take. */
#ifndef MX_TOKEN_FACTORS_H
#define MX_TOKEN_FACTORS_H

#include "templates/walker.h"

/* `sums` are those of all the warp's strips. Does nothing on other paths. */
void apply_token_factors(const context *c, const tile *t, const variable sums[]);

#endif
