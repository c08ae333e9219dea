/* What a config says of a model's structure, by its family's row. */
#ifndef MX_RUNTIME_CHECKPOINT_ARCHITECTURE_H
#define MX_RUNTIME_CHECKPOINT_ARCHITECTURE_H

#include "runtime/checkpoint/checkpoint.h"

/* NULL if there is no row for this model_type. */
const mx_family *mx_family_named(const char *type);

/* Refuses a model whose family has no row. `what` is the knowledge that is needed. */
mxjit_status mx_refuse_family(const mxjit_checkpoint *checkpoint, const char *what);

/* The sizes of the decoder layer that a module lies in. */
mx_sizes mx_sizes_at(const mxjit_checkpoint *checkpoint, const char *name);

/* The family's entry for a module of the language model, or NULL. */
const mx_linear *mx_linear_of(const mxjit_checkpoint *checkpoint, const char *name);

/* For a folder without tensors: adds the modules that the model has, and gives their shapes. */
mxjit_status mx_architecture_add_modules(mxjit_checkpoint *checkpoint);
mxjit_status mx_architecture_shape(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                   mx_shape *shape);

#endif
