/* Code objects, the binaries that HIP loads: linking one, and what it says about its kernel. */
#ifndef MX_COMPILER_TARGETS_AMD_CODE_OBJECT_H
#define MX_COMPILER_TARGETS_AMD_CODE_OBJECT_H

#include "compiler/targets/targets.h"

/* MXJIT_UNSUPPORTED if there is no ld.lld, or one too old. */
mxjit_status mx_amd_link(mx_bytes object, mx_bytes *binary);

/* False if this is no code object, or one that does not say. */
bool mx_amd_inspect(mx_bytes binary, mx_footprint *footprint);

#endif
