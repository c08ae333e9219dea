/* What the experts of a layer compute. */
#ifndef MX_RUNTIME_CHECKPOINT_EXPERTS_H
#define MX_RUNTIME_CHECKPOINT_EXPERTS_H

#include "runtime/checkpoint/checkpoint.h"

/* Fills in the groups, top_k, gate, activation and flags of a MoE problem. */
mxjit_status mx_experts_describe(const mxjit_checkpoint *checkpoint, const mx_module *module,
                                 mxjit_problem *problem);

/* mxjit's name for the function in the config's activation, which dense MLPs share. */
mxjit_status mx_experts_function(const mxjit_checkpoint *checkpoint, const char **function);

#endif
