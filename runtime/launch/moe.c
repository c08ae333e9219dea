/* mxjit_moe and mxjit_grouped: they check their arguments and turn them into a recipe's inputs. */
#include <inttypes.h>

#include "mxjit_moe.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/arguments.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"

/* The members of mxjit_expert_terms, in one place that has them. */
typedef struct {
    int product;
    const char *names[3];
    mx_input inputs[3];
} term_slots;

static const term_slots lone_slots = {0,
                                      {"terms.global_scale", "terms.bias", "terms.x_global_scale"},
                                      {MX_IN_GLOBAL_SCALE, MX_IN_BIAS, MX_IN_X_GLOBAL_SCALE}};
static const term_slots w13_slots = {0,
                                     {"w13.global_scale", "w13.bias", "w13.x_global_scale"},
                                     {MX_IN_GLOBAL_SCALE, MX_IN_BIAS, MX_IN_X_GLOBAL_SCALE}};
static const term_slots w2_slots = {
    1,
    {"w2.global_scale", "w2.bias", "w2.x_global_scale"},
    {MX_IN_W2_GLOBAL_SCALE, MX_IN_W2_BIAS, MX_IN_W2_X_GLOBAL_SCALE}};

static mxjit_status take_terms(mx_arguments *taken, const term_slots *slots,
                               mxjit_expert_terms terms) {
    mxjit_problem product = mx_product_of(&taken->plan->problem, slots->product);
    int64_t experts = product.groups;
    MX_TRY(mx_take_vector(taken, slots->inputs[0], slots->names[0], terms.global_scale,
                          experts * mx_global_scale_count(&product), MXJIT_F32));
    MX_TRY(mx_take_vector(taken, slots->inputs[1], slots->names[1], terms.bias,
                          product.bias ? experts * mx_weight_rows(&product) : 0, product.bias));
    return mx_take_vector(taken, slots->inputs[2], slots->names[2], terms.x_global_scale,
                          mx_has_x_global_scale(&product) ? experts : 0, MXJIT_F32);
}

/* Integers have the size of an f32. */
static mxjit_status take_routing(mx_arguments *taken, const mxjit_moe_args *args) {
    if (args->expert_map_count < 0 || args->expert_map_count > INT32_MAX ||
        !args->expert_map != !args->expert_map_count)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "expert_map_count is %" PRId64 ", but must be the length of expert_map, "
                       "or 0 without one",
                       args->expert_map_count);
    int64_t pairs = args->m * taken->plan->problem.top_k;
    taken->call.inputs[MX_IN_EXPERT_MAP_COUNT] = args->expert_map_count;
    MX_TRY(mx_take_vector(taken, MX_IN_EXPERT_MAP, "expert_map", args->expert_map,
                          args->expert_map_count, MXJIT_F32));
    MX_TRY(mx_take_vector(taken, MX_IN_TOPK_IDS, "topk_ids", args->topk_ids, pairs, MXJIT_F32));
    return mx_take_vector(taken, MX_IN_TOPK_WEIGHTS, "topk_weights", args->topk_weights, pairs,
                          MXJIT_F32);
}

mxjit_status mxjit_moe(const mxjit_plan *plan, const mxjit_moe_args *given) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_MOE));
    mxjit_moe_args args;
    MX_TRY(MX_SIZED_READ(mxjit_moe_args, given, &args));
    mx_arguments taken;
    MX_TRY(mx_arguments_open(plan, args.stream, args.m, args.flags, &taken));
    if (args.m == 0)
        return MXJIT_OK;
    MX_TRY(mx_take_x(&taken, args.x, args.x_stride, 0));
    MX_TRY(take_routing(&taken, &args));
    MX_TRY(mx_take_weights(&taken, args.weights));
    MX_TRY(take_terms(&taken, &w13_slots, args.w13));
    MX_TRY(take_terms(&taken, &w2_slots, args.w2));
    MX_TRY(mx_take_y(&taken, args.y, args.y_stride, 0));
    return mx_arguments_launch(&taken, args.workspace, args.workspace_bytes);
}

mxjit_status mxjit_grouped(const mxjit_plan *plan, const mxjit_grouped_args *given) {
    MX_TRY(mx_check_given("the plan", plan));
    if (plan->problem.op != MXJIT_MASKED)
        MX_TRY(mx_plan_check_op(plan, MXJIT_GROUPED));
    mxjit_grouped_args args;
    MX_TRY(MX_SIZED_READ(mxjit_grouped_args, given, &args));
    mx_arguments taken;
    MX_TRY(mx_arguments_open(plan, args.stream, args.m, args.flags, &taken));
    if (args.m == 0)
        return MXJIT_OK;
    MX_TRY(mx_take_x(&taken, args.x, args.x_stride, args.x_group_stride));
    MX_TRY(mx_take_vector(&taken, MX_IN_COUNTS, "counts", args.counts, plan->problem.groups,
                          MXJIT_F32));
    MX_TRY(mx_take_weights(&taken, args.weights));
    MX_TRY(take_terms(&taken, &lone_slots, args.terms));
    MX_TRY(mx_take_y(&taken, args.y, args.y_stride, args.y_group_stride));
    return mx_arguments_launch(&taken, args.workspace, args.workspace_bytes);
}
