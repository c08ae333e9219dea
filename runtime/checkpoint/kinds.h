/* What one matrix is, by the config's rules and its own tensors together. */
#ifndef MX_RUNTIME_CHECKPOINT_KINDS_H
#define MX_RUNTIME_CHECKPOINT_KINDS_H

#include "runtime/checkpoint/checkpoint.h"

/* `name` is that of one of the module's matrices. */
mxjit_layer_kind mx_matrix_kind(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                const char *name);

/* Refuses a matrix that we cannot run as the config says. */
mxjit_status mx_matrix_scheme(const mxjit_checkpoint *checkpoint, const mx_module *module,
                              const char *name, mx_scheme *scheme);

#endif
