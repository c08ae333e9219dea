/* Launching a product: each op's struct names its arguments, and the operand table checks them. */
#include <inttypes.h>

#include "mxjit_bmm.h"
#include "mxjit_moe.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/launch/launch.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/problem.h"

enum { KNOWN_FLAGS = MXJIT_LAUNCH_CONSTANT_WEIGHTS | MXJIT_LAUNCH_NO_OVERLAP };

static mxjit_status check_product(const mxjit_plan *plan) {
    MX_TRY(mx_check_given("the plan", plan));
    return plan->problem.weights
               ? MXJIT_OK
               : MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan's problem has no weights");
}

static mxjit_status take_weights(const mx_program *program, mxjit_weights weights,
                                 mx_region *region) {
    MX_TRY(
        mx_region_of_buffer("weights.data", weights.data, SIZE_MAX, program->packed_bytes, region));
    if (weights.layout == 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "weights.layout is 0; pass the mxjit_weights that mxjit_repack filled in");
    if (weights.layout != program->layout)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the weights were repacked for another target, format, block, x type, N or "
                       "K, or by another build of mxjit; repack them with this plan");
    return MXJIT_OK;
}

static mxjit_status check_alignment(const mxjit_problem *p, const mx_region *x,
                                    const mx_region *y) {
    int pair_bytes = mxjit_type_bits(p->y) / 8 * (p->n % 2 == 0 ? 2 : 1);
    MX_TRY(mx_region_check_rows(p, x,
                                mx_x_is_codes(p)
                                    ? mx_codes_alignment(mx_format_of(p->x), p->acts_block)
                                    : MX_ROW_ALIGNMENT));
    return mx_region_check_rows(p, y, p->top_k ? MX_ROW_ALIGNMENT : pair_bytes);
}

/* The kernels of older packs would take the halves of such ids for two. */
static mxjit_status check_wide_ids(const mx_program *program, const mx_steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        const mx_recipe *recipe = &program->kernels[steps->kernels[i]].recipe;
        for (const mx_node_rule *node = recipe->nodes; node < recipe->nodes + recipe->node_count;
             node++)
            if (node->op == MX_NODE_INPUT && node->literal == MX_IN_TOPK_IDS_ARE_WIDE)
                return MXJIT_OK;
    }
    return MX_FAIL(MXJIT_UNSUPPORTED, "topk_ids is i64, but this plan's kernels read only i32");
}

mxjit_status mx_launch_product(const mxjit_plan *plan, const mx_arguments *arguments,
                               const mxjit_launch_args *args) {
    if (plan->problem.flags & MXJIT_PROBLEM_UNPACK)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan's problem has unpack, and so no product");
    if (args->flags & ~(uint64_t)KNOWN_FLAGS)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the launch has unknown flags 0x%" PRIx64,
                       args->flags & ~(uint64_t)KNOWN_FLAGS);
    if (arguments->m == 0)
        return MXJIT_OK;
    MX_TRY(mx_problem_check_m(&plan->problem, arguments->m));
    mx_call call = {
        .stream = args->stream,
        .may_overlap = !(args->flags & MXJIT_LAUNCH_NO_OVERLAP),
        .inputs[MX_IN_M] = arguments->m,
        .inputs[MX_IN_PACKED] = (intptr_t)args->weights.data,
        .inputs[MX_IN_WORKSPACE] = (intptr_t)args->workspace,
        .inputs[MX_IN_CONSTANT_WEIGHTS] = (args->flags & MXJIT_LAUNCH_CONSTANT_WEIGHTS) != 0,
    };
    mx_regions regions = {0};
    MX_TRY(mx_take_arguments(&plan->problem, MX_LAUNCH_ROLES, arguments, &regions, call.inputs));
    const mx_region *y = &regions.of[regions.count - 1];
    MX_TRY(check_alignment(&plan->problem, &regions.of[0], y));
    MX_TRY(take_weights(plan->program, args->weights, &regions.of[regions.count++]));

    const mx_steps *steps = mx_steps_for(plan, arguments->m);
    if (arguments->ids_are_wide)
        MX_TRY(check_wide_ids(plan->program, steps));
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, steps, &call, &launches));
    mx_region workspace;
    MX_TRY(mx_region_of_buffer("the workspace", args->workspace, args->workspace_bytes,
                               launches.workspace_bytes, &workspace));
    MX_TRY(mx_region_check_apart(y, regions.of, regions.count));
    MX_TRY(mx_region_check_apart(&workspace, regions.of, regions.count));
    return mx_launches_start(plan, &launches);
}

