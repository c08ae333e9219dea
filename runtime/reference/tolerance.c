#include "runtime/reference/tolerance.h"

#include <float.h>

static double square(double v) {
    return v * v;
}

/* How far an accumulator gets from zero. */
typedef struct {
    double worst;    /* in any order of the runs: all the positive ones, or all the negative ones */
    double in_order; /* along K: the end of a straight climb that has the same mean square */
} reach;

static reach reach_of(double k, const mx_row_sums *sums, int i) {
    double size = fabs(sums->sum[i]);
    return (reach){(sums->run_magnitudes[i] + size) / 2,
                   fmax(size, sqrt(3 * sums->prefix_squares[i] / ceil(k / MX_RUN)))};
}

/* The contract's bound takes the worst order of the runs. Where the terms within runs cancel, their
 * signs are as good as random, and no kernel's order comes near that one. */
static double f32_error(double k, const mx_row_sums *sums, int i) {
    reach r = reach_of(k, sums, i);
    bool cancels = sums->run_magnitudes[i] < 0.4 * sums->magnitude[i]; /* Gaussian: 0.16 */
    double likely = r.in_order / 2 + sqrt(sums->run_squares[i]) / 4;
    double held = cancels ? fmin(r.worst, likely) : r.worst;
    return 0x1p-24 * k * held;
}

/* FP8 wgmma cuts each product toward zero, 13 bits below the accumulator or the largest of its 32
 * products. The cuts of positive and negative products cancel and leave noise, and those of the
 * products that outnumber the others add up. */
static void add_fp8_cuts(double k, const mx_row_sums *sums, int i, mx_estimate *sum) {
    const double unit = 0x1p-13;
    reach r = reach_of(k, sums, i);
    bool runs_lean = sums->run_sign_squares[i] > 4 * k; /* by chance it is K */
    double far = runs_lean ? fmax(r.in_order, r.worst) : r.in_order;
    /* The mean square of a random walk that is tied down at both ends. */
    double accumulator = sqrt(square(far) / 3 + sums->squares[i] / 6);
    sum->variance = square(unit) * (0.14 * k * square(accumulator) + 11 * sums->squares[i]);

    double beyond_chance = square(square(sums->signs[i]) / (25 * k));
    double surplus = runs_lean ? sqrt(ceil(k / MX_RUN) * sums->run_sign_squares[i])
                               : fabs(sums->signs[i]) * beyond_chance / (1 + beyond_chance);
    double lost = 2 * unit * surplus * accumulator;
    /* What is lost no longer raises the accumulator, so the loss never passes the whole. */
    if (lost > 0)
        sum->error += lost / (1 + lost / sums->magnitude[i]);
}

mx_estimate mx_estimate_sum(const mxjit_problem *problem, const mx_row_sums *sums, int column) {
    double k = (double)problem->k;
    mx_estimate sum = {.value = sums->sum[column],
                       .error = 0x1p-24 * MX_RUN * sums->magnitude[column] + k * 0x1p-125};
    if (problem->flags & MXJIT_PROBLEM_FP8)
        add_fp8_cuts(k, sums, column, &sum);
    else
        sum.error += f32_error(k, sums, column);
    return sum;
}

mx_estimate mx_estimate_scaled(const mxjit_problem *problem, mx_estimate sum, double magnitude,
                               double scale, double bias) {
    mx_estimate result = {.value = scale * sum.value + bias};
    if (!isfinite(result.value))
        return result;
    result.error = fabs(scale) * sum.error + 0x1p-23 * (fabs(scale * sum.value) + fabs(bias)) +
                   (problem->flags & MXJIT_PROBLEM_ACCUMULATE ? 0x3p-126 : 0x1p-149);
    result.variance = square(scale) * sum.variance;

    double limit = FLT_MAX / (1 + 0x1p-24 * (double)(problem->k + MX_RUN)) / fmax(fabs(scale), 1);
    bool upward = (magnitude + sum.value) / 2 > limit;
    bool downward = (magnitude - sum.value) / 2 > limit;
    if (scale == 0) /* which turns either infinity into NaN */
        upward = downward = upward || downward;
    result.may_be_plus_infinity = scale > 0 ? upward : downward;
    result.may_be_minus_infinity = scale > 0 ? downward : upward;
    return result;
}

double mx_half_gap(const mx_encoding *encoding, double magnitude) {
    int least = 1 - encoding->bias;
    int exponent = magnitude > 0 && ilogb(magnitude) > least ? ilogb(magnitude) : least;
    return ldexp(1, exponent - encoding->mantissa_bits - 1);
}
