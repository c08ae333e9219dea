/* Tensor parallelism: which part of a projection a rank holds. */
#ifndef MX_RUNTIME_CHECKPOINT_RANKS_H
#define MX_RUNTIME_CHECKPOINT_RANKS_H

#include "runtime/checkpoint/layer.h"

/* Sets the projection's spans from its shape. */
mxjit_status mx_ranks_split(const mx_layer *layer, mx_projection *projection);

#endif
