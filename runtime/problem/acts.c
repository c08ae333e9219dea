#include "runtime/problem/acts.h"

#include <inttypes.h>

#include "runtime/base/status.h"

static mxjit_status check_k(const mxjit_problem *problem) {
    if (problem->k % problem->acts_block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "K is %" PRId64 ", which is not a multiple of x's block of %d elements",
                       problem->k, problem->acts_block);
    return MXJIT_OK;
}

static mxjit_status check_fp8_x(const mxjit_problem *problem) {
    if (!(problem->flags & MXJIT_PROBLEM_FP8))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "an x in e4m3 needs the FP8 path; set fp8");
    if (problem->acts || problem->scale_rule)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "an x in e4m3 is quantized already, and takes no acts or scale_rule");
    if (problem->flags & (MXJIT_PROBLEM_WEIGHT_ON_INPUT | MXJIT_PROBLEM_UNALIGNED))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "an x in e4m3 goes with neither weight_on_input nor unaligned rows");
    if (problem->acts_block && problem->acts_block != MX_FP8_BLOCK)
        return MX_FAIL(
            MXJIT_UNSUPPORTED,
            "acts_block is %d, but an x in e4m3 takes %d, or 0 for a scale for each token",
            problem->acts_block, MX_FP8_BLOCK);
    return problem->acts_block ? check_k(problem) : MXJIT_OK;
}

mxjit_status mx_acts_resolve(mxjit_problem *problem) {
    if (mx_x_is_fp8(problem))
        return check_fp8_x(problem);
    if (mx_x_is_codes(problem) && problem->acts == MXJIT_NONE)
        problem->acts = problem->x;
    if (problem->flags & MXJIT_PROBLEM_FP8 && mx_has_x_global_scale(problem))
        return MX_FAIL(MXJIT_UNSUPPORTED,
                       "the FP8 path takes activations in an MX format, not in %s; leave acts out",
                       mxjit_type_name(problem->acts));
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
    return check_k(problem);
}
