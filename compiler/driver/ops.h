/* Ops as rows of a table: which kernels serve a problem, and in which order. */
#ifndef MX_COMPILER_DRIVER_OPS_H
#define MX_COMPILER_DRIVER_OPS_H

#include "compiler/driver/compile.h"

/* Kernels that run one after another. Their problems need not be the caller's. */
typedef struct {
    int count;
    mx_kernel_spec kernels[MX_MAX_STEPS];
    int main; /* the one that does most of the work */
} mx_chain;

typedef struct {
    mx_chain (*repack)(const mx_device_facts *device, const mxjit_problem *problem);
    /* What serves the values of M for which the schedule chose these, one for each product. */
    mx_chain (*chain)(const mx_device_facts *device, const mxjit_problem *problem,
                      const mx_config configs[]);
} mx_op;

const mx_op *mx_op_of(const mxjit_problem *problem);

/* Kernels that several ops have. */
mx_kernel_spec mx_repack_spec(const mx_device_facts *device, const mxjit_problem *problem);
mx_kernel_spec mx_product_spec(const char *role, const mxjit_problem *problem,
                               const mx_config *config);

#endif
