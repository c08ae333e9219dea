/* The fp64 reference of one product with one group's weights, from rows of x to its epilogue. */
#ifndef MX_RUNTIME_REFERENCE_PRODUCT_H
#define MX_RUNTIME_REFERENCE_PRODUCT_H

#include "runtime/program/recipe.h"
#include "runtime/reference/activation.h"
#include "runtime/reference/uncertain.h"

/* One product's operands, for all the groups. */
typedef struct {
    mxjit_problem problem;
    mx_scaled_matrix weights; /* of the first group */
    int64_t codes_group_stride;
    int64_t scales_group_stride;
    const float *global_scale;
    const void *bias;
    mx_float_type bias_type;
    const float *x_global_scale;
    mx_expression activation;
} mx_host_product;

/* `index` is 1 for the second product of a MoE layer. */
mxjit_status mx_host_product_open(const mxjit_problem *whole, int index,
                                  const int64_t inputs[MX_INPUT_COUNT], mx_host_product *p);

/* Some rows, and the columns of y that are wanted for them. */
typedef struct {
    int group;
    int rows;
    const int32_t *columns; /* NULL for all, in order */
    int64_t column_count;
    const float *factors; /* that multiply the rows of x; NULL for none */
    int64_t first_k;      /* with segments, the sums take only these elements of x */
    int64_t end_k;
} mx_selection;

/* x has dense rows, which this rounds in place. y gets a dense row for each. */
mxjit_status mx_multiply_x(const mx_host_product *product, mx_selection which, float *x,
                           mx_estimate *y);

/* The same for rows that another product computed, and that may therefore round either way. It
 * also writes each row's gain. */
mxjit_status mx_multiply_h(const mx_host_product *product, mx_selection which, const mx_estimate *h,
                           mx_estimate *y, mx_gain *gains);

#endif
