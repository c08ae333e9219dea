/* The batched product, and the weights that multi-head latent attention (MLA) needs for it.
 *
 * Plan a problem of MXJIT_BMM, with `groups` for the batch, and repack all its matrices at once.
 * mxjit.h has the rules for pointers, streams and workspaces. */
#ifndef MXJIT_BMM_H
#define MXJIT_BMM_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Strides count elements, and either of a pair may be the larger: a token-major [M, B, K] tensor
 * has a stride of B * K and a batch stride of K. A batch stride of 0 means M times the stride. */
typedef struct mxjit_bmm_args {
    size_t size;
    void *stream;
    int64_t m;
    const void *x; /* [B, M, K] */
    int64_t x_stride;
    int64_t x_batch_stride;
    const float *x_global_scale; /* one positive multiplier, exactly if `acts` is NVFP4 */
    mxjit_weights weights;
    const float *global_scale; /* [1] or [N], for every matrix of the batch */
    const void *bias;          /* [N], likewise */
    const float *y_scale;      /* one divisor, exactly with MXJIT_PROBLEM_Y_SCALE */
    void *y;                   /* [B, M, N] */
    int64_t y_stride;
    int64_t y_batch_stride;
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags; /* MXJIT_LAUNCH_* */
} mxjit_bmm_args;

MXJIT_API mxjit_status mxjit_bmm(const mxjit_plan *plan, const mxjit_bmm_args *args);

#ifdef __cplusplus
}
#endif
#endif
