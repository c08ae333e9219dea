/* The table of a problem's fields, the names of their choices, and their limits. */
#ifndef MX_RUNTIME_PROBLEM_FIELDS_H
#define MX_RUNTIME_PROBLEM_FIELDS_H

#include <stdbool.h>

#include "mxjit_operands.h"

/* Within these, row, column and tile numbers fit in 32 bits. Addresses always take 64. */
#define MX_MAX_M (INT64_C(1) << 24)
#define MX_MAX_N (INT64_C(1) << 22)
#define MX_MAX_K (INT64_C(1) << 22)
#define MX_MAX_OUTPUTS (INT64_C(1) << 37)     /* M * N */
#define MX_MAX_WEIGHT_ROWS (INT64_C(1) << 30) /* of all groups */

extern const char *const mx_global_scale_names[MXJIT_GLOBAL_SCALE_HALF + 1];
extern const char *const mx_gate_names[MXJIT_GATE_NONE + 1];
extern const char *const mx_rounding_names[MXJIT_ROUND_STOCHASTIC + 1];

/* As mxjit_problem_fields gives them. */
extern const mxjit_field mx_problem_fields[];

/* A double holds every value that resolves. Setting takes one that the field can hold. */
double mx_field_get(const mxjit_field *field, const mxjit_problem *problem);
void mx_field_set(const mxjit_field *field, mxjit_problem *problem, double value);

/* The bits that have a row, in the word of flags at this offset. */
uint32_t mx_known_flags(size_t offset);

/* Refuses a size that is below 1 or above the limit. */
mxjit_status mx_check_extent(const char *name, int64_t extent, int64_t limit);

#endif
