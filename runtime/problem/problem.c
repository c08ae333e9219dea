#include "runtime/problem/problem.h"

#include <inttypes.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/sized.h"
#include "runtime/base/status.h"
#include "runtime/problem/acts.h"
#include "runtime/problem/casts.h"
#include "runtime/problem/fields.h"
#include "runtime/problem/formats.h"
#include "runtime/problem/groups.h"

static mxjit_status check_type(const char *role, mxjit_type type, bool scaled) {
    const mx_format *format = mx_format_of(type);
    const char *kind =
        scaled ? "a block-scaled format, such as mxfp4" : "a plain float type of 16 or 32 bits";
    if (!format)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "the type of %s must be %s, but %d names no type at all", role, kind,
                       (int)type);
    if (scaled ? !format->scale : !mx_format_is_float(format))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the type of %s must be %s, not %s", role, kind,
                       format->name);
    return MXJIT_OK;
}

static mxjit_status resolve_types(mxjit_problem *problem) {
    if (problem->x == MXJIT_NONE)
        problem->x = MXJIT_BF16;
    if (problem->y == MXJIT_NONE)
        problem->y = mx_x_has_scales(problem) ? MXJIT_BF16 : problem->x;
    MX_TRY(check_type("the weights", problem->weights, true));
    if (!mx_x_is_fp8(problem))
        MX_TRY(check_type("x", problem->x, mx_x_is_codes(problem)));
    MX_TRY(check_type("y", problem->y, false));
    if (problem->bias != MXJIT_NONE)
        MX_TRY(check_type("the bias", problem->bias, false));
    if (!mx_x_has_scales(problem) && mxjit_type_bits(problem->x) != 16)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the type of x must have 16 bits, and %s has %d",
                       mxjit_type_name(problem->x), mxjit_type_bits(problem->x));
    return MXJIT_OK;
}

static mxjit_status resolve_shape(mxjit_problem *problem) {
    MX_TRY(mx_resolve_block("the weights", mx_format_of(problem->weights), &problem->block));
    MX_TRY(mx_check_extent("N", problem->n, MX_MAX_N));
    MX_TRY(mx_check_extent("K", problem->k, MX_MAX_K));
    if (problem->k % problem->block != 0)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "K is %" PRId64 ", which is not a multiple of the block of %d elements",
                       problem->k, problem->block);
    return MXJIT_OK;
}

static mxjit_status resolve_range(mxjit_problem *problem) {
    int64_t widest = 1;
    for (int i = 0; i < mx_traits_of(problem->op)->products; i++) {
        mxjit_problem product = mx_product_of(problem, i);
        widest = mx_max(widest, mx_weight_rows(&product) * mx_max(problem->segments, 1));
    }
    int64_t limit = mx_min(MX_MAX_M, MX_MAX_OUTPUTS / widest) / mx_rows_per_m(problem);
    if (problem->min_m == 0)
        problem->min_m = 1;
    if (problem->max_m == 0)
        problem->max_m = limit;
    MX_TRY(mx_check_extent("min_m", problem->min_m, limit));
    MX_TRY(mx_check_extent("max_m", problem->max_m, limit));
    if (problem->min_m > problem->max_m)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "min_m is %" PRId64 ", above max_m of %" PRId64,
                       problem->min_m, problem->max_m);
    return MXJIT_OK;
}

static mxjit_status resolve_products(mxjit_problem *problem) {
    if (problem->rounding || problem->quantize_flags)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "only quantize takes rounding and quantize_flags");
    MX_TRY(resolve_types(problem));
    if (problem->flags & MXJIT_PROBLEM_ACCUMULATE && problem->y != MXJIT_F32)
        return MX_FAIL(MXJIT_UNSUPPORTED, "only an f32 y can accumulate");
    MX_TRY(resolve_shape(problem));
    MX_TRY(mx_acts_resolve(problem));
    return mx_groups_resolve(problem);
}

mxjit_status mx_problem_resolve(const mxjit_problem *given, mxjit_problem *problem) {
    mxjit_problem copy;
    MX_TRY(MX_SIZED_READ(mxjit_problem, given, &copy));
    if (!mx_traits_of(copy.op))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%d names no op", (int)copy.op);
    uint32_t unknown = copy.flags & ~mx_known_flags(offsetof(mxjit_problem, flags));
    if (unknown)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "the problem has unknown flags 0x%x", unknown);
    if ((unsigned)copy.global_scale >= (unsigned)MX_COUNT(mx_global_scale_names))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%d names no kind of global scale",
                       (int)copy.global_scale);
    MX_TRY(mx_is_cast(&copy) ? mx_cast_resolve(&copy) : resolve_products(&copy));
    MX_TRY(resolve_range(&copy));
    *problem = copy;
    return MXJIT_OK;
}

mxjit_status mx_product_resolve(const mxjit_problem *given, mxjit_problem *problem) {
    MX_TRY(mx_problem_resolve(given, problem));
    if (mx_is_cast(problem))
        return MX_FAIL(MXJIT_INVALID_ARGUMENT, "%s is not a product",
                       mx_traits_of(problem->op)->name);
    return MXJIT_OK;
}

mxjit_status mxjit_problem_resolve(const mxjit_problem *problem, mxjit_problem *resolved) {
    mxjit_problem ours;
    MX_TRY(mx_problem_resolve(problem, &ours));
    return MX_SIZED_WRITE(mxjit_problem, resolved, &ours);
}

mxjit_status mx_problem_check_m(const mxjit_problem *problem, int64_t m) {
    if (m < problem->min_m || m > problem->max_m)
        return MX_FAIL(MXJIT_INVALID_ARGUMENT,
                       "M is %" PRId64 ", outside the problem's range of %" PRId64 " to %" PRId64,
                       m, problem->min_m, problem->max_m);
    return MXJIT_OK;
}
