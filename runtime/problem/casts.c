#include "runtime/problem/casts.h"

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/fields.h"
#include "runtime/problem/groups.h"
#include "runtime/problem/quantizing.h"

static mxjit_status check_unused_fields(const mxjit_problem *p) {
    bool quantizes = p->op == MXJIT_QUANTIZE;
    if (p->weights || p->block || p->bias || p->global_scale || p->n || p->k || p->groups ||
        p->top_k || p->segments ||
        p->flags & ~(MXJIT_PROBLEM_UNALIGNED | mx_traits_of(p->op)->flags) ||
        (quantizes ? p->y != MXJIT_NONE
                   : p->scale_rule || p->rounding || p->quantize_flags || p->activation ||
                         p->expression[0] || p->gate || p->swiglu_limit != 0))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the problem sets a field that means nothing to %s; "
                       "let mxjit_%s_problem fill it in",
                       mx_traits_of(p->op)->name, mx_traits_of(p->op)->name);
    return MXJIT_OK;
}

/* A thread holds several blocks of an activation's operands. */
static mxjit_status resolve_activation(mxjit_problem *problem) {
    enum { LARGEST_BLOCK = 32 };
    MX_TRY(mx_activation_resolve(problem));
    if (mx_is_backward(problem) && !problem->activation)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "backward needs an activation");
    if (problem->activation && problem->acts_block > LARGEST_BLOCK)
        return MX_FAIL(MXJIT_UNSUPPORTED, "the block is %d, but with an activation at most %d",
                       problem->acts_block, LARGEST_BLOCK);
    return MXJIT_OK;
}

mxjit_status mx_cast_resolve(mxjit_problem *problem) {
    MX_TRY(check_unused_fields(problem));
    bool quantizes = problem->op == MXJIT_QUANTIZE;
    const mx_format *values = mx_format_of(quantizes ? problem->x : problem->y);
    if (!mx_format_is_float(values))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "values_type must be f32, bf16 or f16");
    MX_TRY(mx_resolve_block("format", mx_format_of(quantizes ? problem->acts : problem->x),
                            &problem->acts_block));
    if ((unsigned)problem->rounding >= (unsigned)MX_COUNT(mx_rounding_names))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "rounding %d is unknown", (int)problem->rounding);
    uint32_t unknown =
        problem->quantize_flags & ~mx_known_flags(offsetof(mxjit_problem, quantize_flags));
    if (unknown)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the quantization has unknown flags 0x%x", unknown);
    MX_TRY(resolve_activation(problem));
    return mx_acts_resolve(problem);
}

mxjit_status mx_quantize_problem(const mxjit_quantize_args *args, mxjit_problem *problem) {
    *problem = (mxjit_problem){.size = sizeof *problem,
                               .op = MXJIT_QUANTIZE,
                               .x = args->values_type,
                               .acts = args->format,
                               .acts_block = args->block,
                               .scale_rule = args->scale_rule,
                               .rounding = args->rounding,
                               .quantize_flags = args->flags};
    return mx_cast_resolve(problem);
}

mxjit_status mx_dequantize_problem(const mxjit_dequantize_args *args, mxjit_problem *problem) {
    *problem = (mxjit_problem){.size = sizeof *problem,
                               .op = MXJIT_DEQUANTIZE,
                               .x = args->format,
                               .y = args->values_type,
                               .acts_block = args->block};
    return mx_cast_resolve(problem);
}

mxjit_status mx_quantize_check_extras(const mxjit_quantize_args *args) {
    if ((args->rounding == MXJIT_ROUND_STOCHASTIC) != (args->seed != NULL))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "seed must be given exactly if the rounding is stochastic");
    if (args->hadamard_signs >> (args->flags & MXJIT_QUANTIZE_HADAMARD ? MX_HADAMARD : 0))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "hadamard_signs has 16 bits, and needs MXJIT_QUANTIZE_HADAMARD");
    if ((args->column_codes || args->column_scales) && !(args->flags & MXJIT_QUANTIZE_COLUMNWISE))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "column_codes and column_scales need MXJIT_QUANTIZE_COLUMNWISE");
    return MXJIT_OK;
}

mxjit_status mxjit_quantize_problem(const mxjit_quantize_args *args, mxjit_problem *problem) {
    mxjit_quantize_args ours;
    mxjit_problem made;
    MX_TRY(MX_SIZED_READ(mxjit_quantize_args, args, &ours));
    MX_TRY(mx_quantize_problem(&ours, &made));
    return MX_SIZED_WRITE(mxjit_problem, problem, &made);
}

mxjit_status mxjit_dequantize_problem(const mxjit_dequantize_args *args, mxjit_problem *problem) {
    mxjit_dequantize_args ours;
    mxjit_problem made;
    MX_TRY(MX_SIZED_READ(mxjit_dequantize_args, args, &ours));
    MX_TRY(mx_dequantize_problem(&ours, &made));
    return MX_SIZED_WRITE(mxjit_problem, problem, &made);
}
