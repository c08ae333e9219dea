/* mxjit_gemm: checks its arguments and turns them into a recipe's inputs. */
#include <inttypes.h>

#include "runtime/acts.h"
#include "runtime/launch.h"
#include "runtime/operand.h"
#include "runtime/problem.h"
#include "runtime/sized.h"
#include "runtime/status.h"

enum { KNOWN_FLAGS = MXJIT_LAUNCH_CONSTANT_WEIGHTS | MXJIT_LAUNCH_NO_OVERLAP };
enum { X_ROW_ALIGNMENT = 16 };

/* The written operands come last: each must keep clear of all before it. */
enum { X, X_SCALES, X_GLOBAL_SCALE, WEIGHTS, GLOBAL_SCALE, BIAS, Y, WORKSPACE, OPERAND_COUNT };

static int bytes_of(mxjit_type type) {
    return mxjit_type_bits(type) / 8;
}

static mxjit_status check_row_alignment(const mxjit_problem *problem, const mx_operand *operand,
                                        int alignment) {
    if (problem->flags & MXJIT_PROBLEM_UNALIGNED ||
        ((operand->address | (uint64_t)operand->stride) & (uint64_t)(alignment - 1)) == 0)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                   "the rows of %s (at 0x%" PRIx64 ", %" PRId64 " bytes apart) do not all start "
                   "on %d bytes; align them, or plan with MXJIT_PROBLEM_UNALIGNED",
                   operand->name, operand->address, operand->stride, alignment);
}

static mxjit_status read_x(const mxjit_problem *problem, const mxjit_gemm_args *args,
                           mx_operand *operands) {
    MX_TRY(mx_operand_vector("x_global_scale", args->x_global_scale, mx_has_x_global_scale(problem),
                             sizeof(float), &operands[X_GLOBAL_SCALE]));
    if (mx_x_is_codes(problem)) {
        mx_matrix codes = {args->x, args->m, problem->k * mxjit_type_bits(problem->x) / 8,
                           args->x_stride, 1};
        mx_matrix scales = {args->x_scales, args->m, problem->k / problem->acts_block,
                            args->x_scales_stride, 1};
        MX_TRY(mx_operand_matrix("x", codes, &operands[X]));
        return mx_operand_matrix("x_scales", scales, &operands[X_SCALES]);
    }
    mx_matrix x = {args->x, args->m, problem->k, args->x_stride, bytes_of(problem->x)};
    MX_TRY(mx_operand_vector("x_scales", args->x_scales, 0, 1, &operands[X_SCALES]));
    MX_TRY(mx_operand_matrix("x", x, &operands[X]));
    return check_row_alignment(problem, &operands[X], X_ROW_ALIGNMENT);
}

static mxjit_status read_y(const mxjit_problem *problem, const mxjit_gemm_args *args,
                           mx_operand *operand) {
    mx_matrix y = {args->y, args->m, problem->n, args->y_stride, bytes_of(problem->y)};
    MX_TRY(mx_operand_matrix("y", y, operand));
    return check_row_alignment(problem, operand, y.element_bytes * (problem->n % 2 == 0 ? 2 : 1));
}

static mxjit_status read_weights(const mx_program *program, mxjit_weights weights,
                                 mx_operand *operand) {
    MX_TRY(
        mx_operand_buffer("weights.data", weights.data, SIZE_MAX, program->packed_bytes, operand));
    if (weights.layout == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "weights.layout is 0; pass the mxjit_weights that mxjit_repack filled in");
    if (weights.layout != program->layout)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the weights were repacked for another target, format, block, x type, N or "
                       "K, or by another build of mxjit; repack them with this plan");
    return MXJIT_OK;
}

static mxjit_status read_vectors(const mxjit_problem *problem, const mxjit_gemm_args *args,
                                 mx_operand *operands) {
    const int64_t scale_counts[] = {
        [MXJIT_GLOBAL_SCALE_NONE] = 0,
        [MXJIT_GLOBAL_SCALE_TENSOR] = 1,
        [MXJIT_GLOBAL_SCALE_COLUMN] = problem->n,
    };
    MX_TRY(mx_operand_vector("global_scale", args->global_scale,
                             scale_counts[problem->global_scale], sizeof(float),
                             &operands[GLOBAL_SCALE]));
    return mx_operand_vector("bias", args->bias, problem->bias == MXJIT_NONE ? 0 : problem->n,
                             bytes_of(problem->bias), &operands[BIAS]);
}

static mxjit_status launch(const mxjit_plan *plan, const mxjit_gemm_args *args) {
    mx_operand operands[OPERAND_COUNT];
    MX_TRY(read_x(&plan->problem, args, operands));
    MX_TRY(read_y(&plan->problem, args, &operands[Y]));
    MX_TRY(read_weights(plan->program, args->weights, &operands[WEIGHTS]));
    MX_TRY(read_vectors(&plan->problem, args, operands));
    mx_call call = {
        .stream = args->stream,
        .may_overlap = !(args->flags & MXJIT_LAUNCH_NO_OVERLAP),
        .inputs[MX_IN_M] = args->m,
        .inputs[MX_IN_X] = (intptr_t)args->x,
        .inputs[MX_IN_X_STRIDE] = operands[X].stride,
        .inputs[MX_IN_X_SCALES] = (intptr_t)args->x_scales,
        .inputs[MX_IN_X_SCALES_STRIDE] = operands[X_SCALES].stride,
        .inputs[MX_IN_X_GLOBAL_SCALE] = (intptr_t)args->x_global_scale,
        .inputs[MX_IN_Y] = (intptr_t)args->y,
        .inputs[MX_IN_Y_STRIDE] = operands[Y].stride,
        .inputs[MX_IN_PACKED] = (intptr_t)args->weights.data,
        .inputs[MX_IN_GLOBAL_SCALE] = (intptr_t)args->global_scale,
        .inputs[MX_IN_BIAS] = (intptr_t)args->bias,
        .inputs[MX_IN_WORKSPACE] = (intptr_t)args->workspace,
        .inputs[MX_IN_CONSTANT_WEIGHTS] = (args->flags & MXJIT_LAUNCH_CONSTANT_WEIGHTS) != 0,
    };
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, mx_steps_for(plan, args->m), &call, &launches));
    MX_TRY(mx_operand_buffer("the workspace", args->workspace, args->workspace_bytes,
                             launches.workspace_bytes, &operands[WORKSPACE]));
    MX_TRY(mx_operand_check_apart(&operands[Y], operands, Y));
    MX_TRY(mx_operand_check_apart(&operands[WORKSPACE], operands, WORKSPACE));
    return mx_launches_start(plan, &launches);
}

mxjit_status mxjit_gemm(const mxjit_plan *plan, const mxjit_gemm_args *args) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_GEMM));
    mxjit_gemm_args ours;
    MX_TRY(MX_SIZED_READ(mxjit_gemm_args, args, &ours));
    if (ours.flags & ~(uint64_t)KNOWN_FLAGS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the launch has unknown flags 0x%" PRIx64,
                       ours.flags & ~(uint64_t)KNOWN_FLAGS);
    if (ours.m == 0)
        return MXJIT_OK;
    MX_TRY(mx_problem_check_m(&plan->problem, ours.m));
    return launch(plan, &ours);
}
