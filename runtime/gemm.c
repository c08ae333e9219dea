/* mxjit_gemm: checks its arguments and turns them into a recipe's inputs. */
#include "runtime/acts.h"
#include "runtime/arguments.h"
#include "runtime/sized.h"
#include "runtime/status.h"

static mxjit_status take_bytes(mx_arguments *taken, mx_input address, mx_input stride,
                               const char *name, mx_matrix matrix) {
    mx_operand *operand = &taken->operands[taken->count++];
    MX_TRY(mx_operand_matrix(name, matrix, operand));
    taken->call.inputs[address] = (intptr_t)matrix.data;
    taken->call.inputs[stride] = operand->stride;
    return MXJIT_OK;
}

static mxjit_status take_x(mx_arguments *taken, const mxjit_gemm_args *args) {
    const mxjit_problem *problem = &taken->plan->problem;
    MX_TRY(mx_take_vector(taken, MX_IN_X_GLOBAL_SCALE, "x_global_scale", args->x_global_scale,
                          mx_has_x_global_scale(problem), MXJIT_F32));
    if (!mx_x_is_codes(problem)) {
        MX_TRY(mx_take_vector(taken, MX_IN_X_SCALES, "x_scales", args->x_scales, 0, MXJIT_NONE));
        return mx_take_x(taken, args->x, args->x_stride, 0);
    }
    mx_matrix codes = {args->x, args->m, problem->k * mxjit_type_bits(problem->x) / 8,
                       args->x_stride, 1};
    mx_matrix scales = {args->x_scales, args->m, problem->k / problem->acts_block,
                        args->x_scales_stride, 1};
    MX_TRY(take_bytes(taken, MX_IN_X, MX_IN_X_STRIDE, "x", codes));
    return take_bytes(taken, MX_IN_X_SCALES, MX_IN_X_SCALES_STRIDE, "x_scales", scales);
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
