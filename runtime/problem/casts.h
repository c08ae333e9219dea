/* Casts, the ops that quantize or dequantize a matrix: their problems.
 *
 * `x` is the type that goes in and `acts` the block-scaled format; a dequantization's `y` is the
 * type that comes out. M counts rows, and there are no weights, no N and no K. */
#ifndef MX_RUNTIME_PROBLEM_CASTS_H
#define MX_RUNTIME_PROBLEM_CASTS_H

#include <stdbool.h>

#include "mxjit_quantize.h"
#include "runtime/problem/activation.h"
#include "runtime/problem/fields.h"

static inline bool mx_is_cast(const mxjit_problem *problem) {
    return problem->op == MXJIT_QUANTIZE || problem->op == MXJIT_DEQUANTIZE;
}

/* Whether a cast makes its matrix as it reads, which only a device does. */
static inline bool mx_has_source(const mxjit_problem *problem) {
    return problem->op == MXJIT_QUANTIZE &&
           (problem->activation || problem->flags & MXJIT_PROBLEM_GATHER);
}

static inline bool mx_is_backward(const mxjit_problem *problem) {
    return problem->flags & MXJIT_PROBLEM_BACKWARD;
}

/* Checks all but the range of M, and fills in the defaults. */
mxjit_status mx_cast_resolve(mxjit_problem *problem);

/* The resolved problem that serves these arguments, which are of our own size. */
mxjit_status mx_quantize_problem(const mxjit_quantize_args *args, mxjit_problem *problem);
mxjit_status mx_dequantize_problem(const mxjit_dequantize_args *args, mxjit_problem *problem);

/* Refuses a seed, signs or columnwise outputs that do not go with the rest. */
mxjit_status mx_quantize_check_extras(const mxjit_quantize_args *args);

#endif
