/* Mixtures of experts: the whole layer in one call, or its grouped product by itself.
 *
 * Routing is read on the device, so a captured graph replays with whatever it then finds. No
 * routing, however wrong, makes a kernel touch memory outside its operands. mxjit.h has the rules
 * for pointers, streams and workspaces. E is the problem's `groups`. */
#ifndef MXJIT_MOE_H
#define MXJIT_MOE_H

#include "mxjit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What goes with the experts' weights in one product. R is the rows of one expert's matrix: 2N
 * with a gate. Each is given exactly if the problem has it. This struct never grows. */
typedef struct mxjit_expert_terms {
    const float *global_scale;   /* by the problem's kind: [E], [E, R], or [E, 2] with a gate */
    const void *bias;            /* [E, R], in the order of the rows */
    const float *x_global_scale; /* [E] positive multipliers, if `acts` is NVFP4 */
} mxjit_expert_terms;

/* For MXJIT_MOE, whose K is the hidden size and whose N is the intermediate size:
 *
 *     y[t] = sum over j of topk_weights[t, j] * (act(x[t] . w13[e]^T + b13[e]) . w2[e]^T + b2[e])
 *
 * where e = topk_ids[t, j], or expert_map[that]. An id or an entry out of range adds zero. */
typedef struct mxjit_moe_args {
    size_t size;
    void *stream;
    int64_t m;     /* tokens */
    const void *x; /* [M, K] */
    int64_t x_stride;
    const int32_t *topk_ids;   /* [M, top_k], dense */
    const float *topk_weights; /* likewise; they are used as given */
    const int32_t *expert_map; /* optional: for each id, its expert here or -1 */
    int64_t expert_map_count;
    mxjit_weights weights; /* w13 and w2 */
    mxjit_expert_terms w13;
    mxjit_expert_terms w2;
    void *y; /* [M, K]; its rows are aligned as those of x */
    int64_t y_stride;
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags;        /* MXJIT_LAUNCH_* */
    const float *x_scales; /* these three as in mxjit_gemm_args, if x comes as MXJIT_E4M3 */
    int64_t x_scales_stride;
    int64_t x_scales_block_stride;
} mxjit_moe_args;

MXJIT_API mxjit_status mxjit_moe(const mxjit_plan *plan, const mxjit_moe_args *args);

/* For MXJIT_GROUPED, x is [M, K], and the rows of each group follow those of the one before. For
 * MXJIT_MASKED, x is [E, M, K], and each group's rows open its own matrix. y is laid out likewise.
 * With MXJIT_PROBLEM_PADDED, a group starts at the next multiple of MXJIT_SEGMENT_STEP.
 * A negative count is zero, rows beyond M are dropped, and other rows of y stay as they were. */
typedef struct mxjit_grouped_args {
    size_t size;
    void *stream;
    int64_t m;
    const int32_t *counts; /* [E] rows in each group */
    const void *x;
    int64_t x_stride;
    int64_t x_group_stride; /* only when masked; as a batch stride in mxjit_bmm.h */
    mxjit_weights weights;
    mxjit_expert_terms terms;
    void *y;
    int64_t y_stride;
    int64_t y_group_stride;
    void *workspace;
    size_t workspace_bytes;
    uint64_t flags;       /* MXJIT_LAUNCH_* */
    const void *x_scales; /* these three as in mxjit_gemm_args; a masked x cannot come as codes */
    int64_t x_scales_stride;
    int64_t x_scales_block_stride;
    int64_t x_scales_group_stride; /* only when masked */
} mxjit_grouped_args;

MXJIT_API mxjit_status mxjit_grouped(const mxjit_plan *plan, const mxjit_grouped_args *args);

#ifdef __cplusplus
}
#endif
#endif
