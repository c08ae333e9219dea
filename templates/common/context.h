/* What every part of a kernel knows: its blueprint, and which thread it is. */
#ifndef MX_TEMPLATES_COMMON_CONTEXT_H
#define MX_TEMPLATES_COMMON_CONTEXT_H

#include "compiler/planning/blueprint.h"

typedef struct {
    mx_ir *ir;
    const mx_blueprint *blueprint;
    const mx_config *config;
    const mx_packing *packing;
    const mx_mma *mma;
    const mx_isa *isa;
    ir_type pair; /* two elements of x */
    value block;
    value cluster; /* without clusters, each block is one */
    value rank;    /* of the block in its cluster */
    value thread;
    value warp;
    value lane;
} context;

context context_open(mx_ir *ir, const mx_blueprint *blueprint);

/* The same, for reading the weights as they are stored. */
context stored_context(const context *c);

/* A pointer or an integer that the call supplies. */
value argument(const context *c, mx_input input, ir_type type);

/* A 32-bit number where the device can use it, if it is not there already. */
value on_device(value number);

/* Whether the matrix instruction takes codes and scales as they are. x then comes packed. */
bool multiplies_codes(const context *c);

int type_bytes(mxjit_type type);
ir_type float_type(mxjit_type type);
ir_type pair_type(mxjit_type type);

/* A row's address; the product needs 64 bits. */
value row_address(value base, value row, value stride);

/* Two 16-bit elements as a word, from an address that may be only a multiple of 2. */
value load_unaligned_pair(value address);

/* One half of a word of two bf16, as an f32. */
value widen_bf16(value pair, int half);

/* Whether index < limit, as a literal `true` where the limit is a multiple of `granule`. */
value within(value index, int64_t limit, int64_t granule);

/* Programmatic dependent launch (PDL): waits for the previous kernel to end (griddepcontrol.wait),
 * and only then lets the next one start (launch_dependents). Other libraries rely on that order:
 * their kernels read, before their own wait, what was written two launches back. So some thread of
 * every grid must get here, since a block that exits lets the next kernel start too. */
void pdl_wait(const context *c);

/* Begins a kernel that reads its weights before pdl_wait. It waits unless they are constant. */
void pdl_begin(const context *c);

#endif
