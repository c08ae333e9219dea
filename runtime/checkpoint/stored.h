/* The tensors that make up one quantized matrix, under the names that each tool gives them. */
#ifndef MX_RUNTIME_CHECKPOINT_STORED_H
#define MX_RUNTIME_CHECKPOINT_STORED_H

#include "runtime/checkpoint/checkpoint.h"

/* Adds a module for each layer that has a tensor. */
mxjit_status mx_stored_add_modules(mxjit_checkpoint *checkpoint);

/* Whether the weights of `name` are plain floats, whatever the config's patterns say: those cover
 * embeddings and routers too, which the tools leave alone. Sets the error if so. */
bool mx_stored_is_plain(const mxjit_checkpoint *checkpoint, const char *name);

/* In a stack, the tensors hold every expert, and the shape is that of one. */
typedef struct {
    mx_shape shape;
    mxjit_tensor codes;
    mxjit_tensor scales;
    mxjit_tensor bias;
    mxjit_type bias_type;
    float global_scale; /* multipliers; 1 if the scheme has none */
    float x_global_scale;
} mx_stored;

/* Finds the tensors, and checks their types and shapes against the scheme and each other.
 * `stack` is the number of experts in each, or 0. */
mxjit_status mx_stored_find(const mxjit_checkpoint *checkpoint, const char *name,
                            const mx_scheme *scheme, int64_t stack, mx_stored *stored);

#endif
