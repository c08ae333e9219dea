/* mxjit_gemm: checks its arguments and turns them into a recipe's inputs. */
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/arguments.h"
#include "runtime/launch/scaled.h"
#include "runtime/problem/acts.h"

static mxjit_status take_codes(mx_arguments *taken, const mxjit_gemm_args *args) {
    const mxjit_problem *problem = &taken->plan->problem;
    mx_scaled x = {mx_format_of(problem->x), problem->acts_block, args->m, problem->k,
                   .parts = {{args->x, args->x_stride, args->x_layout},
                             {args->x_scales, args->x_scales_stride, args->x_scales_layout}}};
    mx_operand *parts = &taken->operands[taken->count];
    taken->count += MX_PARTS;
    MX_TRY(mx_scaled_read(&x, mx_x_inputs, parts, taken->call.inputs));
    return mx_operand_check_rows(problem, &parts[MX_CODES], mx_codes_alignment(x.format, x.block));
}

static mxjit_status take_x(mx_arguments *taken, const mxjit_gemm_args *args) {
    const mxjit_problem *problem = &taken->plan->problem;
    MX_TRY(mx_take_vector(taken, MX_IN_X_GLOBAL_SCALE, "x_global_scale", args->x_global_scale,
                          mx_has_x_global_scale(problem), MXJIT_F32));
    if (mx_x_is_codes(problem))
        return take_codes(taken, args);
    if (args->x_scales || args->x_layout || args->x_scales_layout)
        return MX_FAIL(
            MXJIT_INVALID_ARGUMENT,
            "x_scales and the layouts are for an x that comes as codes, and the plan's is %s",
            mxjit_type_name(problem->x));
    return mx_take_x(taken, args->x, args->x_stride, 0);
}

mxjit_status mxjit_gemm(const mxjit_plan *plan, const mxjit_gemm_args *given) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_GEMM));
    mxjit_gemm_args args;
    MX_TRY(MX_SIZED_READ(mxjit_gemm_args, given, &args));
    mx_arguments taken;
    MX_TRY(mx_arguments_open(plan, args.stream, args.m, args.flags, &taken));
    if (args.m == 0)
        return MXJIT_OK;
    MX_TRY(take_x(&taken, &args));
    MX_TRY(mx_take_weights(&taken, args.weights));
    MX_TRY(mx_take_terms(&taken, args.global_scale, args.bias));
    MX_TRY(mx_take_y(&taken, args.y, args.y_stride, 0));
    return mx_arguments_launch(&taken, args.workspace, args.workspace_bytes);
}
