/* What the builder must know of one of LLVM's back ends. */
#ifndef MX_COMPILER_IR_BACK_END_H
#define MX_COMPILER_IR_BACK_END_H

#include "compiler/ir/ir.h"

typedef struct {
    const char *triple;
    const char *stack_layout; /* the part of LLVM's data layout that places variables */
    const char *block_scope;  /* LLVM's names for the reach of an atomic */
    const char *device_scope;
    /* Makes the finished function a kernel, with the bounds of its launch. */
    void (*mark_kernel)(mx_ir *ir);
} ir_back_end;

#endif
