/* mxjit_bmm: checks its arguments and turns them into a recipe's inputs. */
#include "mxjit_bmm.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/arguments.h"
#include "runtime/problem/acts.h"

mxjit_status mxjit_bmm(const mxjit_plan *plan, const mxjit_bmm_args *given) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_BMM));
    mxjit_bmm_args args;
    MX_TRY(MX_SIZED_READ(mxjit_bmm_args, given, &args));
    mx_arguments taken;
    MX_TRY(mx_arguments_open(plan, args.stream, args.m, args.flags, &taken));
    if (args.m == 0)
        return MXJIT_OK;
    MX_TRY(mx_take_x(&taken, args.x, args.x_stride, args.x_batch_stride));
    MX_TRY(mx_take_vector(&taken, MX_IN_X_GLOBAL_SCALE, "x_global_scale", args.x_global_scale,
                          mx_has_x_global_scale(&plan->problem), MXJIT_F32));
    MX_TRY(mx_take_weights(&taken, args.weights));
    MX_TRY(mx_take_terms(&taken, args.global_scale, args.bias));
    MX_TRY(mx_take_vector(&taken, MX_IN_Y_SCALE, "y_scale", args.y_scale,
                          (plan->problem.flags & MXJIT_PROBLEM_Y_SCALE) != 0, MXJIT_F32));
    MX_TRY(mx_take_y(&taken, args.y, args.y_stride, args.y_batch_stride));
    return mx_arguments_launch(&taken, args.workspace, args.workspace_bytes);
}
