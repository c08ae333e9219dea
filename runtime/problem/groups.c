#include "runtime/problem/groups.h"

#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/fields.h"

enum {
    OP_FLAGS = MXJIT_PROBLEM_Y_SCALE | MXJIT_PROBLEM_WEIGHT_ON_INPUT | MXJIT_PROBLEM_ACCUMULATE |
               MXJIT_PROBLEM_PADDED | MXJIT_PROBLEM_GATHER | MXJIT_PROBLEM_BACKWARD
};

static const mx_op_traits ops[] = {
    [MXJIT_GEMM] = {"gemm", 1, 1, .flags = MXJIT_PROBLEM_ACCUMULATE},
    [MXJIT_BMM] = {"bmm", MX_MAX_BATCH, 1, .is_batched = true, .flags = MXJIT_PROBLEM_Y_SCALE},
    [MXJIT_GROUPED] = {"grouped", MX_MAX_EXPERTS, 1, .has_experts = true,
                       .flags = MXJIT_PROBLEM_PADDED},
    [MXJIT_MASKED] = {"masked", MX_MAX_EXPERTS, 1, .has_experts = true, .is_batched = true},
    [MXJIT_MOE] = {"moe", MX_MAX_EXPERTS, 2, .has_experts = true,
                   .flags = MXJIT_PROBLEM_WEIGHT_ON_INPUT},
    [MXJIT_QUANTIZE] = {"quantize", 1, 0, .flags = MXJIT_PROBLEM_GATHER | MXJIT_PROBLEM_BACKWARD},
    [MXJIT_DEQUANTIZE] = {"dequantize", 1, 0},
};

const mx_op_traits *mx_traits_of(mxjit_op op) {
    return (unsigned)op < (unsigned)MX_COUNT(ops) ? &ops[op] : NULL;
}

/* N is what the second product sums over. */
static mxjit_status check_layer(const mxjit_problem *problem) {
    int block = problem->acts ? (int)mx_max(problem->block, problem->acts_block) : problem->block;
    if (problem->n % block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the intermediate size N is %" PRId64
                       ", which is not a multiple of the block of %d elements",
                       problem->n, block);
    return mx_check_extent("top_k", problem->top_k, MX_MAX_TOP_K);
}

static mxjit_status check_segments(const mxjit_problem *problem) {
    if (problem->op != MXJIT_GEMM || problem->bias || problem->activation)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "only a gemm without a bias or an activation takes segments");
    if (problem->k % MXJIT_SEGMENT_STEP != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "K is %" PRId64 ", but with segments it must be a multiple of %d",
                       problem->k, MXJIT_SEGMENT_STEP);
    return mx_check_extent("segments", problem->segments, MX_MAX_EXPERTS);
}

mxjit_status mx_groups_resolve(mxjit_problem *problem) {
    const mx_op_traits *op = mx_traits_of(problem->op);
    if (problem->flags & OP_FLAGS & ~op->flags)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s does not take the flags 0x%x", op->name,
                       problem->flags & OP_FLAGS & ~op->flags);
    if (op->most_groups == 1 && problem->groups == 0)
        problem->groups = 1;
    MX_TRY(mx_check_extent("groups", problem->groups, op->most_groups));
    if ((op->is_batched || op->products > 1) && mx_x_is_codes(problem))
        return MX_FAIL(MXJIT_UNSUPPORTED, "%s takes x as 16-bit floats; set acts to quantize them",
                       op->name);
    MX_TRY(mx_activation_resolve(problem));
    MX_TRY(problem->segments ? check_segments(problem) : MXJIT_OK);
    if (problem->global_scale == MXJIT_GLOBAL_SCALE_HALF && !mx_is_gated(problem))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "a global scale for each half needs a gate");
    MX_TRY(mx_check_extent("the count of all weight rows",
                           problem->groups * mx_weight_rows(problem), MX_MAX_WEIGHT_ROWS));
    if (op->products > 1)
        return check_layer(problem);
    if (problem->top_k)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s does not take top_k", op->name);
    return MXJIT_OK;
}

/* Up to this K a second product is bound by its stores, and folding h would cost more than FP8
 * saves. */
enum { MX_EXACT_W2_K = 512 };

mxjit_problem mx_product_of(const mxjit_problem *problem, int index) {
    mxjit_problem product = *problem;
    if (mx_traits_of(problem->op)->products == 1)
        return product;
    /* Both products work on rows in the workspace, or can be made to. */
    product.flags &= ~(uint32_t)MXJIT_PROBLEM_UNALIGNED;
    /* Rounding twice on the way to a narrow format would turn near ties into ties. */
    mxjit_type between = problem->acts ? MXJIT_F32 : problem->x;
    if (problem->flags & MXJIT_PROBLEM_FP8)
        between = MXJIT_BF16;
    if (index == 0) {
        product.y = between;
        return product;
    }
    product.x = between;
    product.acts_block = problem->acts ? problem->acts_block : 0;
    if (!problem->acts && problem->n <= MX_EXACT_W2_K)
        product.flags &= ~(uint32_t)MXJIT_PROBLEM_FP8;
    product.n = problem->k;
    product.k = problem->n;
    /* An expert's output could pass the range of f16 where its weighted share does not. */
    product.y = problem->y == MXJIT_F16 ? MXJIT_F32 : problem->y;
    mx_activation_clear(&product);
    if (problem->global_scale == MXJIT_GLOBAL_SCALE_HALF)
        product.global_scale = MXJIT_GLOBAL_SCALE_TENSOR;
    return product;
}

int64_t mx_rows_per_m(const mxjit_problem *problem) {
    return mx_traits_of(problem->op)->is_batched ? problem->groups : mx_max(problem->top_k, 1);
}

int64_t mx_global_scale_count(const mxjit_problem *problem) {
    switch (problem->global_scale) {
    case MXJIT_GLOBAL_SCALE_TENSOR: return 1;
    case MXJIT_GLOBAL_SCALE_HALF: return 2;
    case MXJIT_GLOBAL_SCALE_COLUMN: return mx_weight_rows(problem);
    default: return 0;
    }
}
