/* From one kernel's object file to the code object that HIP loads. */
#ifndef MX_COMPILER_TARGETS_AMD_LINKER_H
#define MX_COMPILER_TARGETS_AMD_LINKER_H

#include "runtime/program/program.h"

/* `object` is LLVM's own output, and is trusted to be well formed. */
mxjit_status mx_amd_link(mx_bytes object, mx_bytes *binary);

#endif
