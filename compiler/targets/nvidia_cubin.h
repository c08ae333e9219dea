/* What a cubin says about its kernel. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_CUBIN_H
#define MX_COMPILER_TARGETS_NVIDIA_CUBIN_H

#include "compiler/targets/targets.h"

/* False if this is no cubin, or one that does not say. */
bool mx_nvidia_inspect(mx_bytes binary, mx_footprint *footprint);

#endif
