/* mxjit_gemm: checks its arguments and turns them into a recipe's inputs. */
#include <inttypes.h>

#include "runtime/launch.h"
#include "runtime/operand.h"
#include "runtime/problem.h"
#include "runtime/sized.h"
#include "runtime/status.h"

enum { KNOWN_FLAGS = MXJIT_LAUNCH_CONSTANT_WEIGHTS | MXJIT_LAUNCH_NO_OVERLAP };
enum { X_ROW_ALIGNMENT = 16 };

/* The written operands come last: each must keep clear of all before it. */
enum { X, WEIGHTS, GLOBAL_SCALE, BIAS, Y, WORKSPACE, OPERAND_COUNT };

static int bytes_of(mxjit_type type) {
    return mxjit_type_bits(type) / 8;
}

static mxjit_status check_row_alignment(const mx_operand *operand, int alignment) {
    if (((operand->address | (uint64_t)operand->stride) & (uint64_t)(alignment - 1)) == 0)
        return MXJIT_OK;
    return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                   "the rows of %s (at 0x%" PRIx64 ", %" PRId64 " bytes apart) do not all start "
                   "on %d bytes; align them, or plan with MXJIT_PROBLEM_UNALIGNED",
                   operand->name, operand->address, operand->stride, alignment);
}

static mxjit_status read_matrices(const mxjit_problem *problem, const mxjit_gemm_args *args,
                                  mx_operand *operands) {
    mx_matrix x = {args->x, args->m, problem->k, args->x_stride, bytes_of(problem->x)};
    mx_matrix y = {args->y, args->m, problem->n, args->y_stride, bytes_of(problem->y)};
    MX_TRY(mx_operand_matrix("x", x, &operands[X]));
    MX_TRY(mx_operand_matrix("y", y, &operands[Y]));
    if (problem->flags & MXJIT_PROBLEM_UNALIGNED)
        return MXJIT_OK;
    MX_TRY(check_row_alignment(&operands[X], X_ROW_ALIGNMENT));
    return check_row_alignment(&operands[Y], y.element_bytes * (problem->n % 2 == 0 ? 2 : 1));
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
    MX_TRY(read_matrices(&plan->problem, args, operands));
    MX_TRY(read_weights(plan->program, args->weights, &operands[WEIGHTS]));
    MX_TRY(read_vectors(&plan->problem, args, operands));
    mx_call call = {
        .stream = args->stream,
        .may_overlap = !(args->flags & MXJIT_LAUNCH_NO_OVERLAP),
        .inputs[MX_IN_M] = args->m,
        .inputs[MX_IN_X] = (intptr_t)args->x,
        .inputs[MX_IN_X_STRIDE] = operands[X].stride,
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
    MX_TRY(mx_check_given("the plan", plan));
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
