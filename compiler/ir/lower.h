/* Lowering a finished module: LLVM's passes, and then text, bitcode, assembly or an object. */
#ifndef MX_COMPILER_IR_LOWER_H
#define MX_COMPILER_IR_LOWER_H

#include "compiler/ir/module.h"

typedef enum { MX_IR_TEXT, MX_IR_BITCODE, MX_ASSEMBLY, MX_OBJECT } mx_lowered;

/* The result is followed by a zero byte that its size does not count. */
mxjit_status mx_lower(mx_ir *ir, const char *processor, const char *features, mx_lowered form,
                      mx_bytes *code);

#endif