mxjit_status mxjit_launch(const mxjit_plan *plan, const mxjit_operand *operands,
                          const mxjit_launch_args *given) {
    MX_TRY(check_product(plan));
    mxjit_launch_args args;
    MX_TRY(MX_SIZED_READ(mxjit_launch_args, given, &args));
    mx_arguments arguments;
    MX_TRY(mx_read_operands(&plan->problem, MX_LAUNCH_ROLES, MXJIT_ROLE_MATRIX | MX_WIDE_IDS,
                            operands, &arguments));
    return mx_launch_product(plan, &arguments, &args);
}

/* Every op's struct has these members. */
#define LAUNCH_ARGS(a)                                                                             \
    &(mxjit_launch_args){0, (a).stream, (a).weights, (a).workspace, (a).workspace_bytes, (a).flags}
#define TERMS(a, PRODUCT)                                                                          \
    [MX_IN_##PRODUCT##GLOBAL_SCALE] = {(a).global_scale}, [MX_IN_##PRODUCT##BIAS] = {(a).bias},    \
    [MX_IN_##PRODUCT##X_GLOBAL_SCALE] = {(a).x_global_scale}

mxjit_status mxjit_gemm(const mxjit_plan *plan, const mxjit_gemm_args *given) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_GEMM));
    mxjit_gemm_args a;
    MX_TRY(MX_SIZED_READ(mxjit_gemm_args, given, &a));
    mx_arguments arguments = {
        a.m, .of = {[MX_IN_X] = {a.x, a.x_stride, .layout = a.x_layout},
                    [MX_IN_X_SCALES] = {a.x_scales, a.x_scales_stride, 0, a.x_scales_layout,
                                        a.x_scales_block_stride},
                    [MX_IN_Y] = {a.y, a.y_stride},
                    [MX_IN_SEGMENT_ENDS] = {a.segment_ends},
                    TERMS(a, )}};
    return mx_launch_product(plan, &arguments, LAUNCH_ARGS(a));
}

mxjit_status mxjit_bmm(const mxjit_plan *plan, const mxjit_bmm_args *given) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_BMM));
    mxjit_bmm_args a;
    MX_TRY(MX_SIZED_READ(mxjit_bmm_args, given, &a));
    mx_arguments arguments = {
        a.m, .of = {[MX_IN_X] = {a.x, a.x_stride, a.x_batch_stride},
                    [MX_IN_Y] = {a.y, a.y_stride, a.y_batch_stride},
                    [MX_IN_X_SCALES] = {a.x_scales, a.x_scales_stride, a.x_scales_batch_stride,
                                        .column_stride = a.x_scales_block_stride},
                    [MX_IN_Y_SCALE] = {a.y_scale},
                    TERMS(a, )}};
    return mx_launch_product(plan, &arguments, LAUNCH_ARGS(a));
}

mxjit_status mxjit_grouped(const mxjit_plan *plan, const mxjit_grouped_args *given) {
    MX_TRY(mx_check_given("the plan", plan));
    if (plan->problem.op != MXJIT_MASKED)
        MX_TRY(mx_plan_check_op(plan, MXJIT_GROUPED));
    mxjit_grouped_args a;
    MX_TRY(MX_SIZED_READ(mxjit_grouped_args, given, &a));
    mx_arguments arguments = {
        a.m, .of = {[MX_IN_X] = {a.x, a.x_stride, a.x_group_stride},
                    [MX_IN_Y] = {a.y, a.y_stride, a.y_group_stride},
                    [MX_IN_X_SCALES] = {a.x_scales, a.x_scales_stride, a.x_scales_group_stride,
                                        .column_stride = a.x_scales_block_stride},
                    [MX_IN_COUNTS] = {a.counts},
                    TERMS(a.terms, )}};
    return mx_launch_product(plan, &arguments, LAUNCH_ARGS(a));
}

mxjit_status mxjit_moe(const mxjit_plan *plan, const mxjit_moe_args *given) {
    MX_TRY(mx_plan_check_op(plan, MXJIT_MOE));
    mxjit_moe_args a;
    MX_TRY(MX_SIZED_READ(mxjit_moe_args, given, &a));
    mx_arguments arguments = {a.m, a.expert_map_count,
                              .of = {[MX_IN_X] = {a.x, a.x_stride},
                                     [MX_IN_Y] = {a.y, a.y_stride},
                                     [MX_IN_X_SCALES] = {a.x_scales, a.x_scales_stride,
                                                         .column_stride = a.x_scales_block_stride},
                                     [MX_IN_TOPK_IDS] = {a.topk_ids},
                                     [MX_IN_TOPK_WEIGHTS] = {a.topk_weights},
                                     [MX_IN_EXPERT_MAP] = {a.expert_map},
                                     TERMS(a.w13, ),
                                     TERMS(a.w2, W2_)}};
    return mx_launch_product(plan, &arguments, LAUNCH_ARGS(a));
}

