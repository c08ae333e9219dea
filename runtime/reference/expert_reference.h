/* The fp64 reference of what one group does to some rows: a product, or an expert's two.
 *
 * Each number carries a bound on how far a kernel may be from it. Where a value could round either
 * way on its path from one product to the next, the bound covers both. */
#ifndef MX_RUNTIME_REFERENCE_EXPERT_REFERENCE_H
#define MX_RUNTIME_REFERENCE_EXPERT_REFERENCE_H

#include "mxjit_host.h"
#include "runtime/problem/groups.h"
#include "runtime/reference/reference.h"

/* The other half of a reference's rows holds the doubts about these. */
enum { MX_EXPERT_ROWS = MX_REFERENCE_ROWS / 2 };

typedef struct {
    double value;
    double error;
} mx_bounded;

/* One product's operands, for all the groups. Strides are resolved. */
typedef struct {
    mxjit_problem problem;
    mx_scaled_matrix weights; /* of the first group */
    int64_t codes_group_stride;
    int64_t scales_group_stride;
    const float *global_scale;
    const void *bias;
    const float *x_global_scale;
} mx_host_product;

/* From `rows` rows of K numbers, which are yet to be rounded to the type of x, to rows of N. */
mxjit_status mx_reference_product(const mx_host_product *product, int group, int rows,
                                  const mx_bounded *x, mx_bounded *y);

/* Widens the bound by what rounding to a plain float type can do. */
mx_bounded mx_bounded_round(mx_bounded number, mxjit_type type);

#endif
