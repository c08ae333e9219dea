/* The error that the numeric contract (docs/numerics.md) allows in one element of y. */
#include "runtime/reference/tolerance.h"

#include <float.h>
#include <math.h>

#include "runtime/reference/reference.h"

double mx_error_bound(const mx_exact_element *exact) {
    double k = (double)exact->k;
    double scale = fabs(exact->global_scale);
    /* No order of the runs takes a sum beyond all the positive ones, or all the negative ones. */
    double reach = (exact->runs + fabs(exact->sum)) / 2;
    double summing = 0x1p-24 * (k * reach + MX_RUN * exact->magnitude) + k * 0x1p-125;
    if (exact->in_fp8) {
        /* Each instruction cuts its sum short. Its products are cut too, which cancels out as far
         * as their signs do. */
        double lopsided = exact->magnitude > 0 ? fabs(exact->sum) / exact->magnitude : 0;
        summing += 0x1p-13 * ((k / 32 + k * lopsided) * reach + 8 * exact->magnitude);
    }
    double finishing = 0x1p-23 * (scale * fabs(exact->sum) + fabs(exact->bias)) +
                       (exact->accumulates ? 0x3p-126 : 0x1p-149);
    return scale * summing + finishing + exact->slack;
}

/* Whether the terms of one sign could take an f32 past its range, which `got` then reflects. */
static bool explained_by_overflow(const mx_exact_element *exact, float got) {
    double limit = FLT_MAX / (1 + 0x1p-24 * (double)(exact->k + MX_RUN));
    double scale = fmax(fabs(exact->global_scale), 1);
    bool upward = scale * (exact->magnitude + exact->sum) / 2 > limit;
    bool downward = scale * (exact->magnitude - exact->sum) / 2 > limit;
    if (isnan(got))
        return (upward && downward) || ((upward || downward) && exact->global_scale == 0);
    return (got > 0) == (exact->global_scale > 0) ? upward : downward;
}

double mx_half_gap(const mx_encoding *encoding, double magnitude) {
    int least = 1 - encoding->bias;
    int exponent = magnitude > 0 && ilogb(magnitude) > least ? ilogb(magnitude) : least;
    return ldexp(1, exponent - encoding->mantissa_bits - 1);
}

/* From `value` to the interval of the numbers that round to `got`. */
static double distance(const mx_encoding *encoding, double value, float got) {
    /* Infinity rounds as if it were the next power of two, with nothing above it. */
    double center = isinf(got) ? ldexp(1, mx_largest_exponent(encoding) + 1) : fabsf(got);
    double beyond = (signbit(got) ? -value : value) - center;
    if (beyond < 0)
        return fmax(-beyond - mx_half_gap(encoding, center * (1 - DBL_EPSILON)), 0);
    return isinf(got) ? 0 : fmax(beyond - mx_half_gap(encoding, center), 0);
}

double mx_share_of_bound(const mx_exact_element *exact, const mx_float_type *type, float got) {
    double value = mx_exact_value(exact);
    if (isnan(value))
        return isnan(got) ? 0 : INFINITY;
    if (isinf(value))
        return got == value ? 0 : INFINITY;
    if (!isfinite(got) && explained_by_overflow(exact, got))
        return 0;
    return isnan(got) ? INFINITY : distance(type->encoding, value, got) / mx_error_bound(exact);
}
