/* The reference of any op, for a batch of y's rows at a time. A batch sorts its rows by group, so
 * that it decodes each group's weights as seldom as it can. */
#ifndef MX_RUNTIME_REFERENCE_BATCH_H
#define MX_RUNTIME_REFERENCE_BATCH_H

#include "runtime/problem/groups.h"
#include "runtime/program/operands.h"
#include "runtime/reference/product.h"

/* A call whose arguments were found sound. Rows are numbered through all the matrices of y. */
typedef struct {
    mxjit_problem problem;
    mx_arguments args;
    const float *y_before;
    int64_t inputs[MX_INPUT_COUNT]; /* as a kernel would get them, with strides in bytes */
    mx_host_product products[MX_MAX_PRODUCTS];
    mx_float_type y_type;
} mx_host_call;

/* Where a row starts, in bytes. */
int64_t mx_y_offset(const mx_host_call *call, int64_t row);

/* The local expert of a token's j-th choice, or -1. */
int mx_expert_of(const mx_host_call *call, int64_t token, int j);

/* A row of y on its way through one group: in a MoE layer, a pair of a token and an expert. */
typedef struct {
    int group;
    int slot;   /* the row's place in the batch */
    int choice; /* among the token's top k */
} mx_pair;

typedef struct {
    const mx_host_call *call;
    const int32_t *columns; /* NULL for all, in order */
    int64_t column_count;
    int capacity;
    int row_count;
    int64_t *rows;
    int pair_count;
    mx_pair *pairs;
    mx_estimate *expected;   /* the results: `column_count` for each row */
    double *slope_variances; /* what its gains add to each row's sum of error * value */
    float *x;                /* the rest serve one group at a time */
    float *factors;
    mx_gain *gains;
    mx_estimate *h;
    mx_estimate *results;
} mx_batch;

/* Close the batch after a failure too. */
mxjit_status mx_batch_open(const mx_host_call *call, const int32_t *columns, int64_t column_count,
                           mx_batch *batch);
void mx_batch_close(mx_batch *batch);

/* A MoE layer's rows go where they are routed, whatever `group` is. */
void mx_batch_add(mx_batch *batch, int64_t row, int group);

/* Fills `expected`. The caller empties the batch when it has used them. */
mxjit_status mx_batch_compute(mx_batch *batch);

#endif
