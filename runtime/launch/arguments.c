#include "runtime/launch/arguments.h"

#include <inttypes.h>

#include "runtime/base/status.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/problem.h"

enum { KNOWN_FLAGS = MXJIT_LAUNCH_CONSTANT_WEIGHTS | MXJIT_LAUNCH_NO_OVERLAP };

static int bytes_of(mxjit_type type) {
    return mxjit_type_bits(type) / 8;
}

mxjit_status mx_arguments_open(const mxjit_plan *plan, void *stream, int64_t m, uint64_t flags,
                               mx_arguments *arguments) {
    if (flags & ~(uint64_t)KNOWN_FLAGS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the launch has unknown flags 0x%" PRIx64,
                       flags & ~(uint64_t)KNOWN_FLAGS);
    arguments->plan = plan;
    arguments->count = 0;
    arguments->call = (mx_call){
        .stream = stream,
        .may_overlap = !(flags & MXJIT_LAUNCH_NO_OVERLAP),
        .inputs[MX_IN_M] = m,
        .inputs[MX_IN_CONSTANT_WEIGHTS] = (flags & MXJIT_LAUNCH_CONSTANT_WEIGHTS) != 0,
    };
    return m == 0 ? MXJIT_OK : mx_problem_check_m(&plan->problem, m);
}

mxjit_status mx_take_vector(mx_arguments *arguments, mx_input input, const char *name,
                            const void *data, int64_t elements, mxjit_type type) {
    arguments->call.inputs[input] = (intptr_t)data;
    return mx_operand_vector(name, data, elements, bytes_of(type),
                             &arguments->operands[arguments->count++]);
}

mxjit_status mx_take_weights(mx_arguments *arguments, mxjit_weights weights) {
    const mx_program *program = arguments->plan->program;
    arguments->call.inputs[MX_IN_PACKED] = (intptr_t)weights.data;
    MX_TRY(mx_operand_buffer("weights.data", weights.data, SIZE_MAX, program->packed_bytes,
                             &arguments->operands[arguments->count++]));
    if (weights.layout == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "weights.layout is 0; pass the mxjit_weights that mxjit_repack filled in");
    if (weights.layout != program->layout)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the weights were repacked for another target, format, block, x type, N or "
                       "K, or by another build of mxjit; repack them with this plan");
    return MXJIT_OK;
}

mxjit_status mx_take_terms(mx_arguments *arguments, const float *global_scale, const void *bias) {
    const mxjit_problem *problem = &arguments->plan->problem;
    MX_TRY(mx_take_vector(arguments, MX_IN_GLOBAL_SCALE, "global_scale", global_scale,
                          mx_global_scale_count(problem), MXJIT_F32));
    return mx_take_vector(arguments, MX_IN_BIAS, "bias", bias, problem->bias ? problem->n : 0,
                          problem->bias);
}

/* `inputs` are for the address, the stride and the group stride. */
static mxjit_status take_rows(mx_arguments *arguments, const char *name, const mx_input inputs[3],
                              mx_batch batch, int alignment) {
    const mxjit_problem *problem = &arguments->plan->problem;
    const mx_op_traits *op = mx_traits_of(problem->op);
    if (batch.stride && !op->is_batched)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s has no group stride in %s", name, op->name);
    batch.count = op->is_batched ? problem->groups : 1;
    batch.matrix.rows = arguments->call.inputs[MX_IN_M];
    mx_strides strides;
    MX_TRY(mx_operand_batch(name, batch, &arguments->operands[arguments->count++], &strides));

    int64_t address = (intptr_t)batch.matrix.data;
    mx_operand rows = {.name = name, .address = (uint64_t)address, .stride = strides.rows};
    MX_TRY(mx_operand_check_rows(problem, &rows, alignment));
    rows.stride = batch.count > 1 ? strides.matrices : 0;
    MX_TRY(mx_operand_check_rows(problem, &rows, alignment));
    arguments->call.inputs[inputs[0]] = address;
    arguments->call.inputs[inputs[1]] = strides.rows;
    arguments->call.inputs[inputs[2]] = strides.matrices;
    return MXJIT_OK;
}

mxjit_status mx_take_x(mx_arguments *arguments, const void *x, int64_t stride,
                       int64_t group_stride) {
    static const mx_input inputs[] = {MX_IN_X, MX_IN_X_STRIDE, MX_IN_X_GROUP_STRIDE};
    const mxjit_problem *problem = &arguments->plan->problem;
    mx_batch batch = {{x, 0, problem->k, stride, bytes_of(problem->x)}, .stride = group_stride};
    return take_rows(arguments, "x", inputs, batch, MX_ROW_ALIGNMENT);
}

mxjit_status mx_take_y(mx_arguments *arguments, void *y, int64_t stride, int64_t group_stride) {
    static const mx_input inputs[] = {MX_IN_Y, MX_IN_Y_STRIDE, MX_IN_Y_GROUP_STRIDE};
    const mxjit_problem *problem = &arguments->plan->problem;
    mx_batch batch = {{y, 0, mx_y_columns(problem), stride, bytes_of(problem->y)},
                      .stride = group_stride};
    int pair_bytes = bytes_of(problem->y) * (problem->n % 2 == 0 ? 2 : 1);
    return take_rows(arguments, "y", inputs, batch, problem->top_k ? MX_ROW_ALIGNMENT : pair_bytes);
}

mxjit_status mx_arguments_launch(mx_arguments *arguments, void *workspace, size_t workspace_bytes) {
    const mxjit_plan *plan = arguments->plan;
    mx_call *call = &arguments->call;
    call->inputs[MX_IN_WORKSPACE] = (intptr_t)workspace;
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, mx_steps_for(plan, call->inputs[MX_IN_M]), call, &launches));
    mx_operand scratch;
    MX_TRY(mx_operand_buffer("the workspace", workspace, workspace_bytes, launches.workspace_bytes,
                             &scratch));
    int y = arguments->count - 1;
    MX_TRY(mx_operand_check_apart(&arguments->operands[y], arguments->operands, y));
    MX_TRY(mx_operand_check_apart(&scratch, arguments->operands, arguments->count));
    return mx_launches_start(plan, &launches);
}
