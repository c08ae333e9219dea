/* LLVM's process-wide set-up. */
#ifndef MX_COMPILER_IR_LLVM_START_H
#define MX_COMPILER_IR_LLVM_START_H

/* Registers the back ends, once, whichever thread comes first. */
void mx_llvm_start(void);

#endif
