#include "runtime/reference/arguments.h"

#include "runtime/base/status.h"
#include "runtime/problem/problem.h"

/* Each member of mxjit_check_args that belongs to an operand, and its place in mx_arguments. */
// clang-format off
#define MEMBERS(EACH)                                                                              \
    EACH(m, m) EACH(expert_map_count, expert_map_count)                                            \
    BATCH(EACH, x, X) BATCH(EACH, y, Y) BATCH(EACH, codes, CODES) BATCH(EACH, scales, SCALES)      \
    BATCH(EACH, x_scales, X_SCALES) EACH(x_scales_block_stride, of[MX_IN_X_SCALES].column_stride)  \
    DENSE(EACH, counts, COUNTS) DENSE(EACH, topk_ids, TOPK_IDS)                                    \
    DENSE(EACH, topk_weights, TOPK_WEIGHTS) DENSE(EACH, expert_map, EXPERT_MAP)                    \
    DENSE(EACH, y_scale, Y_SCALE) DENSE(EACH, global_scale, GLOBAL_SCALE) DENSE(EACH, bias, BIAS)  \
    DENSE(EACH, x_global_scale, X_GLOBAL_SCALE) DENSE(EACH, w2_codes, W2_CODES)                    \
    DENSE(EACH, w2_scales, W2_SCALES) DENSE(EACH, w2_global_scale, W2_GLOBAL_SCALE)                \
    DENSE(EACH, w2_bias, W2_BIAS) DENSE(EACH, w2_x_global_scale, W2_X_GLOBAL_SCALE)
#define DENSE(EACH, name, X) EACH(name, of[MX_IN_##X].data)
#define BATCH(EACH, name, X) DENSE(EACH, name, X) EACH(name##_stride, of[MX_IN_##X].stride)        \
    EACH(name##_group_stride, of[MX_IN_##X].group_stride)
#define TO_CHECK_ARGS(member, place) .member = arguments->place,
#define TO_ARGUMENTS(member, place) .place = args->member,
// clang-format on

mxjit_check_args mx_check_args_of(const mx_arguments *arguments) {
    return (mxjit_check_args){.size = sizeof(mxjit_check_args), MEMBERS(TO_CHECK_ARGS)};
}

mxjit_status mx_check_operands(const mxjit_problem *problem, const mxjit_check_args *args,
                               bool writes_y, int64_t inputs[MX_INPUT_COUNT]) {
    mx_arguments arguments = {MEMBERS(TO_ARGUMENTS)};
    mx_regions regions = {0};
    if (!args->y_before != !(problem->flags & MXJIT_PROBLEM_ACCUMULATE))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "y_before must be given exactly if the problem accumulates");
    MX_TRY(mx_take_arguments(problem, MX_ALL_ROLES, &arguments, &regions, inputs));
    const mx_region *y = &regions.of[regions.count - 1];
    if (args->y_before && args->y_before != args->y) {
        mx_region *before = &regions.of[regions.count++];
        *before = *y;
        before->name = "y_before";
        before->address = (uintptr_t)args->y_before;
    }
    return writes_y ? mx_region_check_apart(y, regions.of, regions.count) : MXJIT_OK;
}

static mxjit_status read_operands(const mxjit_problem *given, const mxjit_operand *operands,
                                  mxjit_check_args *args) {
    mxjit_problem problem;
    MX_TRY(mx_product_resolve(given, &problem));
    mx_arguments arguments;
    MX_TRY(mx_read_operands(&problem, MX_ALL_ROLES, 0, operands, &arguments));
    *args = mx_check_args_of(&arguments);
    args->y_before = problem.flags & MXJIT_PROBLEM_ACCUMULATE ? args->y : NULL;
    return MXJIT_OK;
}

mxjit_status mxjit_host_launch(const mxjit_problem *problem, const mxjit_operand *operands) {
    mxjit_check_args args;
    MX_TRY(read_operands(problem, operands, &args));
    return mxjit_host_product(problem, &args, (void *)args.y);
}

mxjit_status mxjit_host_check_operands(const mxjit_problem *problem, const mxjit_operand *operands,
                                       const float *y_before, mxjit_check_report *report) {
    mxjit_check_args args;
    MX_TRY(read_operands(problem, operands, &args));
    args.y_before = y_before;
    return mxjit_host_check(problem, &args, report);
}
