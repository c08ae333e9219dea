/* PTX to a cubin on a machine with no GPU, through the CUDA toolkit's ptxas or else nvJitLink. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_ASSEMBLER_H
#define MX_COMPILER_TARGETS_NVIDIA_ASSEMBLER_H

#include "mxjit.h"
#include "runtime/program/program.h"

/* MXJIT_UNSUPPORTED if there is neither. */
mxjit_status mx_nvidia_assemble(const char *target, const char *assembly, mx_bytes *binary);

/* Whether that takes PTX 9.2, which came with CUDA 13.2. */
bool mx_nvidia_has_ptx_92(const char *target);

/* Makes the text declare that version, which LLVM 22 does not know. */
void mx_nvidia_declare_ptx_92(char *assembly);

#endif
