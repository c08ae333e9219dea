/* A problem's activation, in f32. */
#ifndef MX_TEMPLATES_COMMON_ACTIVATION_H
#define MX_TEMPLATES_COMMON_ACTIVATION_H

#include "templates/common/context.h"

/* A column of y from the results of its rows: the gate's and up's, or without a gate just one. */
value activate(const context *c, const value rows[]);

/* Returns the same, and given that result's gradient, replaces the rows with theirs. */
value activate_backward(const context *c, value gradient, value rows[2]);

#endif