/* ---- The repack ----------------------------------------------------------------------------- */

mxjit_status mx_launch_repack(const mxjit_plan *plan, const mx_arguments *arguments, void *stream,
                              void *packed, size_t packed_bytes, mxjit_weights *weights) {
    MX_TRY(mx_check_given("the place for the weights", weights));
    mx_call call = {stream, .may_overlap = true, .inputs[MX_IN_PACKED] = (intptr_t)packed};
    mx_regions regions = {0};
    MX_TRY(mx_take_arguments(&plan->problem, MXJIT_ROLE_MATRIX, arguments, &regions, call.inputs));
    mx_region written;
    MX_TRY(
        mx_region_of_buffer("packed", packed, packed_bytes, plan->program->packed_bytes, &written));
    MX_TRY(mx_region_check_apart(&written, regions.of, regions.count));
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, &plan->program->repack, &call, &launches));
    MX_TRY(mx_launches_start(plan, &launches));
    *weights = (mxjit_weights){.data = packed, .layout = plan->program->layout};
    return MXJIT_OK;
}

mxjit_status mxjit_repack(const mxjit_plan *plan, const mxjit_repack_args *given,
                          mxjit_weights *weights) {
    MX_TRY(check_product(plan));
    mxjit_repack_args a;
    MX_TRY(MX_SIZED_READ(mxjit_repack_args, given, &a));
    if (plan->problem.top_k && (a.codes_layout || a.scales_layout))
        return MX_FAIL(MXJIT_UNSUPPORTED, "the weights of a MoE layer must be linear");
    mx_arguments arguments = {
        .of = {[MX_IN_CODES] = {a.codes, a.codes_stride, a.codes_group_stride, a.codes_layout},
               [MX_IN_SCALES] = {a.scales, a.scales_stride, a.scales_group_stride, a.scales_layout},
               [MX_IN_W2_CODES] = {a.w2_codes},
               [MX_IN_W2_SCALES] = {a.w2_scales}}};
    return mx_launch_repack(plan, &arguments, a.stream, a.packed, a.packed_bytes, weights);
}

mxjit_status mxjit_repack_operands(const mxjit_plan *plan, const mxjit_operand *operands,
                                   void *stream, void *packed, size_t packed_bytes,
                                   mxjit_weights *weights) {
    MX_TRY(check_product(plan));
    mx_arguments arguments;
    MX_TRY(
        mx_read_operands(&plan->problem, MXJIT_ROLE_MATRIX, MX_LAUNCH_ROLES, operands, &arguments));
    return mx_launch_repack(plan, &arguments, stream, packed, packed_bytes, weights);
}

mxjit_status mxjit_unpack(const mxjit_plan *plan, const mxjit_unpack_args *given) {
    MX_TRY(check_product(plan));
    mxjit_unpack_args a;
    MX_TRY(MX_SIZED_READ(mxjit_unpack_args, given, &a));
    if (!(plan->problem.flags & MXJIT_PROBLEM_UNPACK))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the plan's problem lacks MXJIT_PROBLEM_UNPACK");
    const mx_steps *matrices = &plan->program->buckets[0].steps;
    if (a.matrix < 0 || a.matrix >= matrices->count)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "there is no matrix %" PRId64 ": the problem has %d",
                       a.matrix, matrices->count);
    mxjit_problem product = mx_product_of(&plan->problem, (int)a.matrix);
    int64_t bytes = 2 * product.groups * mx_weight_rows(&product) * product.k;
    mx_region packed, values;
    MX_TRY(take_weights(plan->program, a.weights, &packed));
    MX_TRY(mx_region_of_buffer("values", a.values, a.values_bytes, bytes, &values));
    MX_TRY(mx_region_check_apart(&values, &packed, 1));
    mx_call call = {a.stream, .inputs = {[MX_IN_PACKED] = (intptr_t)a.weights.data,
                                         [MX_IN_Y] = (intptr_t)a.values}};
    mx_steps step = {.count = 1, .kernels = {matrices->kernels[a.matrix]}};
    mx_launches launches;
    MX_TRY(mx_launches_prepare(plan, &step, &call, &launches));
    return mx_launches_start(plan, &launches);
}
