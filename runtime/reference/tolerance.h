/* How far a right kernel's sums may be from the exact ones. docs/numerics.md derives the terms. */
#ifndef MX_RUNTIME_REFERENCE_TOLERANCE_H
#define MX_RUNTIME_REFERENCE_TOLERANCE_H

#include <math.h>

#include "runtime/host/floats.h"
#include "runtime/reference/sums.h"

/* A number in exact arithmetic. A kernel's differs from it by a systematic part, which may be the
 * same in all elements, and by noise, which cancels between them. */
typedef struct {
    double value;
    double error;    /* bounds the systematic part; if it is infinite, any result is right */
    double variance; /* of the noise, at the most */
    bool may_be_plus_infinity; /* since a partial sum could overflow */
    bool may_be_minus_infinity;
} mx_estimate;

/* The standard deviations of noise that one element may show, and the slope of many. Variances are
 * upper estimates: a real standard deviation is about half of theirs, or less. */
#define MX_DEVIATIONS 8.0
#define MX_SLOPE_DEVIATIONS 2.5

static inline double mx_error_limit(const mx_estimate *estimate) {
    return estimate->error + MX_DEVIATIONS * sqrt(estimate->variance);
}

/* One column of the sums, as tensor cores would add it up. */
mx_estimate mx_estimate_sum(const mxjit_problem *problem, const mx_row_sums *sums, int column);

/* scale * sum + bias, in f32. `magnitude` is that of mx_row_sums. */
mx_estimate mx_estimate_scaled(const mxjit_problem *problem, mx_estimate sum, double magnitude,
                               double scale, double bias);

/* Half the gap between the numbers of that encoding in the binade of `magnitude`. */
double mx_half_gap(const mx_encoding *encoding, double magnitude);

#endif
