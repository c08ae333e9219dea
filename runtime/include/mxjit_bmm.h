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
    uint64_t flags;        /* MXJIT_LAUNCH_* */
    const float *x_scales; /* these three as in mxjit_gemm_args, if x comes as MXJIT_E4M3 */
    int64_t x_scales_stride;
    int64_t x_scales_block_stride;
    int64_t x_scales_batch_stride;
} mxjit_bmm_args;

MXJIT_API mxjit_status mxjit_bmm(const mxjit_plan *plan, const mxjit_bmm_args *args);

/* kv_b_proj is [heads * (nope + v), rank]: for each head its nope rows of keys, and then its v rows
 * of values. The query's plan has N = rank and K = nope; the value's has N = v and K = rank. */
typedef struct mxjit_mla_args {
    size_t size;
    void *stream;
    mxjit_type type;       /* a plain float, or an MX format in its own block */
    const void *kv_b_proj; /* its values, or its codes; rows are aligned as dense ones are */
    int64_t stride;        /* in elements; in bytes, for codes */
    const void *scales;    /* with codes */
    int64_t scales_stride;
    const float *global_scale; /* for plans of NVFP4, whose launches then take it; default: 1 */
    void *query_packed;        /* as in mxjit_repack_args */
    size_t query_packed_bytes;
    void *value_packed;
    size_t value_packed_bytes;
} mxjit_mla_args;

/* Quantizes and repacks both weights, in the plans' format. It is for load time: it plans the
 * kernels of mxjit_quantize.h, allocates, and waits for the stream. */
MXJIT_API mxjit_status mxjit_mla_repack(const mxjit_plan *query_plan, const mxjit_plan *value_plan,
                                        const mxjit_mla_args *args, mxjit_weights *query,
                                        mxjit_weights *value);

#ifdef __cplusplus
}
#endif
#endif
