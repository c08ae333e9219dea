/* Turning a GPU kernel's IR into a host function that runs one thread of it. */
#ifndef MX_SIM_REWRITE_H
#define MX_SIM_REWRITE_H

#include "simulator/kernel.h"

#define MX_SIM_ENTRY_NAME "mx_sim_thread_entry"

/* Replaces the function called kernel->name with an mx_sim_entry, and records in `kernel` what it
 * learns. The module must already have the host's data layout. */
mxjit_status mx_sim_rewrite(LLVMModuleRef module, mx_sim_kernel *kernel);

/* Builds a call to a C function of this process. */
LLVMValueRef mx_sim_call_host(LLVMBuilderRef builder, uintptr_t function, LLVMTypeRef result,
                              LLVMValueRef *arguments, int count);

#endif
