/* Problems: their defaults and their limits. */
#ifndef MX_RUNTIME_PROBLEM_H
#define MX_RUNTIME_PROBLEM_H

#include "mxjit.h"

/* Within these, row, column and tile numbers fit in 32 bits. Addresses always take 64. */
#define MX_MAX_M (INT64_C(1) << 24)
#define MX_MAX_N (INT64_C(1) << 22)
#define MX_MAX_K (INT64_C(1) << 22)
#define MX_MAX_OUTPUTS (INT64_C(1) << 37)     /* M * N */
#define MX_MAX_WEIGHT_ROWS (INT64_C(1) << 30) /* of all groups */

extern const char *const mx_global_scale_names[MXJIT_GLOBAL_SCALE_HALF + 1];

/* Checks a caller's problem, and copies it with every default filled in (min_m is at least 1). */
mxjit_status mx_problem_resolve(const mxjit_problem *given, mxjit_problem *problem);

/* Refuses a size that is below 1 or above the limit. */
mxjit_status mx_check_extent(const char *name, int64_t extent, int64_t limit);

/* Refuses an M outside a resolved problem's range. */
mxjit_status mx_problem_check_m(const mxjit_problem *problem, int64_t m);

#endif
