/* mxjit_repack: checks its arguments and turns them into a recipe's inputs. */
#include "runtime/launch.h"
#include "runtime/operand.h"
#include "runtime/sized.h"
#include "runtime/status.h"

enum { CODES, SCALES, PACKED, OPERAND_COUNT };

static mxjit_status read_operands(const mxjit_plan *plan, const mxjit_repack_args *args,
                                  mx_operand *operands) {
    const mxjit_problem *problem = &plan->problem;
    int64_t code_bytes = problem->k * mxjit_type_bits(problem->weights) / 8;
    int64_t scale_bytes = problem->k / problem->block;
    mx_matrix codes = {args->codes, problem->n, code_bytes, args->codes_stride, 1};
    mx_matrix scales = {args->scales, problem->n, scale_bytes, args->scales_stride, 1};
    MX_TRY(mx_operand_matrix("codes", codes, &operands[CODES]));
    MX_TRY(mx_operand_matrix("scales", scales, &operands[SCALES]));
    MX_TRY(mx_operand_buffer("packed", args->packed, args->packed_bytes,
                             plan->program->packed_bytes, &operands[PACKED]));
    return mx_operand_check_apart(&operands[PACKED], operands, PACKED);
}

mxjit_status mxjit_repack(const mxjit_plan *plan, const mxjit_repack_args *args,
                          mxjit_weights *weights) {
    MX_TRY(mx_check_given("the plan", plan));
    MX_TRY(mx_check_given("the place for the weights", weights));
    mxjit_repack_args ours;
    MX_TRY(MX_SIZED_READ(mxjit_repack_args, args, &ours));
    mx_operand operands[OPERAND_COUNT];
    MX_TRY(read_operands(plan, &ours, operands));
    mx_call call = {
        .stream = ours.stream,
        .may_overlap = true,
        .inputs[MX_IN_CODES] = (intptr_t)ours.codes,
        .inputs[MX_IN_CODES_STRIDE] = operands[CODES].stride,
        .inputs[MX_IN_SCALES] = (intptr_t)ours.scales,
        .inputs[MX_IN_SCALES_STRIDE] = operands[SCALES].stride,
        .inputs[MX_IN_PACKED] = (intptr_t)ours.packed,
    };
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, &plan->program->repack, &call, &launches));
    MX_TRY(mx_launches_start(plan, &launches));
    *weights = (mxjit_weights){.data = ours.packed, .layout = plan->program->layout};
    return MXJIT_OK;
}
