/* Finding a checkpoint's layers among the names of its tensors. */
#ifndef MX_RUNTIME_CHECKPOINT_LISTING_H
#define MX_RUNTIME_CHECKPOINT_LISTING_H

#include "runtime/checkpoint/checkpoint.h"

/* Adds a module for each layer that has a tensor, and notes the tensors that we do not know. */
mxjit_status mx_list_stored_modules(mxjit_checkpoint *checkpoint);

#endif
