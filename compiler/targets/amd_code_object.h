/* What a code object, the binary that HIP loads, says about its kernel. */
#ifndef MX_COMPILER_TARGETS_AMD_CODE_OBJECT_H
#define MX_COMPILER_TARGETS_AMD_CODE_OBJECT_H

#include "compiler/targets/targets.h"

/* False if this is no code object, or one that does not say. */
bool mx_amd_inspect(mx_bytes binary, mx_footprint *footprint);

#endif
