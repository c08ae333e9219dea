/* Ops with many weight matrices: their part of a problem, and the products that make them up. */
#ifndef MX_RUNTIME_PROBLEM_GROUPS_H
#define MX_RUNTIME_PROBLEM_GROUPS_H

#include <stdbool.h>

#include "runtime/problem/activation.h"

enum {
    MX_MAX_BATCH = 1 << 16,
    MX_MAX_EXPERTS = 1024,
    MX_MAX_TOP_K = 32,
    MX_MAX_PRODUCTS = 2,
};

typedef struct {
    const char *name;
    int most_groups;
    int products;
    bool has_experts; /* each group has its own bias and scales, and rows counted on the device */
    bool is_batched;  /* x and y have a matrix of M rows for each group */
    uint32_t flags;   /* the MXJIT_PROBLEM_* that only this op takes */
} mx_op_traits;

/* NULL if the number names no op. */
const mx_op_traits *mx_traits_of(mxjit_op op);

/* Checks groups, top_k, the activation and the gate against the op, and fills in their defaults. */
mxjit_status mx_groups_resolve(mxjit_problem *problem);

/* One of the op's products, as its schedule and its main kernel see it. M stays the caller's. The
 * two of a MoE layer differ in that only the first has an activation. */
mxjit_problem mx_product_of(const mxjit_problem *problem, int index);

/* The rows of one weight matrix, of which two make a column of y if there is a gate. */
static inline int64_t mx_weight_rows(const mxjit_problem *problem) {
    return mx_is_gated(problem) ? 2 * problem->n : problem->n;
}

static inline int64_t mx_y_columns(const mxjit_problem *problem) {
    return problem->top_k ? problem->k : problem->n;
}

/* Each group of MXJIT_GROUPED starts at a multiple of so many rows. */
static inline int mx_group_step(const mxjit_problem *problem) {
    return problem->flags & MXJIT_PROBLEM_PADDED ? MXJIT_SEGMENT_STEP : 1;
}

/* The rows of x that a product takes for each unit of M. */
int64_t mx_rows_per_m(const mxjit_problem *problem);

/* The global scales that go with one weight matrix. */
int64_t mx_global_scale_count(const mxjit_problem *problem);

#endif
