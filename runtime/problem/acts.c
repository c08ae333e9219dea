#include "runtime/problem/acts.h"

#include <inttypes.h>

#include "runtime/base/status.h"

static mxjit_status check_fp8(const mxjit_problem *problem) {
    const mx_format *acts = mx_format_of(problem->acts);
    const mx_format *weights = mx_format_of(problem->weights);
    if (problem->op != MXJIT_GEMM)
        return MX_FAIL(MXJIT_UNSUPPORTED, "only the dense product has an FP8 path");
    if (!acts || mx_format_has_global_scale(acts))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the FP8 path needs activations in an MX format");
    if (mx_format_bits(weights) != 4 || mx_format_has_global_scale(weights))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the FP8 path needs mxfp4 weights, not %s",
                       weights->name);
    return MXJIT_OK;
}

mxjit_status mx_acts_resolve(mxjit_problem *problem) {
    if (mx_x_is_codes(problem) && problem->acts == MXJIT_NONE)
        problem->acts = problem->x;
    if (problem->flags & MXJIT_PROBLEM_FP8)
        MX_TRY(check_fp8(problem));
    if (problem->acts == MXJIT_NONE) {
        if (problem->acts_block || problem->scale_rule)
            return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                           "acts_block and scale_rule are for quantized activations; set acts");
        return MXJIT_OK;
    }
    const mx_format *format = mx_format_of(problem->acts);
    MX_TRY(mx_resolve_block("acts", format, &problem->acts_block));
    MX_TRY(mx_check_scale_rule(format, problem->scale_rule));
    if (mx_x_is_codes(problem) && problem->x != problem->acts)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "x comes as %s, so acts cannot be %s",
                       mxjit_type_name(problem->x), format->name);
    if (problem->k % problem->acts_block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "K is %" PRId64 ", which is not a multiple of x's block of %d elements",
                       problem->k, problem->acts_block);
    return MXJIT_OK;
}
