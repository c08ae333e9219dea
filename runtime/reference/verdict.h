/* Judging a y against its estimates, by three tests: each element's error, the RMS of each row's
 * errors, and the slope of all of y against the reference. Faults that hide in the noise of any one
 * element show in the last two. */
#ifndef MX_RUNTIME_REFERENCE_VERDICT_H
#define MX_RUNTIME_REFERENCE_VERDICT_H

#include "runtime/reference/batch.h"

/* It starts as zeros. */
typedef struct {
    mxjit_check_report report;
    int64_t rows;
    int64_t samples;   /* the finite elements, over which these four are summed */
    double energy;     /* value^2 */
    double covariance; /* (got - value) * value */
    double systematic; /* the most that systematic errors add to that */
    double variance;   /* and its noise */
} mx_verdict;

/* `got` is the whole row of y that has this slot in the batch. */
void mx_judge_row(mx_verdict *verdict, const mx_batch *batch, int slot, const float *got);

/* Completes the report. MXJIT_WRONG_RESULT says which test failed, and where.
 * MXJIT_UNSUPPORTED if no element had a bound. */
mxjit_status mx_verdict_close(mx_verdict *verdict);

#endif
