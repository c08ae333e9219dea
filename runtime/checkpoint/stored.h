/* The tensors that make up one quantized matrix, under the names that each tool gives them. */
#ifndef MX_RUNTIME_CHECKPOINT_STORED_H
#define MX_RUNTIME_CHECKPOINT_STORED_H

#include "runtime/checkpoint/checkpoint.h"

/* The rank of the weights of this name, or 0 if there are none. */
int64_t mx_stored_rank(const mxjit_checkpoint *checkpoint, const char *name);
bool mx_stored_has_scales(const mxjit_checkpoint *checkpoint, const char *name);

/* What the tensors of `name` look like, whatever the config's patterns say: those cover embeddings
 * and routers too, which the tools leave alone. Sets the error for plain floats. */
mxjit_layer_kind mx_stored_kind(const mxjit_checkpoint *checkpoint, const char *name);

/* Whether the scales of FP8 tiles are all powers of two. Sets the error if not. */
bool mx_stored_has_exponents(const mxjit_checkpoint *checkpoint, const char *name);

/* The E8M0 code of a tile's scale, or -1 if it has none. */
int mx_tile_exponent(const mxjit_tensor *scales, int64_t index);

/* In a stack, the tensors hold every expert, and the shape is that of one. */
typedef struct {
    mx_shape shape;
    int64_t stack;   /* the number of experts in each tensor, or 0 */
    bool transposed; /* the codes and scales of an expert are [bytes of K, N] */
    mxjit_tensor codes;
    mxjit_tensor scales;
    mxjit_tensor bias;
    mxjit_type bias_type;
    mxjit_tensor input_scale;
    mxjit_type input_scale_type; /* MXJIT_NONE if there is none */
    mxjit_tensor global_scale;   /* without data if the scheme has none */
    mxjit_tensor x_global_scale;
} mx_stored;

/* Finds the tensors, and checks their types and shapes against the scheme and each other. */
mxjit_status mx_stored_find(const mxjit_checkpoint *checkpoint, const char *name,
                            const mx_scheme *scheme, int64_t stack, mx_stored *stored);

/* A global scale as a multiplier. `half` is 1 for the up of a fused gate and up, and otherwise
 * 0. */
mxjit_status mx_stored_multiplier(const mxjit_checkpoint *checkpoint, const mx_stored *stored,
                                  const mxjit_tensor *scale, int expert, int half,
                                  float *multiplier);

#endif
