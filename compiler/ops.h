/* Ops as rows of a table: which kernels serve a problem, and in which order. */
#ifndef MX_OPS_H
#define MX_OPS_H

#include "compiler/compile.h"

/* Kernels that run one after another. Their problems need not be the caller's. */
typedef struct {
    int count;
    mx_order orders[MX_MAX_STEPS];
    int main; /* the one that does most of the work */
} mx_orders;

typedef struct {
    mx_orders (*repack)(const mx_device_facts *device, const mxjit_problem *problem);
    /* What serves the values of M for which the schedule chose these, one for each product. */
    mx_orders (*route)(const mx_device_facts *device, const mxjit_problem *problem,
                       const mx_config configs[]);
} mx_op;

const mx_op *mx_op_of(const mxjit_problem *problem);

/* Orders that several ops place. */
mx_order mx_order_repack(const mx_device_facts *device, const mxjit_problem *problem);
mx_order mx_order_product(const char *role, const mxjit_problem *problem, const mx_config *config);

#endif
