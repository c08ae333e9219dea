/* The error that the numeric contract (docs/numerics.md) allows in one element of y. */
#ifndef MX_RUNTIME_REFERENCE_TOLERANCE_H
#define MX_RUNTIME_REFERENCE_TOLERANCE_H

#include "runtime/host/floats.h"

/* One element in exact arithmetic. The three sums are those of mx_row_sums. */
typedef struct {
    int64_t k;
    bool in_fp8;
    double sum;
    double magnitude;
    double runs;
    double global_scale;
    double bias;
    bool accumulates;
    double before; /* what it then found in y */
    double slack;  /* error that was made elsewhere, and is allowed besides */
} mx_exact_element;

static inline double mx_exact_value(const mx_exact_element *exact) {
    return exact->global_scale * exact->sum + exact->bias + exact->before;
}

/* Before the rounding to y's type. */
double mx_error_bound(const mx_exact_element *exact);

/* Half the gap between the numbers of that encoding in the binade of `magnitude`. */
double mx_half_gap(const mx_encoding *encoding, double magnitude);

/* How far the exact value is from the nearest number that rounds to `got`, as a share of the
 * bound. Never NaN: a special value is either right, 0, or infinitely wrong. */
double mx_share_of_bound(const mx_exact_element *exact, const mx_float_type *type, float got);

#endif
