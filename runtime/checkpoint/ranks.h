/* Tensor parallelism: which part of a matrix a rank holds. */
#ifndef MX_RUNTIME_CHECKPOINT_RANKS_H
#define MX_RUNTIME_CHECKPOINT_RANKS_H

#include "runtime/checkpoint/checkpoint.h"

typedef struct {
    int64_t first;
    int64_t count;
} mx_span;

typedef struct {
    mx_span rows[MX_MAX_TERMS]; /* a matrix that is stored fused has a run for each member */
    int runs;
    mx_span columns;
    int64_t groups; /* in the rows of a batch of products; otherwise 0 */
} mx_share;

/* Of the linear layer `name`. No share may cut a `block` of columns. */
mxjit_status mx_ranks_share(const mxjit_checkpoint *checkpoint, const char *name, mx_shape shape,
                            int64_t block, mx_share *share);

/* Of the experts' intermediate size. */
mxjit_status mx_ranks_share_experts(const mxjit_checkpoint *checkpoint, int64_t intermediate,
                                    int64_t block, mx_span *share);

#endif
