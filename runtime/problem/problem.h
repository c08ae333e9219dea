/* Problems: their defaults and their limits. */
#ifndef MX_RUNTIME_PROBLEM_H
#define MX_RUNTIME_PROBLEM_H

#include "runtime/problem/fields.h"

/* Checks a caller's problem, and copies it with every default filled in (min_m is at least 1). */
mxjit_status mx_problem_resolve(const mxjit_problem *given, mxjit_problem *problem);

/* The same, and refuses a cast. */
mxjit_status mx_product_resolve(const mxjit_problem *given, mxjit_problem *problem);

/* Refuses an M outside a resolved problem's range. */
mxjit_status mx_problem_check_m(const mxjit_problem *problem, int64_t m);

#endif
