/* The error that the numeric contract (docs/numerics.md) allows in a result. */
#ifndef MX_RUNTIME_REFERENCE_TOLERANCE_H
#define MX_RUNTIME_REFERENCE_TOLERANCE_H

#include "runtime/host/floats.h"
#include "runtime/reference/sums.h"

/* A number in exact arithmetic, and how far a right kernel's may be from it. */
typedef struct {
    double value;
    double error;
    bool may_be_plus_infinity; /* since a partial sum could overflow */
    bool may_be_minus_infinity;
} mx_estimate;

/* global_scale * sum + bias, for one column of the sums. `slack` is error that the sum inherits. */
mx_estimate mx_estimate_sum(const mxjit_problem *problem, const mx_row_sums *sums, int column,
                            double slack, double global_scale, double bias);

/* Half the gap between the numbers of that encoding in the binade of `magnitude`. */
double mx_half_gap(const mx_encoding *encoding, double magnitude);

/* How far the exact value is from the nearest number that rounds to `got`, as a share of the
 * bound. Never NaN: a special value is either right, 0, or infinitely wrong. */
double mx_share_of_bound(const mx_estimate *expected, const mx_encoding *encoding, float got);

#endif
