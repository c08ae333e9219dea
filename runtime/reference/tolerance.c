#include "runtime/reference/tolerance.h"

#include <float.h>
#include <math.h>

mx_estimate mx_estimate_sum(const mxjit_problem *problem, const mx_row_sums *sums, int column,
                            double slack, double global_scale, double bias) {
    double k = (double)problem->k;
    double sum = sums->sum[column];
    double magnitude = sums->magnitude[column] + slack;
    /* No order of the runs takes a sum beyond all the positive ones, or all the negative ones. */
    double reach = (sums->runs[column] + fabs(sum)) / 2 + slack;
    double summing = 0x1p-24 * (k * reach + MX_RUN * magnitude) + k * 0x1p-125;
    if (problem->flags & MXJIT_PROBLEM_FP8) {
        /* Each instruction cuts its sum short. Its products are cut too, which cancels out as far
         * as their signs do. */
        double lopsided = magnitude > 0 ? fabs(sum) / magnitude : 0;
        summing += 0x1p-13 * ((k / 32 + k * lopsided) * reach + 8 * magnitude);
    }
    double scale = fabs(global_scale);
    double finishing = 0x1p-23 * (scale * fabs(sum) + fabs(bias)) +
                       (problem->flags & MXJIT_PROBLEM_ACCUMULATE ? 0x3p-126 : 0x1p-149);
    double limit = FLT_MAX / (1 + 0x1p-24 * (k + MX_RUN)) / fmax(scale, 1);
    bool upward = (magnitude + sum) / 2 > limit;
    bool downward = (magnitude - sum) / 2 > limit;
    if (global_scale == 0) /* which turns either infinity into NaN */
        upward = downward = upward || downward;
    double value = global_scale * sum + bias;
    return (mx_estimate){value, isfinite(value) ? scale * (summing + slack) + finishing : 0,
                         global_scale > 0 ? upward : downward,
                         global_scale > 0 ? downward : upward};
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

double mx_share_of_bound(const mx_estimate *expected, const mx_encoding *encoding, float got) {
    double value = expected->value;
    if (isinf(expected->error))
        return 0;
    if (isnan(value))
        return isnan(got) ? 0 : INFINITY;
    if (isinf(value))
        return got == value ? 0 : INFINITY;
    if (isnan(got))
        return expected->may_be_plus_infinity && expected->may_be_minus_infinity ? 0 : INFINITY;
    if (isinf(got) && (got > 0 ? expected->may_be_plus_infinity : expected->may_be_minus_infinity))
        return 0;
    double excess = distance(encoding, value, got);
    return excess > 0 ? excess / expected->error : 0;
}
