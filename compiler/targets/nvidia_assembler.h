/* PTX to a cubin on a machine with no GPU, through the CUDA toolkit's ptxas or else nvJitLink. */
#ifndef MX_COMPILER_TARGETS_NVIDIA_ASSEMBLER_H
#define MX_COMPILER_TARGETS_NVIDIA_ASSEMBLER_H

#include "mxjit.h"
#include "runtime/program/program.h"

/* MXJIT_UNSUPPORTED if there is neither. */
mxjit_status mx_nvidia_assemble(const char *target, const char *assembly, mx_bytes *binary);

#endif
