/* mxjit_repack: checks its arguments and turns them into a recipe's inputs. */
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/launch.h"
#include "runtime/launch/operand.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/layouts.h"

enum { CODES, SCALES, W2_CODES, W2_SCALES, PACKED, OPERAND_COUNT };

static int64_t code_bytes(const mxjit_problem *problem, int64_t elements) {
    return elements * mxjit_type_bits(problem->weights) / 8;
}

static bool interleaves(mx_batch batch) {
    return batch.stride && batch.stride < batch.matrix.rows * batch.matrix.columns;
}

static mxjit_status read_w2(const mxjit_problem *problem, const mxjit_repack_args *args,
                            mx_operand *operands) {
    int64_t elements = problem->top_k ? problem->groups * problem->k * problem->n : 0;
    MX_TRY(mx_operand_vector("w2_codes", args->w2_codes, code_bytes(problem, elements), 1,
                             &operands[W2_CODES]));
    return mx_operand_vector("w2_scales", args->w2_scales, elements / problem->block, 1,
                             &operands[W2_SCALES]);
}

static mxjit_status read_operands(const mxjit_plan *plan, const mxjit_repack_args *args,
                                  mx_strides strides[]) {
    const mxjit_problem *problem = &plan->problem;
    int64_t rows = mx_weight_rows(problem);
    mx_batch codes = {{args->codes, rows, code_bytes(problem, problem->k), args->codes_stride, 1},
                      problem->groups,
                      args->codes_group_stride};
    mx_batch scales = {{args->scales, rows, problem->k / problem->block, args->scales_stride, 1},
                       problem->groups,
                       args->scales_group_stride};
    if (problem->top_k && (args->codes_layout || args->scales_layout))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the weights of a MoE layer must be linear");
    MX_TRY(mx_layout_pad("codes", args->codes_layout, true, args->codes_stride, &codes.matrix.rows,
                         &codes.matrix.columns));
    MX_TRY(mx_layout_pad("scales", args->scales_layout, false, args->scales_stride,
                         &scales.matrix.rows, &scales.matrix.columns));
    if ((args->codes_layout && interleaves(codes)) || (args->scales_layout && interleaves(scales)))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "matrices in a tiled layout must not interleave");
    mx_operand operands[OPERAND_COUNT];
    MX_TRY(mx_operand_batch("codes", codes, &operands[CODES], &strides[CODES]));
    MX_TRY(mx_operand_batch("scales", scales, &operands[SCALES], &strides[SCALES]));
    MX_TRY(read_w2(problem, args, operands));
    MX_TRY(mx_operand_buffer("packed", args->packed, args->packed_bytes,
                             plan->program->packed_bytes, &operands[PACKED]));
    return mx_operand_check_apart(&operands[PACKED], operands, PACKED);
}

mxjit_status mxjit_repack(const mxjit_plan *plan, const mxjit_repack_args *args,
                          mxjit_weights *weights) {
    MX_TRY(mx_check_given("the plan", plan));
    if (!plan->problem.weights)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan's problem has no weights");
    MX_TRY(mx_check_given("the place for the weights", weights));
    mxjit_repack_args ours;
    MX_TRY(MX_SIZED_READ(mxjit_repack_args, args, &ours));
    mx_strides strides[SCALES + 1];
    MX_TRY(read_operands(plan, &ours, strides));
    mx_call call = {
        .stream = ours.stream,
        .may_overlap = true,
        .inputs[MX_IN_CODES] = (intptr_t)ours.codes,
        .inputs[MX_IN_CODES_STRIDE] = strides[CODES].rows,
        .inputs[MX_IN_CODES_GROUP_STRIDE] = strides[CODES].matrices,
        .inputs[MX_IN_CODES_LAYOUT] = ours.codes_layout,
        .inputs[MX_IN_SCALES_LAYOUT] = ours.scales_layout,
        .inputs[MX_IN_SCALES] = (intptr_t)ours.scales,
        .inputs[MX_IN_SCALES_STRIDE] = strides[SCALES].rows,
        .inputs[MX_IN_SCALES_GROUP_STRIDE] = strides[SCALES].matrices,
        .inputs[MX_IN_W2_CODES] = (intptr_t)ours.w2_codes,
        .inputs[MX_IN_W2_SCALES] = (intptr_t)ours.w2_scales,
        .inputs[MX_IN_PACKED] = (intptr_t)ours.packed,
    };
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, &plan->program->repack, &call, &launches));
    MX_TRY(mx_launches_start(plan, &launches));
    *weights = (mxjit_weights){.data = ours.packed, .layout = plan->program->layout};
    return MXJIT_OK;
}
