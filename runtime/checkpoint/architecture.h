/* What a config says of a model's structure. */
#ifndef MX_RUNTIME_CHECKPOINT_ARCHITECTURE_H
#define MX_RUNTIME_CHECKPOINT_ARCHITECTURE_H

#include "runtime/checkpoint/checkpoint.h"

/* Adds the modules that a transformer of the config's sizes has. */
mxjit_status mx_architecture_add_modules(mxjit_checkpoint *checkpoint);

/* Fills in the groups, top_k, activation and flags of a MoE problem. */
mxjit_status mx_architecture_experts(const json_t *sizes, mxjit_problem *problem);

/* Both are 0 if the config does not say. */
mxjit_status mx_architecture_heads(const json_t *sizes, int64_t *heads, int64_t *kv_heads);

#endif
