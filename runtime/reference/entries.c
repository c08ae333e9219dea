/* The checker's public entries, for arguments in a struct and for operands by name. */
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/problem.h"
#include "runtime/reference/check.h"

#define DENSE(name, X) [MX_IN_##X] = {a->name}
#define STRIDED(name, X, ...)                                                                      \
    [MX_IN_##X] = {a->name, .stride = a->name##_stride, .group_stride = a->name##_group_stride,    \
                   __VA_ARGS__}

static mx_arguments arguments_of(const mxjit_check_args *a) {
    // clang-format off
    return (mx_arguments){a->m, a->expert_map_count, .of = {
        STRIDED(x, X, ), STRIDED(y, Y, ), STRIDED(codes, CODES, ), STRIDED(scales, SCALES, ),
        STRIDED(x_scales, X_SCALES, .column_stride = a->x_scales_block_stride),
        DENSE(counts, COUNTS), DENSE(topk_ids, TOPK_IDS), DENSE(topk_weights, TOPK_WEIGHTS),
        DENSE(expert_map, EXPERT_MAP), DENSE(y_scale, Y_SCALE), DENSE(global_scale, GLOBAL_SCALE),
        DENSE(bias, BIAS), DENSE(x_global_scale, X_GLOBAL_SCALE), DENSE(w2_codes, W2_CODES),
        DENSE(w2_scales, W2_SCALES), DENSE(w2_global_scale, W2_GLOBAL_SCALE),
        DENSE(w2_bias, W2_BIAS), DENSE(w2_x_global_scale, W2_X_GLOBAL_SCALE),
        DENSE(segment_ends, SEGMENT_ENDS)}};
    // clang-format on
}

mxjit_status mxjit_host_product(const mxjit_problem *problem, const mxjit_check_args *args,
                                void *y) {
    mxjit_check_args a;
    MX_TRY(MX_SIZED_READ(mxjit_check_args, args, &a));
    a.y = y;
    mx_arguments arguments = arguments_of(&a);
    return mx_write_product(problem, &arguments, a.y_before);
}

mxjit_status mxjit_host_check(const mxjit_problem *problem, const mxjit_check_args *args,
                              mxjit_check_report *report) {
    mxjit_check_args a;
    MX_TRY(MX_SIZED_READ(mxjit_check_args, args, &a));
    mx_arguments arguments = arguments_of(&a);
    return mx_check_product(problem, &arguments, a.y_before, a.budget, report);
}

mxjit_status mxjit_host_launch(const mxjit_problem *given, const mxjit_operand *operands) {
    mxjit_problem problem;
    MX_TRY(mx_product_resolve(given, &problem));
    mx_arguments arguments;
    MX_TRY(mx_read_operands(&problem, MX_ALL_ROLES, 0, operands, &arguments));
    bool accumulates = problem.flags & MXJIT_PROBLEM_ACCUMULATE;
    return mx_write_product(given, &arguments, accumulates ? arguments.of[MX_IN_Y].data : NULL);
}

mxjit_status mxjit_host_check_operands(const mxjit_problem *given, const mxjit_operand *operands,
                                       const float *y_before, mxjit_check_report *report) {
    mxjit_problem problem;
    MX_TRY(mx_product_resolve(given, &problem));
    mx_arguments arguments;
    MX_TRY(mx_read_operands(&problem, MX_ALL_ROLES, 0, operands, &arguments));
    return mx_check_product(given, &arguments, y_before, 0, report);
}
