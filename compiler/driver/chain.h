/* Chains: the kernels that serve one call, and how each hands its result to the next.
 *
 * A step that writes to the workspace leaves its y bound as the next step's x. */
#ifndef MX_COMPILER_DRIVER_CHAIN_H
#define MX_COMPILER_DRIVER_CHAIN_H

#include "compiler/driver/compile.h"

typedef struct {
    const mx_device_facts *device;
    const mxjit_problem *problem; /* the caller's */
    int count;
    mx_kernel_spec kernels[MX_MAX_STEPS];
    int main; /* the one that does most of the work */

    mx_bindings bindings; /* a kernel gets them as they stand when it is added */
    bool awaits_routing;  /* the next kernel learns its experts from the one before it */
} mx_chain;

void mx_chain_add(mx_chain *chain, mx_kernel_spec spec);

void mx_chain_bind_number(mx_chain *chain, mx_input input, int64_t number);
void mx_chain_unbind(mx_chain *chain, mx_input input);

/* Bind an input to a new region of the workspace. A MoE layer has a row for each pair. */
void mx_chain_bind_rows(mx_chain *chain, mx_input input, int64_t row_bytes);
void mx_chain_bind_tile_list(mx_chain *chain, mx_input input);

/* The steps below belong to `product`, which is the caller's problem or one of its products. */

void mx_chain_repack(mx_chain *chain, const mxjit_problem *product);

void mx_chain_unpack(mx_chain *chain, const mxjit_problem *product);

/* Whether the product cannot read x as it comes, because x is to be rounded, packed or folded. */
bool mx_converts_x(const mxjit_problem *product);

/* Copies x's rows into the workspace, in the form that the product multiplies. */
void mx_chain_stage(mx_chain *chain, const mxjit_problem *product, mx_placement rows,
                    const mx_config *config);

/* Writes the caller's y, or if `is_last` is false, rows in the workspace. */
void mx_chain_product(mx_chain *chain, const char *role, const mxjit_problem *product,
                      mx_placement rows, const mx_config *config, bool is_last);

#endif
