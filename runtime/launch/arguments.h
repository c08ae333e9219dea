/* Taking the arguments of a product's launch: each is checked, and becomes a recipe's input. */
#ifndef MX_RUNTIME_LAUNCH_ARGUMENTS_H
#define MX_RUNTIME_LAUNCH_ARGUMENTS_H

#include "runtime/launch/launch.h"
#include "runtime/launch/operand.h"

enum { MX_MAX_OPERANDS = 16 };

typedef struct {
    const mxjit_plan *plan;
    mx_call call;
    int count;
    mx_operand operands[MX_MAX_OPERANDS]; /* y comes last, and must keep clear of the others */
} mx_arguments;

/* Every plan takes an M of 0, for which there is nothing more to do. */
mxjit_status mx_arguments_open(const mxjit_plan *plan, void *stream, int64_t m, uint64_t flags,
                               mx_arguments *arguments);

/* A vector of no elements is one that the problem lacks, and so must be NULL. */
mxjit_status mx_take_vector(mx_arguments *arguments, mx_input input, const char *name,
                            const void *data, int64_t elements, mxjit_type type);

mxjit_status mx_take_weights(mx_arguments *arguments, mxjit_weights weights);

/* Those of an op without experts. */
mxjit_status mx_take_terms(mx_arguments *arguments, const float *global_scale, const void *bias);

/* Rows of plain floats, M of them for each group if the op is batched. Strides count elements. */
mxjit_status mx_take_x(mx_arguments *arguments, const void *x, int64_t stride,
                       int64_t group_stride);
mxjit_status mx_take_y(mx_arguments *arguments, void *y, int64_t stride, int64_t group_stride);

mxjit_status mx_arguments_launch(mx_arguments *arguments, void *workspace, size_t workspace_bytes);

#endif
