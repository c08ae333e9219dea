/* Rounding h, the input of a MoE layer's second product.
 *
 * A kernel's h differs slightly from the reference's, so an element near a tie may round the other
 * way. That moves it by a whole step of a narrow format, but is seldom. Bounding all such steps at
 * once would hide real faults, so they count as noise, each with the chance that it has. */
#ifndef MX_RUNTIME_REFERENCE_UNCERTAIN_H
#define MX_RUNTIME_REFERENCE_UNCERTAIN_H

#include "runtime/reference/tolerance.h"

/* The part of h's error that is parallel to h scales a whole row of the product, so it does not
 * cancel between the columns. These are relative. */
typedef struct {
    double error;
    double variance;
} mx_gain;

/* Writes the K rounded values of a row, and after them the K standard deviations of their noise. */
mxjit_status mx_round_h(const mxjit_problem *problem, const float *global_scale,
                        const mx_estimate *h, float *rounded, mx_gain *gain);

/* Adds what a sum inherits from h. `deviations` are the sums of the row of standard deviations. */
void mx_inherit(mx_estimate *sum, const mx_row_sums *deviations, int column, mx_gain gain);

#endif
