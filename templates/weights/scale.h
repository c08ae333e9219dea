/* Scale bytes as users store them, taken apart. Only the repack and the exact path see these. */
#ifndef MX_TEMPLATES_WEIGHTS_SCALE_H
#define MX_TEMPLATES_WEIGHTS_SCALE_H

#include "templates/common/context.h"

/* A level is an exponent plus this, so that it is never negative. */
enum { LEVEL_OF_ONE = 512 };

/* The magnitude is 2^(level - LEVEL_OF_ONE) * 1.fraction. Flags that a format lacks are
 * literals. */
typedef struct {
    value level;
    value fraction;
    value is_zero;
    value is_negative;
    value is_nan;
} scale_parts;

scale_parts scale_take_apart(const context *c, value byte);

/* The level nearest to this one that the fast decoder takes. */
value scale_nearest_in_window(const context *c, value level);

/* The same for the exact path, but up to 2^0 at least, so that the rest of any scale is an f32. */
value scale_share_of_decoder(const context *c, value level);

/* The 16 bits of the multiplier that applies a scale whose level is within the window. */
value scale_multiplier(const context *c, value level, value fraction);

/* 2^(level - LEVEL_OF_ONE), which must be a normal f32. */
value power_of_two(value level);

#endif
